package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// NewRecorder returns a recorder that sends Events in the background until ctx ends. It never blocks.
func NewRecorder(ctx context.Context, client kubernetes.Interface, component, host string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: host})
}

// spamKey gives each reason its own allowance. By default an object has one for all, and a daemon
// that restarts often would use up that of the Event which says that its mount is lost.
func spamKey(event *corev1.Event) string {
	about := event.InvolvedObject
	return about.Kind + "/" + about.Namespace + "/" + about.Name + "/" + string(about.UID) + "/" + event.Reason
}
