package kube

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestAnEventIsSentAgainOnlyAfterAPassingFailure(t *testing.T) {
	for name, c := range map[string]struct {
		failure error
		tries   int32
	}{
		"store timed out": {apierrors.NewInternalError(errors.New("etcdserver: request timed out")), 2},
		"overloaded":      {apierrors.NewTooManyRequestsError("later"), 2},
		"forbidden":       {apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no right")), 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := fake.NewClientset()
				var tries atomic.Int32
				client.PrependReactor("create", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
					if tries.Add(1) == 1 {
						return true, nil, c.failure
					}
					return true, &corev1.Event{}, nil
				})
				NewRecorder(t.Context(), client, "test", "n1").Event(&corev1.ObjectReference{Kind: "PersistentVolume", Name: "pv"}, corev1.EventTypeWarning, "WritesLost", "lost")
				time.Sleep(time.Hour)
				if got := tries.Load(); got != c.tries {
					t.Errorf("it was sent %d times, want %d", got, c.tries)
				}
			})
		})
	}
}
