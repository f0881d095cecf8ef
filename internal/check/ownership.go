package check

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/check/operator"
	"github.com/belay-storage/belay/internal/manifest"
)

// Ownership tells what the objects of a set hold and make without an owner reference: a deployer its members,
// and an operator's resource or a release its claims. The rules for changes and the what-ifs share it.
type Ownership struct {
	*gitops.Graph
	set       *manifest.Set
	knowledge *Knowledge
	// operators remembers the entry of each kind, which is nil for an unknown one.
	operators map[[2]string]*operator.Facts
}

// NewOwnership indexes a set.
func NewOwnership(set *manifest.Set, knowledge *Knowledge) *Ownership {
	return &Ownership{Graph: gitops.New(set), set: set, knowledge: knowledge, operators: map[[2]string]*operator.Facts{}}
}

// Objects lists those of the set that are no patches, and the Applications that its ApplicationSets make.
func (own *Ownership) Objects() []*manifest.Object {
	return slices.DeleteFunc(slices.Concat(own.set.All(), own.Generated), func(o *manifest.Object) bool { return o.Partial })
}

// operator returns nil for a kind that no entry describes.
func (own *Ownership) operator(o *manifest.Object) *operator.Facts {
	if !o.IsCustom() {
		return nil
	}
	key := [2]string{string(o.Kind), o.APIVersion}
	facts, known := own.operators[key]
	if !known {
		facts = own.knowledge.Operator(o)
		own.operators[key] = facts
	}
	return facts
}

// Operator returns the entry about an object's kind, or nil.
func (k *Knowledge) Operator(o *manifest.Object) *operator.Facts {
	if i := slices.IndexFunc(k.operators, func(f operator.Facts) bool { return f.Describes(o) }); i >= 0 {
		return &k.operators[i]
	}
	return nil
}

// Made are claims that the input lacks, because an operator or a chart makes them.
type Made struct {
	// Pattern is their name, with {n} for a replica's number and * for what is not known.
	Pattern         string
	First, Replicas int
	Spec            corev1.PersistentVolumeClaimSpec
	// GoWithOwner reports whether deleting the resource or the release deletes them. Reason says why, or why not.
	GoWithOwner bool
	Reason      string
	// Guess is what is assumed of a chart, if anything.
	Guess    string
	Position manifest.Position

	// keep says how to have them outlive their owner, if there is a way.
	keep string
}

// Name returns the name of a replica's claim.
func (m *Made) Name(replica int) string {
	return strings.ReplaceAll(m.Pattern, operator.Ordinal, strconv.Itoa(m.First+replica))
}

// Names stands for the names of them all.
func (m *Made) Names() string { return claimNames(m.Pattern) }

// Matcher returns what the names of the claims match.
func (m *Made) Matcher() *regexp.Regexp {
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(m.Pattern, "?"))
	return regexp.MustCompile("^" + strings.NewReplacer(regexp.QuoteMeta(operator.Ordinal), "[0-9]+", `\*`, "[a-z0-9]+").Replace(quoted) + "$")
}

func claimNames(pattern string) string { return strings.ReplaceAll(pattern, operator.Ordinal, "*") }

// Makes returns the claims that an object has an operator or a chart make.
func (own *Ownership) Makes(o *manifest.Object) []Made {
	var made []Made
	if facts := own.operator(o); facts != nil {
		for _, c := range facts.ClaimsOf(o) {
			m := Made{Pattern: c.Pattern, First: c.First, Replicas: c.Replicas, Spec: c.Spec, GoWithOwner: c.GoWithOwner, Position: c.Position, keep: c.Keep}
			if m.Reason = facts.Product + " leaves the claims when the resource goes"; c.GoWithOwner {
				m.Reason = facts.Product + " has the claims deleted with the resource"
			}
			made = append(made, m)
		}
	}
	d := own.Deployer(o)
	if d == nil || !d.IsOpaque() {
		return made
	}
	volumes := slices.DeleteFunc(d.Values.Volumes(), func(v gitops.Volume) bool { return v.Backing != gitops.OwnClaim })
	for i, v := range volumes {
		if v.Size.IsZero() && i+1 < len(volumes) && isWithin(volumes[i+1], v) {
			// It only switches on those within it.
			continue
		}
		m := Made{Pattern: d.Release() + " (" + v.String() + ")", Replicas: 1, Position: v.Position}
		if m.Spec.Resources.Requests = (corev1.ResourceList{corev1.ResourceStorage: v.Size}); v.Class != "" {
			m.Spec.StorageClassName = &v.Class
		}
		switch {
		case v.Kept:
			m.Reason = "the values tell Helm to keep the claim"
		case v.Templated:
			m.Reason = "a StatefulSet's claims outlive the release"
		default:
			m.GoWithOwner, m.Reason = true, "the chart's claims go with the release"
			m.Guess = "The chart is not in the input. It is taken to make a plain claim, and not a StatefulSet's, which would stay behind."
		}
		made = append(made, m)
	}
	return made
}

