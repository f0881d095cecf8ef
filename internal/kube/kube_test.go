package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNoListAcceptsAnyVersion(t *testing.T) {
	queries := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		queries <- r.URL.RawQuery
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind": "PodList", "apiVersion": "v1"}`)
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, os.WriteFile(path, fmt.Appendf(nil,
		`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "%s"}}]}`, server.URL), 0o600))
	config, err := Config(path)
	check(t, err)
	client, err := kubernetes.NewForConfig(config)
	check(t, err)
	for want, options := range map[string]metav1.ListOptions{
		"limit=5":           {ResourceVersion: "0", ResourceVersionMatch: "NotOlderThan", Limit: 5},
		"resourceVersion=7": {ResourceVersion: "7"},
		"resourceVersionMatch=NotOlderThan&sendInitialEvents=true": {ResourceVersion: "0", ResourceVersionMatch: "NotOlderThan", SendInitialEvents: new(true)},
	} {
		_, err := client.CoreV1().Pods("").List(t.Context(), options)
		check(t, err)
		if got := <-queries; got != want {
			t.Errorf("asked for %q, want %q", got, want)
		}
	}
}

func TestASuccessorStartsSoonAfterTheWorkEndsAndNotBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := Lease{Client: fake.NewSimpleClientset(), Namespace: "ns", Name: "lease"}
		ctx, terminate := context.WithTimeout(t.Context(), time.Minute)
		defer terminate()
		var finished atomic.Pointer[time.Time]
		first := make(chan error)
		go func() {
			first <- lease.Lead(ctx, func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Minute) // Longer than the lease.
				finished.Store(new(time.Now()))
				return nil
			})
		}()
		synctest.Wait()
		check(t, lease.Lead(t.Context(), func(context.Context) error {
			if at := finished.Load(); at == nil || time.Since(*at) > 3*time.Second {
				return fmt.Errorf("started at %v, and the first finished at %v", time.Now(), at)
			}
			return nil
		}))
		check(t, <-first)
	})
}

func TestALeaderThatIsCutOffStopsBeforeItsLeaseRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		client.PrependReactor("update", "leases", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("no route") })
		start := time.Now()
		err := Lease{Client: client, Namespace: "ns", Name: "lease"}.Lead(t.Context(), func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
		if took := time.Since(start); err == nil || took >= 15*time.Second {
			t.Errorf("stopped after %v, with %v", took, err)
		}
	})
}
