package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Events returns the Events about an object, as `kubectl describe` finds them.
func (c *Cluster) Events(ctx context.Context, about metav1.Object) ([]corev1.Event, error) {
	list, err := c.Client.CoreV1().Events(about.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("involvedObject.name=%s,involvedObject.uid=%s", about.GetName(), about.GetUID()),
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// AwaitEvent waits for an Event about an object whose reason and message, together, have all the words.
func (c *Cluster) AwaitEvent(ctx context.Context, about metav1.Object, words ...string) error {
	return Await(ctx, fmt.Sprintf("an Event on %s that says %q", about.GetName(), words), func() error {
		events, err := c.Events(ctx, about)
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range events {
			text := event.Reason + ": " + event.Message
			if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
				return nil
			}
			seen = append(seen, text)
		}
		return fmt.Errorf("it has only these:\n%s", strings.Join(seen, "\n"))
	})
}

// CountEvents counts the Events about the node that have a reason.
func (n Node) CountEvents(ctx context.Context, reason string) (count int32, err error) {
	list, err := n.cluster.Client.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("involvedObject.kind=Node,involvedObject.name=%s,reason=%s", n.Name, reason),
	})
	if err != nil {
		return 0, err
	}
	for _, event := range list.Items {
		count += max(event.Count, 1)
	}
	return count, nil
}
