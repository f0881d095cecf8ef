package gitops

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/manifest"
)

// Values are those that a deployer gives its chart. The chart is seldom in the input, so they are read
// by the names that most charts use.
type Values struct {
	root value
	// unread names the sources of further values that are not in the input.
	unread []string
}

// value is one of the values, after each source has overridden those before it.
type value struct {
	text     string
	below    map[string]*value
	position manifest.Position
}

func (v *value) get(keys ...string) *value {
	for _, key := range keys {
		if v == nil {
			break
		}
		v = v.below[key]
	}
	return v
}

func (v *value) textAt(keys ...string) string {
	if found := v.get(keys...); found != nil {
		return found.text
	}
	return ""
}

func (v *value) child(key string) *value {
	if v.below == nil {
		v.below = map[string]*value{}
	}
	if v.below[key] == nil {
		v.below[key] = &value{position: v.position}
	}
	return v.below[key]
}

func (v *value) merge(f *manifest.Field, locate func(*manifest.Field) manifest.Position) {
	if f == nil {
		return
	}
	if v.position = locate(f); f.IsList() {
		v.below = nil
	} else {
		v.text = f.Text("")
	}
	for i, item := range f.Items() {
		key := item.Key()
		if f.IsList() {
			key = cmp.Or(item.Text("name"), item.Text("metadata.name"), strconv.Itoa(i))
		}
		v.child(key).merge(item, locate)
	}
}

func (v *Values) mergeText(text string, at manifest.Position) {
	v.root.merge(manifest.ParseFields(text), func(*manifest.Field) manifest.Position { return at })
}

func (v *Values) set(path, text string, at manifest.Position) {
	leaf := &v.root
	for _, key := range strings.SplitN(path, ".", manifest.MaxDepth) {
		leaf = leaf.child(key)
		leaf.position = at
	}
	leaf.text = text
}

func (v *Values) addArgo(o *manifest.Object, source *manifest.Field) {
	helm := source.Get("helm")
	v.unread = append(v.unread, helm.Texts("valueFiles")...)
	if object := helm.Get("valuesObject"); object != nil {
		v.root.merge(object, o.PositionOf)
	} else {
		v.mergeText(helm.Text("values"), o.PositionOf(helm.Get("values")))
	}
	for _, parameter := range helm.All("parameters") {
		v.set(parameter.Text("name"), parameter.Text("value"), o.PositionOf(parameter))
	}
}

func fluxValues(o *manifest.Object, set *manifest.Set) *Values {
	v := &Values{}
	for _, from := range o.Fields.All("spec.valuesFrom") {
		ref := manifest.Ref{Kind: manifest.Kind(from.Text("kind")), Namespace: o.Namespace, Name: from.Text("name")}
		settings, found := manifest.As[corev1.ConfigMap](set.Find(o, ref))
		switch key := cmp.Or(from.Text("valuesKey"), "values.yaml"); {
		case !found:
			v.unread = append(v.unread, ref.Name)
		case from.Get("targetPath") != nil:
			v.set(from.Text("targetPath"), settings.Value.Data[key], o.PositionOf(from))
		default:
			v.mergeText(settings.Value.Data[key], o.PositionOf(from))
		}
	}
	v.root.merge(o.Fields.Get("spec.values"), o.PositionOf)
	return v
}

// Text returns the value at a path, or "". The Values may be nil.
func (v *Values) Text(keys ...string) string {
	if v == nil {
		return ""
	}
	return v.root.textAt(keys...)
}

// UnreadSources names the sources of further values that are not in the input. The Values may be nil.
func (v *Values) UnreadSources() []string {
	if v == nil {
		return nil
	}
	return v.unread
}

// Switch returns the first `enabled` on the way to a path that has the given truth, or "".
func (v *Values) Switch(path []string, truth bool) string {
	for i := range path {
		if keys := append(slices.Clip(path[:i+1]), "enabled"); v.Text(keys...) == strconv.FormatBool(truth) {
			return strings.Join(keys, ".")
		}
	}
	return ""
}

// Backing is what values put behind a volume.
type Backing int

// The backings.
const (
	// OwnClaim is a claim that the chart makes.
	OwnClaim Backing = iota
	// ExistingClaim is one that it only names.
	ExistingClaim
	// OtherStorage is a share, a folder of the node, or settings.
	OtherStorage
	// NoStorage is an emptyDir, or persistence that is turned off.
	NoStorage
)

