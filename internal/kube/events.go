package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// NewRecorder returns a recorder that sends Events in the background until ctx ends. It never blocks.
func NewRecorder(ctx context.Context, client kubernetes.Interface, component, host string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	broadcaster.StartRecordingToSink(patientSink{&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")}})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: host})
}

// patientSink has an Event sent again while the API server is overloaded or has lost its store. The broadcaster
// does that only for a server that it cannot reach, and many Events are sent once, such as that of a loss.
type patientSink struct{ record.EventSink }

func (s patientSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return retryable(s.EventSink.Create(event))
}

func (s patientSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return retryable(s.EventSink.Patch(event, patch))
}

// retryable wraps a passing failure, because the broadcaster gives up on any bare StatusError.
func retryable(event *corev1.Event, err error) (*corev1.Event, error) {
	if status, answered := errors.AsType[*apierrors.StatusError](err); answered {
		if code := status.Status().Code; code == http.StatusTooManyRequests || code >= http.StatusInternalServerError {
			return event, fmt.Errorf("the API server cannot take an Event now: %w", err)
		}
	}
	return event, err
}

// spamKey gives each reason its own allowance. By default an object has one for all, and a daemon
// that restarts often would use up that of the Event which says that its mount is lost.
func spamKey(event *corev1.Event) string {
	about := event.InvolvedObject
	return about.Kind + "/" + about.Namespace + "/" + about.Name + "/" + string(about.UID) + "/" + event.Reason
}
