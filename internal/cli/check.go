//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/live"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/render"
)

// beforeCluster is the value of --before that is not a path.
const beforeCluster = "cluster"

type checkOptions struct {
	cluster           bool
	before, knowledge []string
	output, failOn    string
	explain, whatIf   string
	reach             *clusterFlags

	base, release         string
	values, sets, exclude []string
}

func checkFormats() map[string]func(*check.Result, io.Writer) error {
	return map[string]func(*check.Result, io.Writer) error{
		"text": (*check.Result).WriteText, "json": (*check.Result).WriteJSON, "sarif": (*check.Result).WriteSARIF, "junit": (*check.Result).WriteJUnit,
	}
}

func checkRules() []*check.Rule { return slices.Concat(check.Rules(), live.Rules()) }

func newCheckCommand() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check [FILE|DIR|-]...",
		Short: "Find the ways in which manifests or a cluster can lose data",
		Long: `Find the ways in which manifests or a cluster can lose data. It needs nothing
installed, and only reads. The annotation ` + check.IgnoreAnnotation + `: RULE silences a
rule for an object. Helm charts and kustomizations are rendered, without the
network, and what cannot be is listed as not judged.

The exit status is 0 if nothing was found, 1 for findings, and 2 if some of the
input could not be read.`,
		Example: `  # Check manifests, or a running cluster
  belay check deploy/
  belay check --cluster

  # Judge an upgrade before it is made
  belay check ./chart --values prod.yaml --release db -n shop --before cluster

  # Fail only on what a branch brings
  belay check --base origin/main

  # See what a delete would destroy
  belay check --cluster --what-if delete=namespace/shop

  # List the rules, and read about one
  belay check --explain all
  belay check --explain rwo-rolling-update`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			return unjudged(o.run(cmd, paths))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.cluster, "cluster", false, "check the cluster, as it would be with any files applied")
	flags.StringArrayVar(&o.before, "before", nil, "also judge the change from `OLD`: a file, a folder, or \"cluster\" (may be repeated)")
	flags.StringVar(&o.base, "base", "", "judge the change since the git revision `REF`, and report only what it brings")
	flags.StringArrayVar(&o.exclude, "exclude", nil, "pass over the files and folders that match this `PATTERN` (may be repeated)")
	flags.StringArrayVar(&o.values, "values", nil, "render the named charts with the values in this `FILE` (may be repeated)")
	flags.StringArrayVar(&o.sets, "set", nil, "render the named charts with this `KEY=VALUE` (may be repeated)")
	flags.StringVar(&o.release, "release", "", "render the named charts as the release of this `NAME` (default the chart's)")
	flags.StringVarP(&o.output, "output", "o", "text", "print in this `FORMAT`: text, json, sarif or junit")
	flags.StringVar(&o.failOn, "fail-on", "info", "exit 1 from this `SEVERITY` up: info, warning, error or never")
	flags.StringVar(&o.explain, "explain", "", "describe a `RULE`, or list them with \"all\"")
	flags.StringVar(&o.whatIf, "what-if", "", whatIfUsage)
	flags.StringArrayVar(&o.knowledge, "knowledge", nil, "add the drivers, images and operators in this `FILE` (may be repeated)")
	o.reach = addClusterFlags(flags, "cluster")
	names := []string{"all"}
	for _, rule := range checkRules() {
		names = append(names, rule.Name)
	}
	for flag, values := range map[string][]string{
		"explain": names, "output": slices.Sorted(maps.Keys(checkFormats())), "fail-on": {"info", "warning", "error", "never"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // The flags exist.
	}
	return cmd
}

func (o *checkOptions) validate(cmd *cobra.Command, paths []string) error {
	switch {
	case checkFormats()[o.output] == nil:
		return fmt.Errorf("--output %q: want text, json, sarif or junit", o.output)
	case cmd.Flags().Changed("base") && o.base == "":
		return errors.New("--base is empty: give a git revision, such as origin/main")
	case o.base != "" && (len(o.before) > 0 || o.cluster || cmd.Flags().Changed("what-if") || slices.Contains(paths, "-")):
		return errors.New("--base compares files in a git repository, and does not go with --before, --cluster, --what-if or standard input")
	case len(o.values)+len(o.sets)+len(o.release) > 0 && !slices.ContainsFunc(slices.Concat(paths, o.before), render.IsChart):
		return errors.New("--values, --set and --release need a chart: name the folder that has its Chart.yaml")
	case o.release == "" && slices.Contains(o.before, beforeCluster) && slices.ContainsFunc(paths, render.IsChart):
		return errors.New("--before cluster needs the chart's --release, which says which of the cluster's objects are its own")
	case len(paths) == 0 && len(o.before) > 0:
		return errors.New("--before needs the new state too: give a file, a folder, or - for standard input")
	case len(paths) == 0 && !o.cluster:
		return errors.New("nothing to check: give a file, a folder, - for standard input, or --cluster")
	case len(o.before) > 0 && cmd.Flags().Changed("what-if"):
		return errors.New("--what-if and --before do not go together")
	case len(o.before) > 1 && slices.Contains(o.before, beforeCluster):
		return errors.New("--before takes files or the cluster, and not both")
	case slices.Contains(o.before, "-") && slices.Contains(paths, "-"):
		return errors.New("standard input cannot be both the old state and the new")
	case slices.Contains(o.before, "") || slices.Contains(paths, ""):
		return errors.New("a file's name is empty")
	}
	return nil
}

