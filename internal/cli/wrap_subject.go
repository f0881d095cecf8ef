//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/wrap/files"
	"github.com/belay-storage/belay/internal/wrap/live"
)

// wrapSubject is what wrap and unwrap work on: a DaemonSet in a cluster, or files.
type wrapSubject struct {
	files       []string
	cluster     *clusterFlags
	target      live.Target
	dryRun, yes bool
}

func addWrapSubject(cmd *cobra.Command) *wrapSubject {
	s := &wrapSubject{cluster: addClusterFlags(cmd.Flags()), target: live.Target{Poll: time.Second}}
	flags := cmd.Flags()
	flags.StringArrayVarP(&s.files, "filename", "f", nil, "print the manifests of this `FILE`, or of - for standard input, changed (repeatable)")
	flags.BoolVar(&s.dryRun, "dry-run", false, "show the plan, and change nothing")
	flags.BoolVarP(&s.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&s.target.OnDrain, "on-drain", false, "sever nothing: replace a node's plugin only once no pod there has a volume of the driver")
	flags.DurationVar(&s.target.Timeout, "timeout", 15*time.Minute, "stop once the rollout has made no progress for this `TIME`")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	return s
}

func (s *wrapSubject) inFiles() bool { return len(s.files) > 0 }

// parse takes a DaemonSet in each of kubectl's spellings.
func (s *wrapSubject) parse(cmd *cobra.Command, args []string) error {
	in, isFile := cmd.InOrStdin().(*os.File)
	if len(args) == 0 && !s.inFiles() && (!isFile || !term.IsTerminal(int(in.Fd()))) {
		s.files = []string{"-"}
	}
	if s.inFiles() {
		if len(args) > 0 {
			return errors.New("name a DaemonSet or give -f, and not both: each file needs its own -f")
		}
		for _, name := range []string{"on-drain", "timeout", "belay-namespace"} {
			if cmd.Flags().Changed(name) {
				return fmt.Errorf("--%s is for a DaemonSet in a cluster: name one, as in daemonset/NAME", name)
			}
		}
		return nil
	}
	kind, name, _ := strings.Cut(strings.Join(args, "/"), "/")
	kind = strings.TrimSuffix(strings.ToLower(kind), ".apps")
	if !slices.Contains([]string{"daemonset", "daemonsets", "ds"}, kind) || name == "" || strings.Contains(name, "/") {
		return errors.New("want one DaemonSet, as in daemonset/NAME, or -f FILE")
	}
	if s.target.Timeout <= 0 {
		return errors.New("--timeout must be longer than zero")
	}
	s.target.Name = name
	return nil
}

// rewrite returns all the files, changed, as one stream.
func (s *wrapSubject) rewrite(cmd *cobra.Command, change files.Change) ([]byte, error) {
	var rewritten [][]byte
	for _, name := range s.files {
		var text []byte
		var err error
		if name == "-" {
			name = manifest.StdinName
			text, err = io.ReadAll(cmd.InOrStdin())
		} else {
			text, err = os.ReadFile(name)
		}
		if err != nil {
			return nil, fmt.Errorf("read the manifests: %w", err)
		}
		if text, err = files.Rewrite(name, text, change); err != nil {
			return nil, err
		}
		rewritten = append(rewritten, text)
	}
	return files.Join(rewritten), nil
}

func (s *wrapSubject) connect(cmd *cobra.Command) error {
	at, err := s.cluster.target()
	if err != nil {
		return err
	}
	s.target.Namespace, s.target.Progress = at.namespace, cmd.OutOrStdout()
	if s.target.Client, err = kubernetes.NewForConfig(forPerson(at.config, cmd.ErrOrStderr())); err != nil {
		return fmt.Errorf("connect to the cluster: %w", err)
	}
	return nil
}

// carryOut shows a plan, asks if it severs any mount, and runs it. The outcome is "wrapped" or "unwrapped".
func (s *wrapSubject) carryOut(cmd *cobra.Command, plan *live.Plan, outcome string) error {
	out := cmd.OutOrStdout()
	say := func(format string, args ...any) { fmt.Fprintln(out, report.Printable(fmt.Sprintf(format, args...))) }
	if plan.Changes {
		say("The container %s of %s will be %s.", plan.Plugin.Container, plan.Target, outcome)
	} else {
		say("The manifest of %s is %s already.", plan.Target, outcome)
	}
	for _, note := range plan.Notes {
		say("%s.", note)
	}
	severs := len(plan.Severed) > 0 && !plan.OnDrain && !plan.Unattended
	switch {
	case len(plan.Severed) == 0:
		say("No pod loses a mount.")
	case severs:
		say("Replacing the plugin's pods severs the FUSE mounts of these pods, until each is deleted and made again:")
	default:
		say("These pods have volumes of the driver, and must leave their node before its plugin is replaced:")
	}
	for _, user := range plan.Severed {
		say("  %s/%s on %s", user.Namespace, user.Name, user.Node)
	}
	if s.dryRun {
		say("This was a dry run, and nothing was changed.")
		return nil
	}
	if err := consent(cmd, s.yes || !severs, "Sever them? With --on-drain none would be."); err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	if err := plan.Run(ctx); err != nil {
		return err
	}
	switch {
	case plan.Unattended:
		say("Its update strategy is OnDelete, so each pod is %s once you delete it. With --on-drain, Belay does that for you.", outcome)
	case severs:
		say("Each pod of %s is %s and ready. Now delete each pod listed above, to have its volumes mounted again.", plan.Target, outcome)
	default:
		say("Each pod of %s is %s and ready.", plan.Target, outcome)
	}
	return nil
}