func isWithin(inner, outer gitops.Volume) bool {
	return strings.HasPrefix(inner.String(), outer.String()+".")
}

// Unjudged is an object that may own volumes, and that Belay does not understand.
type Unjudged struct {
	Object string `json:"object"`
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Reason string `json:"reason"`
}

// NewUnjudged describes an object.
func NewUnjudged(o *manifest.Object, reason string) Unjudged {
	return Unjudged{o.String(), o.Position.File, o.Position.Line, reason}
}

// WhyUnjudged says why it is not known which volumes an object owns. It is empty if that is known.
func (own *Ownership) WhyUnjudged(o *manifest.Object) string {
	facts, d, w := own.operator(o), own.Deployer(o), own.set.Workload(o)
	switch {
	case !o.IsCustom() || w != nil && w.HasWholePod() || facts != nil && len(facts.Claims) == 0:
		return ""
	case d != nil && d.IsOpaque() && d.Values != nil:
		return "its chart is not in the input"
	case d != nil && d.IsOpaque():
		return "what it deploys is not in the input"
	case d != nil:
		return ""
	case facts == nil && gitops.KindOf(o) == "":
		return "its kind is not known"
	case o.Fields == nil:
		return "only its metadata was read"
	}
	return ""
}

// Unjudged lists those of some objects that may own volumes and are not understood.
func (own *Ownership) Unjudged(objects []*manifest.Object) []Unjudged {
	var list []Unjudged
	for _, o := range objects {
		if reason := own.WhyUnjudged(o); reason != "" {
			list = append(list, NewUnjudged(o, reason))
		}
	}
	return list
}

// NotJudged lists the objects that may own volumes and are not understood, with those that a change from before removes. Before may be nil.
func (in Input) NotJudged(before *manifest.Set) []Unjudged {
	now := NewOwnership(overlay(in.Cluster, in.Files), in.Knowledge)
	list := now.Unjudged(now.Objects())
	if before != nil {
		old := NewOwnership(before, in.Knowledge)
		pairs := newPairing(old, now)
		for _, o := range old.Objects() {
			reason := old.WhyUnjudged(o)
			if o.Kind == manifest.KindNamespace && !gitops.AnyToolKeeps(o) {
				reason = "it is removed, and may hold more than the input shows"
			}
			if reason != "" && !o.Live && pairs.isRemoved(o) {
				list = append(list, NewUnjudged(o, reason))
			}
		}
	}
	return list
}

// DescribeUnjudged returns a sentence about a list that is not empty.
func DescribeUnjudged(list []Unjudged) string {
	var names []string
	for _, u := range list {
		names = append(names, u.Object)
	}
	if len(list) == 1 {
		return fmt.Sprintf("1 object may own volumes and was not judged: %s (%s).", names[0], list[0].Reason)
	}
	return fmt.Sprintf("%d objects may own volumes and were not judged: %s.", len(list), enumerate(names))
}

// mayLackVolumes reports whether a workload's template may be without the volumes that its pods get, or need none.
func (own *Ownership) mayLackVolumes(w *manifest.Workload) bool {
	return !w.HasWholePod() && (isBatch(w) || own.operator(w.Object) != nil || len(w.ClaimTemplates) == 0 && asksForStorage(w.Fields.Get("spec")))
}

// asksForStorage reports whether a resource of an unknown kind has the fields of one that makes claims for more than a cache.
func asksForStorage(f *manifest.Field) bool {
	key := strings.ToLower(f.Key())
	if strings.Contains(key, "cache") {
		return false
	}
	size := manifest.ParseSize(cmp.Or(f.Text("size"), f.Text("")))
	if strings.Contains(key, "volumeclaimtemplate") || strings.HasSuffix(key, "claimspec") || strings.HasPrefix(key, "storageclass") ||
		!size.IsZero() && (strings.Contains(key, "storage") && !strings.Contains(key, "ephemeral") || strings.Contains(key, "persisten")) {
		return true
	}
	return slices.ContainsFunc(f.Items(), asksForStorage)
}