func (o *checkOptions) run(cmd *cobra.Command, paths []string) error {
	if cmd.Flags().Changed("explain") {
		return explainRule(cmd.OutOrStdout(), o.explain)
	}
	failOn, err := check.ParseSeverity(o.failOn)
	if err != nil {
		return fmt.Errorf("--fail-on %q: %w", o.failOn, err)
	}
	if o.base != "" && len(paths) == 0 {
		paths = []string{"."}
	}
	if err := o.validate(cmd, paths); err != nil {
		return err
	}
	in := check.Input{}
	if in.Knowledge, err = loadKnowledge(o.knowledge); err != nil {
		return err
	}
	reader := manifest.Reader{Namespace: o.reach.overrides.Context.Namespace, Stdin: cmd.InOrStdin()}
	needsCluster := o.cluster || slices.Contains(o.before, beforeCluster)
	if needsCluster {
		target, err := o.reach.target()
		if err != nil {
			return err
		}
		reader.Namespace = target.namespace
	}
	result := &check.Result{FailOn: failOn, Rules: checkRules(), Version: string(currentBuild()), Root: repositoryRoot(paths)}
	old, files, err := o.readStates(cmd.Context(), reader, paths)
	if err != nil {
		return err
	}
	if files != nil {
		in.Files = files.Set
	}
	var snapshot *live.Snapshot
	if needsCluster {
		if snapshot, err = readCluster(cmd.Context(), o.reach, in.Knowledge, cmd.ErrOrStderr()); err != nil {
			return err
		}
		result.Unseen = slices.Clone(snapshot.Unseen)
	}
	if slices.Contains(o.before, beforeCluster) {
		if err := canCompare(snapshot, in.Files); err != nil {
			return err
		}
		old = &render.Input{Set: snapshot.Set}
	}
	change := o.reconcile(result, old, files, paths, cmd.ErrOrStderr())
	if cmd.Flags().Changed("what-if") {
		return runWhatIf(cmd, o.whatIf, in.Files, snapshot, in.Knowledge, o.output, failOn)
	}

	var findings []check.Finding
	if o.cluster {
		in.Cluster, in.Elsewhere, findings = snapshot.Set, snapshot.Elsewhere, live.Findings(snapshot)
		in.AllClaims = func(namespace string) bool { return snapshot.Saw(manifest.KindClaim) && covers(snapshot, namespace) }
	}
	if old != nil {
		findings = append(findings, check.Compare(change.Before, change.After, in.Knowledge)...)
	}
	standing := check.Run(in)
	if o.base != "" {
		standing, result.Older = check.Brought(check.Run(check.Input{Files: old.Set, Knowledge: in.Knowledge}), standing)
	}
	result.Findings, result.Silenced = check.Settle(check.Traced(append(findings, standing...)))
	result.Objects, result.Patches = in.Count()
	result.NotJudged = in.NotJudged(change.Before)
	switch err := checkFormats()[o.output](result, cmd.OutOrStdout()); {
	case err != nil:
		return err
	case len(result.Problems) > 0 || result.Objects == 0 && result.Gaps > 0 && o.base == "":
		return &exitError{status: exitUnjudged}
	case result.Fails():
		return &exitError{status: exitFailure}
	}
	return nil
}

func covers(snapshot *live.Snapshot, namespace string) bool {
	return snapshot.Namespace == "" || snapshot.Namespace == namespace
}

// canCompare refuses a change that would look harmless only because the old state is hidden.
func canCompare(snapshot *live.Snapshot, files *manifest.Set) error {
	if !snapshot.Saw(manifest.KindClaim) {
		return errors.New("the change cannot be judged without the right to list persistentvolumeclaims")
	}
	for _, o := range files.All() {
		w := files.Workload(o)
		stores := o.Kind == manifest.KindClaim || w != nil && len(w.ClaimNames())+len(w.ClaimTemplates) > 0
		if stores && !covers(snapshot, o.Namespace) {
			return fmt.Errorf("%s: %s is outside the namespace %s, which is all that was read of the cluster", o.Position, o.Ref, snapshot.Namespace)
		}
	}
	return nil
}

func loadKnowledge(files []string) (*check.Knowledge, error) {
	knowledge := check.BuiltinKnowledge()
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("--knowledge: %w", err)
		}
		if err := knowledge.Extend(data); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
	}
	return knowledge, nil
}

func explainRule(out io.Writer, name string) error {
	var list strings.Builder
	for _, rule := range checkRules() {
		if rule.Name == name {
			_, err := fmt.Fprintf(out, "%s\n\n%s\nTo silence it for an object, add the annotation `%s: %[1]s`.\n", name, rule.Explain(), check.IgnoreAnnotation)
			return err
		}
		fmt.Fprintf(&list, "%-27s %-8s %s\n", rule.Name, rule.Severity, rule.Summary)
	}
	if name != "all" {
		return fmt.Errorf("there is no rule %q; `belay check --explain all` lists them", name)
	}
	_, err := io.WriteString(out, list.String())
	return err
}
