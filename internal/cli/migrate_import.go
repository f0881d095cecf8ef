//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay-storage/belay/internal/migrate"
)

// namespaceMap is the value of --map-namespace.
type namespaceMap map[string]string

func (namespaceMap) Type() string   { return "mapping" }
func (namespaceMap) String() string { return "" }

func (m namespaceMap) Set(text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		from, to, _ := strings.Cut(pair, "=")
		if len(validation.IsDNS1123Label(from))+len(validation.IsDNS1123Label(to)) > 0 {
			return errors.New("want OLD=NEW, which are names of namespaces")
		}
		if earlier := m[from]; earlier != "" && earlier != to {
			return fmt.Errorf("%s is mapped twice", from)
		}
		m[from] = to
	}
	return nil
}

func newImportCommand() *cobra.Command {
	var dryRun, yes, allowMissing bool
	var patience time.Duration
	namespaces := namespaceMap{}
	cmd := &cobra.Command{
		Use:   "import FILE|-",
		Short: "Apply an export, and wait until its claims are Bound",
		Long: `Check an export against the cluster, show the plan, apply it, and wait until every claim
is Bound and Belay's own volumes are this cluster's. It sanitizes what it reads, deletes
nothing, and asks first only at a terminal. If it is interrupted, run it again.

The volumes stay Retain until you run restore-policy.`,
		Example: `  belay migrate import shop.yaml --dry-run
  belay migrate import shop.yaml --map-namespace shop=shop-eu`,
		Args: cobra.ExactArgs(1),
	}
	flags := addClusterFlags(cmd.Flags())
	cmd.Flags().Lookup(clientcmd.FlagNamespace).Usage = "the namespace of claims that name none"
	cmd.Flags().Var(namespaces, "map-namespace", "put the claims of one namespace in another, as `OLD=NEW` (repeatable)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&allowMissing, "allow-missing", false, "go ahead though a driver, class, profile or node is missing or differs")
	cmd.Flags().DurationVar(&patience, "timeout", 2*time.Minute, "how long to wait for the claims, and then for the take-over")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		export, err := readExport(cmd, args[0])
		if err != nil {
			return err
		}
		cluster, at, err := openMigration(cmd, flags)
		if err != nil {
			return err
		}
		options := migrate.ImportOptions{Namespace: at.namespace, OnlyNamespace: at.namespaceGiven, Namespaces: namespaces}
		plan, err := cluster.PlanImport(cmd.Context(), export, options)
		if err != nil {
			return err
		}
		switch err := writePlan(cmd.OutOrStdout(), at, &plan.Plan); {
		case err != nil:
			return err
		case len(plan.Conflicts) > 0:
			return errors.New("nothing was changed, because of the conflicts in the plan")
		case len(plan.Lacks) > 0 && !allowMissing:
			return errors.New("nothing was changed: provide what is missing, or give --allow-missing")
		case dryRun:
			return nil
		}
		in, isFile := cmd.InOrStdin().(*os.File)
		atTerminal := isFile && args[0] != "-" && term.IsTerminal(int(in.Fd()))
		if err := consent(cmd, yes || !atTerminal || plan.Changes() == 0, "Go ahead?"); err != nil {
			return err
		}
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		if err := plan.Run(ctx, patience); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Claims Bound: %d. When the source has let go of the volumes, `belay migrate restore-policy` gives them their reclaim policies back.\n", plan.Claims())
		return err
	}
	return cmd
}
