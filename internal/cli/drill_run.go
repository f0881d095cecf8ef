//go:build !nodriver

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"github.com/belay-storage/belay/internal/drill"
	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/drill/scene"
	"github.com/belay-storage/belay/internal/drill/show"
	"github.com/belay-storage/belay/internal/report"
)

// defaultImage is the chart's.
const defaultImage = "belay:lab"

const drillStatus = `The exit status is 1 if a drill failed, and otherwise 2 if one could not be finished.`

type drillOptions struct {
	drillCluster
	drillReport
	setup           scene.Setup
	bandwidth, size resource.QuantityValue
	histories       string
}

func (o *drillOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	o.size.Quantity = resource.MustParse("64Mi")
	flags.StringVar(&o.setup.Class, "storage-class", "", "the `CLASS` to drill")
	flags.StringVar(&o.setup.Image, "image", cmp.Or(os.Getenv("BELAY_DRILL_IMAGE"), defaultImage), "Belay's `IMAGE`, for the pods ($BELAY_DRILL_IMAGE)")
	flags.Var(&o.size, "size", "the size of each claim")
	flags.StringSliceVar(&o.setup.Nodes, "nodes", nil, "use only these `NODES`; the first that is labelled gets the faults")
	flags.Uint64Var(&o.setup.Seed, "seed", 0, "repeat the choices of an earlier run (default a new one)")
	flags.StringVar(&o.histories, "history", "", "save each drill's history in `DIR`, for 'belay drill judge'")
	o.drillReport.addFlags(flags)
	o.drillCluster.addFlags(flags)
	_ = cmd.MarkFlagRequired("storage-class") // It exists.
}

func newDrillRunCommand() *cobra.Command {
	var o drillOptions
	cmd := &cobra.Command{
		Use:   "run [NAME...] --storage-class CLASS",
		Short: "Run drills, or all of them",
		Long: `Run the named drills, or all, one after the other. It shows its plan and asks first.
After Ctrl-C or its own crash it undoes every fault, and removes what it made.

` + drillStatus,
		Example: `  belay drill run --storage-class standard --image example.com/belay:1.0
  belay drill run node-shutdown --storage-class standard --power ./power.sh -o junit`,
		ValidArgs: drill.Names(),
		Args: func(_ *cobra.Command, names []string) error {
			if o.setup.Count < 1 || o.bandwidth.Sign() < 0 {
				return errors.New("--count and --bandwidth must be above 0")
			}
			_, err := drill.Select(names...)
			return err
		},
		RunE: func(cmd *cobra.Command, names []string) error {
			drills, _ := drill.Select(names...) // Args has seen to the error.
			return unjudged(o.run(cmd, drills))
		},
	}
	o.addFlags(cmd)
	cmd.Flags().IntVar(&o.setup.Count, "count", 40, "how many claims claim-churn makes; other drills make a quarter as many pods")
	cmd.Flags().Var(&o.bandwidth, "bandwidth", "the bytes a second to which the class should limit a pod, for noisy-scratch")
	return cmd
}

