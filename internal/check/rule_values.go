package check

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

// release is a deployer's chart before and after a change.
type release struct {
	*change
	was, is       *gitops.Deployer
	before, after []gitops.Volume
}

// compareValues judges the values of a release that keeps its name.
func (d *change) compareValues(was, is *gitops.Deployer) {
	// A chart that is in the input is judged by what it makes.
	if was.Values == nil && is.Values == nil || is.IsFound() && !is.IsOpaque() || is.Patched("values", "valuesFrom", "helm", "source", "sources") {
		return
	}
	r := release{d, was, is, was.Values.Volumes(), is.Values.Volumes()}
	if r.compareNames() {
		return
	}
	var reported []gitops.Volume
	judge := func(v gitops.Volume, compare func(gitops.Volume) bool) {
		if !slices.ContainsFunc(reported, func(outer gitops.Volume) bool { return isWithin(v, outer) }) && compare(v) {
			reported = append(reported, v)
		}
	}
	for _, v := range r.before {
		if v.Backing == gitops.OwnClaim || v.Backing == gitops.ExistingClaim {
			judge(v, r.compareVolume)
		}
	}
	for _, v := range r.after {
		if volumeAt(r.before, v.Path) == nil {
			judge(v, r.compareWithDefault)
		}
	}
}

func volumeAt(volumes []gitops.Volume, path []string) *gitops.Volume {
	if i := slices.IndexFunc(volumes, func(v gitops.Volume) bool { return slices.Equal(v.Path, path) }); i >= 0 {
		return &volumes[i]
	}
	return nil
}

func (r release) report(rule *Rule, severity Severity, at manifest.Position, message, fix string) bool {
	finding := rule.On(r.is.Object, message, fix).As(severity)
	if at.Line != 0 {
		finding = finding.At(at)
	}
	r.next.report(finding, r.was.Object)
	return true
}

func fateOf(v gitops.Volume) string {
	if v.Backing == gitops.ExistingClaim || v.Kept || v.Templated {
		return "The data stays behind in the old claim."
	}
	return "The chart's own claim is deleted, unless it is a StatefulSet's, and the data is destroyed if its volume is not retained."
}

// compareNames reports a setting after which charts name their claims.
func (r release) compareNames() bool {
	i := slices.IndexFunc(r.before, func(v gitops.Volume) bool {
		now := volumeAt(r.after, v.Path)
		return v.Backing == gitops.OwnClaim && now != nil && now.Backing == gitops.OwnClaim
	})
	if i < 0 {
		return false
	}
	// A chart's full name is most often the release's, so an override with that changes nothing.
	fullName := func(d *gitops.Deployer) string {
		return cmp.Or(d.Values.Text("fullnameOverride"), d.Values.Text("global", "fullnameOverride"), d.Release())
	}
	var setting string
	switch from, to := fullName(r.was), fullName(r.is); {
	case from != to:
		setting = fmt.Sprintf("The name that the chart gives its objects changes from %s to %s", from, to)
	case r.was.Is == gitops.Application && r.was.Target != r.is.Target && r.was.Target != "" && r.is.Target != "":
		setting = fmt.Sprintf("The destination changes from the namespace %s to %s", r.was.Target, r.is.Target)
	default:
		return false
	}
	return r.report(claimReplaced, Warning, manifest.Position{}, fmt.Sprintf("%s, so %s gets a new, empty claim. %s", setting, r.before[i], fateOf(r.before[i])),
		"Keep the old name, or have the old claim kept and give it as existingClaim.")
}

func (r release) compareVolume(was gitops.Volume) bool {
	is := volumeAt(r.after, was.Path)
	if is == nil {
		return r.compareDropped(was)
	}
	const keepFirst = "First have the old claim kept, as with the annotation helm.sh/resource-policy: keep, in a change of its own. Then copy the data."
	switch {
	case is.Backing == gitops.NoStorage:
		return r.reportOff(was, is.Position)
	case was.Backing == gitops.OwnClaim && is.Backing == gitops.OwnClaim:
		r.compareSize(r.is.Object, is.Position, "The size in "+was.String(), was.Size, is.Size)
		if was.Class != "" && is.Class != "" && was.Class != is.Class {
			r.reportTemplateChange(r.is.Object, is.Position, fmt.Sprintf("The class in %s changes from %s to %s. A claim cannot change its class, so the upgrade fails.",
				was, was.Class, is.Class), !was.Templated)
		}
		return false
	case was.Backing == gitops.OwnClaim && is.Backing == gitops.ExistingClaim:
		// That is how a claim which outlives the release is taken over.
		return !was.Kept && !was.Templated && r.report(claimReplaced, Warning, is.Position,
			fmt.Sprintf("%s now names the existing claim %s, so the chart stops making one, even if that has the same name. %s", was, is.Claim, fateOf(was)), keepFirst)
	case was.Backing == gitops.OwnClaim:
		return r.report(claimReplaced, Warning, is.Position, fmt.Sprintf("%s is no longer a claim, so the application starts on other storage. %s", was, fateOf(was)), keepFirst)
	case r.stillMounts(was) || is.Backing == gitops.ExistingClaim && r.isFilled(is.Claim):
		return false
	}
	return r.report(claimReplaced, Warning, is.Position,
		fmt.Sprintf("%s was on the claim %s, and the change puts other storage there, which is empty if it is new. %s", was, was.Claim, fateOf(was)),
		"Keep the old claim, or fill the new one from it first.")
}

