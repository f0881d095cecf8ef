//go:build !nodriver

package cli

import (
	"context"
	"fmt"
	"io"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/live"
	"github.com/belay-storage/belay/internal/report"
)

// readCluster reads every namespace unless one is given, and says on stderr what it could not see.
func readCluster(ctx context.Context, flags *clusterFlags, knowledge *check.Knowledge, stderr io.Writer) (*live.Snapshot, error) {
	target, err := flags.target()
	if err != nil {
		return nil, err
	}
	config := forPerson(target.config, stderr)
	reader := live.Reader{Fallback: target.namespace, Knowledge: knowledge}
	if target.namespaceGiven {
		reader.Namespace = target.namespace
	}
	if reader.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if reader.Metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	snapshot, err := reader.Read(ctx)
	if err != nil {
		return nil, err
	}
	for _, unseen := range snapshot.Unseen {
		fmt.Fprintf(stderr, "belay: %s\n", report.Printable(unseen))
	}
	return snapshot, nil
}
