//go:build !nodriver

package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/live"
	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/report"
)

const whatIfUsage = "play an `EVENT` through in place of the rules: " + whatif.Usage

// whatIfVersion is that of the JSON.
const whatIfVersion = 1

// runWhatIf exits as if a destroyed volume were an error, and a stranded or severed one a warning.
func runWhatIf(cmd *cobra.Command, text string, files *manifest.Set, snapshot *live.Snapshot, know *check.Knowledge, output string, failOn check.Severity) error {
	event, err := whatif.Parse(text)
	if err != nil {
		return err
	}
	if output != "text" && output != "json" {
		return fmt.Errorf("--what-if prints text or json, and not %s", output)
	}
	input, unseen := whatif.Input{Files: files, Knowledge: know}, []string{}
	if flag := cmd.Flags().Lookup("namespace"); flag != nil {
		input.Namespace = flag.Value.String()
	}
	if snapshot != nil {
		if err := canPredict(snapshot, event); err != nil {
			return err
		}
		input.Cluster, input.Namespace, unseen = snapshot.Set, snapshot.Namespace, append(unseen, snapshot.Unseen...)
		input.Elsewhere = snapshot.Elsewhere
	}
	if files != nil && len(files.Problems) > 0 {
		return errors.New("nothing is predicted from input that cannot all be read")
	}
	if files != nil && len(files.All()) == 0 {
		return errors.New("the files hold no Kubernetes object, so nothing can be predicted from them")
	}
	world := whatif.New(input)
	var predictions []whatif.Prediction
	if event.Action == whatif.All {
		predictions = world.Rank()
	} else {
		prediction, err := world.Play(event)
		if err != nil {
			return err
		}
		predictions = append(predictions, prediction)
	}
	gaps := gapsOf(files)
	for i := range predictions {
		predictions[i].NotJudged = slices.Concat(predictions[i].NotJudged, gaps)
	}
	if err := writePredictions(cmd.OutOrStdout(), append(world.NotJudged(whatif.All), gaps...), event, predictions, unseen, output == "json"); err != nil {
		return err
	}
	for _, prediction := range predictions {
		for _, fate := range prediction.Volumes {
			if fate.AtRisk() && (failOn <= check.Warning || failOn == check.Error && fate.Outcome == whatif.Destroyed) {
				return &exitError{status: exitFailure}
			}
		}
	}
	return nil
}

// gapsOf lists the parts of the files whose objects are not known. Any event may reach them.
func gapsOf(files *manifest.Set) (gaps []check.Unjudged) {
	if files == nil {
		return nil
	}
	for _, gap := range files.Gaps {
		if gap.Origin != "" {
			gaps = append(gaps, check.Unjudged{Object: gap.File, File: gap.File, Line: gap.Line, Reason: gap.Message})
		}
	}
	return gaps
}

// canPredict refuses an event that would look harmless only because its victims are hidden.
func canPredict(snapshot *live.Snapshot, event whatif.Event) error {
	aboutPods := event.Action == whatif.NodeDown || event.Action == whatif.KubeletRestart || event.Action == whatif.DriverRestart
	switch {
	case !snapshot.Saw(manifest.KindClaim):
		return errors.New("nothing can be predicted without the right to list persistentvolumeclaims")
	case aboutPods && !snapshot.Saw(manifest.KindPod):
		return fmt.Errorf("%s cannot be predicted without the right to list pods", event.Action)
	}
	return nil
}

func writePredictions(out io.Writer, notJudged []check.Unjudged, event whatif.Event, predictions []whatif.Prediction, unseen []string, asJSON bool) error {
	switch all := event.Action == whatif.All; {
	case all && asJSON:
		return report.JSON(out, struct {
			Version   int                 `json:"version"`
			Events    []whatif.Prediction `json:"events"`
			Unseen    []string            `json:"unseen"`
			NotJudged []check.Unjudged    `json:"notJudged,omitempty"`
		}{whatIfVersion, predictions, unseen, notJudged})
	case asJSON:
		return report.JSON(out, struct {
			Version int `json:"version"`
			whatif.Prediction
			Unseen []string `json:"unseen"`
		}{whatIfVersion, predictions[0], unseen})
	case all:
		return whatif.WriteRanking(out, predictions, notJudged)
	}
	return predictions[0].WriteText(out)
}
