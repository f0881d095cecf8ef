//go:build linux && !nodriver

package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/guard/admission"
	"github.com/belay-storage/belay/internal/guard/trash"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// guardName is that of the Lease, and the source of Events.
const guardName = "belay-guard"

// retentionFlag is the value of --retention.
type retentionFlag struct{ *hazard.Retention }

func (f retentionFlag) Type() string { return "time" }

func (f retentionFlag) Set(text string) (err error) {
	*f.Retention, err = hazard.ParseRetention(text)
	return err
}

type guardOptions struct {
	trash                     trash.Config
	nodes                     *nodeGuardOptions
	wrapping                  admission.Wrapping
	webhook, http, kubeconfig string
}

func newServeGuardCommand() *cobra.Command {
	o := guardOptions{trash: trash.Config{Bin: trash.Bin{Retention: hazard.DefaultRetention}}}
	cmd := &cobra.Command{
		Use:   "guard",
		Short: "Keep the trash, answer admission requests and watch the nodes",
		Long: `Protect the volumes of every driver. The guard moves the volume of a deleted claim
to the trash and lets it go when its time is over, serves the admission rules
that need a look-up, and reports or fences dead nodes.

Every replica serves the webhook, and they take turns at the rest by the Lease
belay-guard. While none runs, the chart's admission policy holds the data.`,
		Example: `  # As the chart runs it
  belay serve guard --namespace belay-system --webhook :9443

  # From outside the cluster, without the webhook
  belay serve guard --kubeconfig ~/.kube/config --retention 30d`,
		Args: func(cmd *cobra.Command, args []string) error {
			if err := cobra.NoArgs(cmd, args); err != nil {
				return err
			}
			if o.trash.Bin.Namespace == "" {
				return errors.New("--namespace must not be empty")
			}
			return o.nodes.check()
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			// The heap is mostly caches that stay, and by default Go would take as much again for garbage.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(50)
			}
			return o.run(ctx, serverLog(cmd))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.trash.Bin.Namespace, "namespace", trash.DefaultNamespace, "the `NAMESPACE` of the trash's records, the certificate and the Lease")
	flags.BoolVar(&o.trash.Hold, "trash", true, "move volumes to the trash, which needs the chart's policy belay-trash")
	flags.Var(retentionFlag{&o.trash.Bin.Retention}, "retention", "keep a volume for this `TIME` unless its claim, namespace or class sets one; or off, or forever")
	flags.BoolVar(&o.trash.KeepProtected, "keep-protected", true, "never let the volume of a protected claim expire")
	flags.StringVar(&o.webhook, "webhook", "", "serve the admission webhook at `ADDRESS` (default nowhere)")
	flags.StringVar(&o.wrapping.Settings.Image, "wrap-image", "", "wrap labelled node plugins with Belay from this `IMAGE` (default wrap none)")
	flags.StringVar((*string)(&o.wrapping.Settings.PullPolicy), "wrap-pull-policy", "IfNotPresent", "pull that image by this `POLICY`")
	flags.StringArrayVar(&o.wrapping.PullSecrets, "wrap-pull-secret", nil, "wrap only a plugin that names the Secret `NAME`, or another given so, to pull it with")
	flags.StringVar(&o.wrapping.Settings.StateDir, "wrap-state-dir", volume.DefaultWrapDir, "the holder's `DIR` on each node")
	addKubeconfigFlag(cmd, &o.kubeconfig)
	addHTTPFlag(cmd, &o.http)
	o.nodes = addNodeGuardFlags(cmd)
	return cmd
}

func (o *guardOptions) run(ctx context.Context, log *slog.Logger) error {
	config, err := kube.Config(o.kubeconfig)
	if err != nil {
		return err
	}
	// Each part has a client of its own, so that a rush of deletions cannot use up the others' requests.
	forTrash, trashErr := kubernetes.NewForConfig(config)
	forNodes, nodesErr := kubernetes.NewForConfig(config)
	forLease, leaseErr := kubernetes.NewForConfig(config)
	// A request to the webhook has passed the API server's own limits, and one that waited here would go unchecked.
	config.QPS = -1
	forWebhook, webhookErr := kubernetes.NewForConfig(config)
	if err := errors.Join(trashErr, nodesErr, leaseErr, webhookErr); err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	o.trash.Bin.Client = forTrash
	namespace, registry := o.trash.Bin.Namespace, newRegistry()
	volumes, err := trash.NewVolumes(forTrash)
	if err != nil {
		return err
	}
	webhook, err := admission.New(forWebhook, volumes, o.trash.Hold, log, registry)
	if err != nil {
		return err
	}
	webhook.Wrapping = o.wrapping
	certificates := &admission.Certificates{Client: forLease, Namespace: namespace}

	group, ctx := errgroup.WithContext(ctx)
	go volumes.Informer.RunWithContext(ctx)
	if o.webhook != "" {
		go certificates.Run(ctx, log)
		group.Go(func() error { return webhook.Serve(ctx, o.webhook, certificates) })
	}
	// A replica that waits for the lease is ready too: it answers admission requests.
	group.Go(func() error {
		return serveHTTP(ctx, o.http, registry, func() bool { return volumes.Informer.HasSynced() && (o.webhook == "" || certificates.Ready()) })
	})
	group.Go(func() error {
		return kube.Lease{Client: forLease, Namespace: namespace, Name: guardName}.Lead(ctx, func(ctx context.Context) error {
			log.InfoContext(ctx, "leading", "version", currentBuild())
			events := kube.NewRecorder(ctx, forWebhook, guardName, "")
			leader, ctx := errgroup.WithContext(ctx)
			leader.Go(func() error { return trash.Run(ctx, o.trash, volumes, log, events, registry) })
			leader.Go(func() error { return o.nodes.run(ctx, log, forNodes, events, registry, namespace) })
			return leader.Wait()
		})
	})
	return group.Wait()
}
