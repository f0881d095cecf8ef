//go:build linux && !nodriver

package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/belay-storage/belay/internal/guard/nodes"
)

// nodeGuardOptions are the guard's flags for dead nodes and stuck attachments.
type nodeGuardOptions struct {
	config   nodes.Config
	command  []string
	endpoint nodes.Endpoint
}

func addNodeGuardFlags(cmd *cobra.Command) *nodeGuardOptions {
	o := new(nodeGuardOptions)
	flags := cmd.Flags()
	flags.StringArrayVar(&o.command, "fence-command", nil, "a `WORD` of the command that powers a node off and confirms it; repeat for each word, with {} for the node")
	flags.StringVar(&o.endpoint.URL, "fence-url", "", "the `URL` of an endpoint that powers a node off and confirms it")
	flags.StringVar(&o.endpoint.SecretDir, "fence-secret-dir", "", "the folder `DIR` with that endpoint's token and ca.crt")
	flags.DurationVar(&o.config.FenceAfter, "fence-after", 20*time.Second, "ask the fence agent once a node has been unreachable for this `TIME`")
	flags.DurationVar(&o.config.FenceTimeout, "fence-timeout", 2*time.Minute, "give the fence agent this `TIME` to confirm")
	flags.IntVar(&o.config.MaxFenced, "max-fenced", 2, "keep at most `N` nodes out of service on the guard's own word")
	flags.IntVar(&o.config.MaxDownPercent, "max-down-percent", 50, "fence no node while more than this `PERCENT` of them, and more than one, are unreachable")
	flags.DurationVar(&o.config.StuckAfter, "stuck-after", 5*time.Minute, "report an attach or a detach that takes this `TIME`")
	flags.IntVar(&o.config.MaxTainted, "max-stuck-tainted", 0, "keep new pods off at most `N` nodes that have a stuck attachment")
	return o
}

func (o *nodeGuardOptions) check() error {
	switch c := o.config; {
	case len(o.command) > 0 && o.endpoint.URL != "":
		return errors.New("give --fence-command or --fence-url, not both")
	case len(o.command) > 0 && o.command[0] == "":
		return errors.New("the first --fence-command must name a program")
	case c.FenceAfter < 0 || c.MaxFenced < 0 || c.MaxTainted < 0:
		return errors.New("--fence-after, --max-fenced and --max-stuck-tainted must not be negative")
	case c.FenceTimeout <= 0 || c.StuckAfter <= 0:
		return errors.New("--fence-timeout and --stuck-after must be positive")
	case c.MaxDownPercent < 0 || c.MaxDownPercent > 100:
		return errors.New("--max-down-percent must be from 0 to 100")
	}
	if err := o.endpoint.Check(); o.endpoint.URL != "" && err != nil {
		return fmt.Errorf("--fence-url: %w", err)
	}
	return nil
}

// run is for the leader alone.
func (o *nodeGuardOptions) run(ctx context.Context, log *slog.Logger, client kubernetes.Interface, events record.EventRecorder, registry prometheus.Registerer, namespace string) error {
	config := o.config
	config.Namespace = namespace
	if len(o.command) > 0 {
		config.Agent = nodes.Command(o.command)
	} else if o.endpoint.URL != "" {
		config.Agent = o.endpoint
	}
	return nodes.Run(ctx, config, log, client, events, registry)
}