func newDrillRandomCommand() *cobra.Command {
	var o drillOptions
	var length time.Duration
	cmd := &cobra.Command{
		Use:   "random --storage-class CLASS",
		Short: "Mix faults from a seed for a given time",
		Long: `Keep two volumes written to, and cause one fault after another. It stops at the
first broken promise.

` + drillStatus,
		Example: "  belay drill random --storage-class standard --duration 1h --seed 7",
		Args: func(cmd *cobra.Command, args []string) error {
			if length <= 0 {
				return errors.New("--duration must be above 0")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return unjudged(o.run(cmd, []drill.Drill{drill.Random(length)}))
		},
	}
	o.addFlags(cmd)
	cmd.Flags().DurationVar(&length, "duration", 10*time.Minute, "how long to go on causing faults")
	return cmd
}

func (o *drillOptions) run(cmd *cobra.Command, drills []drill.Drill) error {
	site, err := o.survey(cmd)
	if err != nil {
		return err
	}
	if runnable := writeDrillPlan(cmd.ErrOrStderr(), &site, drills); runnable > 0 {
		if err := consent(cmd, o.yes, fmt.Sprintf("Run %d of %d drills?", runnable, len(drills))); err != nil {
			return err
		}
	}
	if o.histories != "" {
		if err := os.MkdirAll(o.histories, 0o750); err != nil {
			return err
		}
	}
	ctx, stop := untilInterrupted(cmd.Context())
	defer stop()
	watchdog, err := startWatchdog(cmd, site.Run)
	if err != nil {
		return err
	}
	site.Commands.Witness = watchdog.line

	var results []show.Result
	var trouble, left error
	for _, d := range drills {
		say := func(line string) {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s  %s: %s\n", time.Now().Format(time.TimeOnly), d.Name, report.Printable(line))
		}
		history := site.History(d.Name)
		history.Promise = d.Promise
		switch {
		case ctx.Err() != nil:
			history.Error = "the run was interrupted before it"
		case errors.Is(left, scene.ErrNotUndone):
			history.Error = "an earlier drill's fault could not be undone"
		default:
			history, err = d.Run(ctx, site, say)
			left = errors.Join(left, err)
		}
		result := show.Result{History: history, Judgement: oracle.Judge(history)}
		say(strings.TrimSuffix(string(result.Judgement.Verdict)+": "+result.Judgement.Reason, ": "))
		if results = append(results, result); o.histories != "" {
			path := filepath.Join(o.histories, fmt.Sprintf("%s-%s.json", d.Name, site.Run))
			trouble = errors.Join(trouble, writeFile(path, func(w io.Writer) error { return oracle.Save(w, history) }))
		}
	}
	if left = errors.Join(left, site.AwaitClean(cmd.Context(), site.Run)); left != nil {
		trouble = errors.Join(trouble, fmt.Errorf("%w\nTo try again: belay drill clean", left))
	}
	watchdog.dismiss()
	return o.finish(cmd, results, trouble)
}

func (o *drillOptions) survey(cmd *cobra.Command) (site scene.Site, err error) {
	setup := o.setup
	if setup.Size, setup.Bandwidth = o.size.Quantity, o.bandwidth.Value(); setup.Size.Sign() <= 0 {
		return site, errors.New("--size must be above 0")
	}
	if !cmd.Flags().Changed("seed") {
		setup.Seed = uint64(rand.Uint32()) //nolint:gosec // It is no secret.
	}
	if err := o.writable(); err != nil {
		return site, err
	}
	if setup.Cluster, setup.Context, err = o.connect(); err != nil {
		return site, err
	}
	setup.Run = utilrand.String(5)
	return scene.Survey(cmd.Context(), setup)
}

func writeDrillPlan(w io.Writer, site *scene.Site, drills []drill.Drill) (runnable int) {
	node := site.Node + " is labelled, and gets the faults and a privileged pod"
	if !site.Labelled {
		node = "none has the label " + scene.Label + "=true, so none is disturbed; pods run on " + site.Node
	}
	if len(site.Others) > 0 {
		node += "; pods may also run on " + report.Enumerate(site.Others)
	}
	fmt.Fprintf(w, "Context:  %s\nClass:    %s (%s)\nNode:     %s\nImage:    %s\nSeed:     %d\n\n", report.Printable(site.Context),
		report.Printable(site.Class), report.Printable(site.StorageClass.Provisioner), report.Printable(node), report.Printable(site.Image), site.Seed)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DRILL\tDISTURBS")
	for _, d := range drills {
		if reason := d.Skips(site); reason != "" {
			fmt.Fprintf(table, "%s\t(skipped: %s)\n", d.Name, reason)
		} else {
			runnable++
			fmt.Fprintf(table, "%s\t%s\n", d.Name, d.Disturbs)
		}
	}
	_ = table.Flush() // Nothing can be said if this cannot be.
	fmt.Fprintln(w)
	return runnable
}