// Volume is a block of values about storage, such as primary.persistence.
type Volume struct {
	Path    []string
	Backing Backing
	// Claim is the name of an existing one.
	Claim string
	Size  resource.Quantity
	Class string
	// Asked is true if the values ask for the claim, and do not only adjust one that the chart may make by default.
	Asked bool
	// Templated is true for a StatefulSet's claims, and Kept for those that Helm is told to keep. Both outlive the release.
	Templated, Kept bool
	Position        manifest.Position
}

func (v Volume) String() string { return strings.Join(v.Path, ".") }

var (
	// claimKey is a key that is about claims whatever is below it. Below a storageKey may also be buckets and the like.
	claimKey   = regexp.MustCompile(`(?i)(persistence|persistentVolume|volumeClaim|pvc|volumeClaimTemplate|persistentStorage|dataStorage)s?$`)
	storageKey = regexp.MustCompile(`(?i)storage(Spec)?$`)
)

// Volumes lists the blocks about storage, each before those within it. The Values may be nil.
func (v *Values) Volumes() []Volume {
	if v == nil {
		return nil
	}
	var volumes []Volume
	var walk func(block *value, path []string, kept bool)
	walk = func(block *value, path []string, kept bool) {
		if volume, ok := v.volume(block, path); ok {
			kept = kept || volume.Kept
			volume.Kept, volumes = kept, append(volumes, volume)
		}
		for _, key := range slices.Sorted(maps.Keys(block.below)) {
			if !slices.Contains([]string{"spec", "resources", "annotations", "labels", "env", "global", "extraObjects"}, key) || key == "spec" && !IsAboutClaims(path) {
				walk(block.below[key], append(slices.Clip(path), key), kept)
			}
		}
	}
	walk(&v.root, nil, false)
	return volumes
}

// IsAboutClaims reports whether a block, or the one that it is in, has a claimKey.
func IsAboutClaims(path []string) bool {
	return slices.ContainsFunc(path[max(0, len(path)-2):], claimKey.MatchString)
}

func (v *Values) volume(block *value, path []string) (Volume, bool) {
	aboutClaims := IsAboutClaims(path)
	if !aboutClaims && (len(path) == 0 || !storageKey.MatchString(path[len(path)-1])) {
		return Volume{}, false
	}
	spec := cmp.Or(block.get("spec"), block)
	kind, enabled := strings.ToLower(block.textAt("type")), block.textAt("enabled")
	if claimKey.MatchString(path[len(path)-1]) && (block.text == "true" || block.text == "false") {
		enabled = block.text
	}
	volume := Volume{
		Path: path, Position: block.position, Claim: cmp.Or(block.textAt("existingClaim"), block.textAt("existingClaimName"), block.textAt("claimName")),
		Size:      manifest.ParseSize(cmp.Or(block.textAt("size"), block.textAt("storage"), spec.textAt("resources", "requests", "storage"))),
		Class:     cmp.Or(block.textAt("storageClass"), spec.textAt("storageClassName")),
		Templated: kind == "statefulset" || kind == "sts" || strings.Contains(strings.ToLower(strings.Join(path, ".")), "volumeclaimtemplate"),
		Kept:      block.textAt("retain") == "true" || cmp.Or(block.textAt("resourcePolicy"), block.textAt("annotations", "helm.sh/resource-policy")) == "keep",
	}
	isClaim := slices.Contains([]string{"pvc", "persistentvolumeclaim", "statefulset", "sts"}, kind)
	isOther := slices.Contains([]string{"nfs", "hostpath", "secret", "configmap", "custom", "image"}, kind)
	isScratch := kind == "emptydir" || kind == "ephemeral"
	described := volume.Claim != "" || volume.Class != "" || !volume.Size.IsZero()
	volume.Asked = enabled == "true" || isClaim || volume.Templated || block.get("accessMode") != nil
	switch {
	case !described && (!aboutClaims || enabled == "" && !isClaim && !isOther && !isScratch):
		return Volume{}, false
	case isScratch || enabled == "false" || v.Switch(path, false) != "":
		volume.Backing = NoStorage
	case isOther:
		volume.Backing = OtherStorage
	case volume.Claim != "":
		volume.Backing = ExistingClaim
	}
	return volume, true
}
