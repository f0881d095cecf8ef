//go:build linux && !nodriver

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/keep/supervise"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/internal/wrapped"
)

// holderPatience is how long an exiting holder waits for a plugin whose mounts it alone has. The chart's grace period is longer.
const holderPatience = 400 * time.Second

type holderOptions struct{ name, stateDir, http, kubeconfig string }

func newServeHolderCommand() *cobra.Command {
	var o holderOptions
	cmd := &cobra.Command{
		Use:   "holder --node-name NAME",
		Short: "Hold the mounts of wrapped drivers on one node",
		Long: `Keep a copy of each FUSE mount of the drivers that belay wrap has changed, and give
it to their next plugin. It needs the node's PID namespace.`,
		Example: `  # As the chart runs it
  belay serve holder --node-name "$NODE_NAME"`,
		Args: func(cmd *cobra.Command, args []string) error {
			if o.name == "" || !filepath.IsAbs(o.stateDir) {
				return errors.New("--node-name is required, and --state-dir must be an absolute path")
			}
			return cobra.NoArgs(cmd, args)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilTerminated(cmd.Context())
			defer stop()
			return o.run(ctx)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.name, "node-name", "", "this node's `NAME` in Kubernetes")
	flags.StringVar(&o.stateDir, "state-dir", volume.DefaultWrapDir, "the folder `DIR` in which wrappers find it, at the same path as on the node")
	addKubeconfigFlag(cmd, &o.kubeconfig)
	addHTTPFlag(cmd, &o.http)
	return cmd
}

func (o *holderOptions) run(ctx context.Context) error {
	log, sink := supervise.NewLog(os.Stderr)
	defer sink.Flush()
	klog.SetSlogLogger(log)
	config, err := kube.Config(o.kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	// Events and metrics go on for as long as the mounts keep it from exiting.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	cluster := driver.NodeCluster{NodeName: o.name, Client: client, Events: kube.NewRecorder(lasting, client, "belay-holder", o.name)}
	holder, err := inplugin.Hold(ctx, inplugin.HolderConfig{StateDir: inplugin.StateDir(o.stateDir), Log: log, Reporter: wrapped.Events{Cluster: cluster, Log: log}})
	if err != nil {
		return err
	}
	supervise.StayAwake("holder", time.Minute, log)
	proc.ShedSoon()
	registry := newRegistry()
	registry.MustRegister(wrapped.Collectors(holder.Drivers)...)
	log.InfoContext(ctx, "holding", "version", currentBuild())
	served := make(chan error, 1)
	go func() { served <- serveHTTP(lasting, o.http, registry, func() bool { return true }) }()
	select {
	case err = <-served:
	case <-ctx.Done():
		log.InfoContext(ctx, "asked to exit; waiting until each mount has its wrapper")
	}
	closing, cancel := context.WithTimeout(lasting, holderPatience)
	defer cancel()
	if holder.Close(closing); closing.Err() != nil {
		time.Sleep(2 * time.Second) // For the Events of the mounts that it has given up.
	}
	return err
}