var releaseName = regexp.MustCompile(`\{\{-? *\.Release\.Name *-?\}\}`)

// claimName fills in what a name leaves to Helm and to Flux, as far as that is known.
func claimName(own *Ownership, d *gitops.Deployer, name string) string {
	for _, holder := range own.Holders(d.Object) {
		name = holder.Substitute(name)
	}
	return releaseName.ReplaceAllLiteralString(name, d.Release())
}

// stillMounts reports whether the new values name an existing claim anywhere, or may do so.
func (r release) stillMounts(was gitops.Volume) bool {
	name := claimName(r.old.own, r.was, was.Claim)
	return was.Backing == gitops.ExistingClaim && slices.ContainsFunc(r.after, func(v gitops.Volume) bool {
		now := claimName(r.next.own, r.is, v.Claim)
		return v.Backing == gitops.ExistingClaim && (now == name || slices.Equal(v.Path, was.Path) && strings.Contains(now+name, "{"))
	})
}

// isFilled reports whether the new files have a claim of that name which does not start empty.
func (r release) isFilled(name string) bool {
	claim, ok := r.next.set.Claim(r.is.Object, claimName(r.next.own, r.is, name))
	return ok && carriesOver(&source{}, claim.Value)
}

func (r release) reportOff(was gitops.Volume, at manifest.Position) bool {
	rule := claimRemoved
	if was.Backing == gitops.ExistingClaim || was.Kept || was.Templated {
		rule = mountRemoved
	}
	if off := r.is.Values.Switch(was.Path[:len(was.Path)-1], false); off != "" && !gitops.IsAboutClaims(was.Path[:len(was.Path)-1]) {
		// A whole component goes, so nothing is left to run without its data.
		return rule == claimRemoved && r.report(rule, Warning, at, fmt.Sprintf("%s turns off the part of the chart that has %s. %s", off, was, fateOf(was)),
			"Undo that, or first have the claim kept or set its volume to Retain.")
	}
	return r.report(rule, Error, at, fmt.Sprintf("The values turn %s off. The application starts empty, and what it writes is lost with the pod. %s", was, fateOf(was)),
		"Turn it on again.")
}

// compareDropped is for a block that the new values lack.
func (r release) compareDropped(was gitops.Volume) bool {
	if r.is.Values.Switch(was.Path, false) != "" {
		return r.reportOff(was, manifest.Position{})
	}
	// Charts move their settings between versions, and people move them to a file of their own.
	moved := slices.ContainsFunc(r.after, func(v gitops.Volume) bool {
		return v.Backing == gitops.OwnClaim && was.Backing == gitops.OwnClaim && volumeAt(r.before, v.Path) == nil &&
			(v.Path[len(v.Path)-1] == was.Path[len(was.Path)-1] || isWithin(v, was) || isWithin(was, v))
	})
	if moved || r.stillMounts(was) || slices.ContainsFunc(r.is.Values.UnreadSources(), func(name string) bool { return !slices.Contains(r.was.Values.UnreadSources(), name) }) {
		return false
	}
	if was.Backing == gitops.ExistingClaim {
		return r.report(mountRemoved, Warning, manifest.Position{},
			fmt.Sprintf("The values no longer name the claim %s in %s, so the application loses what is on it. %s", was.Claim, was, fateOf(was)), "Put it back.")
	}
	severity := Warning
	if !was.Asked {
		severity = Info
	}
	return r.report(claimRemoved, severity, manifest.Position{},
		fmt.Sprintf("The values no longer have %s. If the chart does not make that claim by default, the application loses it. %s", was, fateOf(was)),
		"Put it back, or see with `helm template` that the chart still makes the claim.")
}

// compareWithDefault is for a block that the old values lack, where the chart's default applied.
func (r release) compareWithDefault(is gitops.Volume) bool {
	parent := is.Path[:len(is.Path)-1]
	// A part of the chart that was off, or is only now turned on, has had no claim. Nor has one of a chart's free list of volumes.
	if len(r.was.Values.UnreadSources()) > 0 || r.was.Values.Switch(is.Path, false) != "" || r.is.Values.Switch(parent, false) != "" ||
		r.is.Values.Switch(parent, true) != r.was.Values.Switch(parent, true) || gitops.IsAboutClaims(parent) ||
		r.is.Values.Text(append(slices.Clip(is.Path), "enabled")...) != "false" ||
		slices.ContainsFunc(r.before, func(v gitops.Volume) bool { return v.Backing == gitops.NoStorage && volumeAt(r.after, v.Path) == nil }) {
		return false
	}
	return r.report(claimRemoved, Warning, is.Position,
		fmt.Sprintf("The values turn %s off. If the chart has it on by default, the application starts empty. %s", is, fateOf(gitops.Volume{})),
		"Remove the setting, unless the release has no claim there now.")
}
