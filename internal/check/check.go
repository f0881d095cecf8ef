package check

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// Rules lists this package's rules in the order of the manual.
func Rules() []*Rule {
	return []*Rule{
		importStaleClaimRef, importStaysReleased, importBoundClaim, duplicateVolumeHandle,
		rwoMultiNode, rwoRollingUpdate, unfencedDriver, blockMultiWriter,
		dataOnEphemeral, dataOutsideMount, hostPathUnpinned,
		statefulSetDeletesClaims, recyclePolicy, zeroGraceStateful, fsGroupChown, fuseMountFragile, danglingVolumeRef,
		claimTemplateUnmounted, claimForced, repeatedKey,
		claimRemoved, claimReplaced, mountRemoved, claimShrunk, claimTemplateChanged, removalNotJudged,
		dataMoved, dataVersionMismatch,
	}
}

// Input is what to check. Files or Cluster may be nil.
type Input struct {
	Files *manifest.Set
	// Cluster is checked as it would be with the files applied.
	Cluster *manifest.Set
	// AllClaims reports whether Cluster holds every claim of a namespace. Nil means that it holds none.
	AllClaims func(namespace string) bool
	// Elsewhere are the DaemonSets of namespaces that Cluster lacks. They tell which drivers are wrapped, and are not judged.
	Elsewhere []*appsv1.DaemonSet
	Knowledge *Knowledge
}

// Count returns how many objects are judged, and how many are set aside as patches.
func (in Input) Count() (objects, patches int) {
	for _, o := range overlay(in.Cluster, in.Files).All() {
		if o.Partial {
			patches++
		} else {
			objects++
		}
	}
	return objects, patches
}

// checker holds what the rules share in one run.
type checker struct {
	Input
	set      *manifest.Set
	own      *Ownership
	findings []Finding

	drivers map[string][]*DriverFacts
	plugins Plugins
	images  map[string]imageMatch
	// freeVolumes are those that no claim has, by their class.
	freeVolumes map[placed][]manifest.Volume
	// volumeUsers are the workloads at the top of those that use a volume.
	volumeUsers map[*corev1.PersistentVolume][]*manifest.Workload
	// scaled holds the most replicas that an autoscaler gives a workload.
	scaled map[*manifest.Object]int
	// broken holds the files that could not all be read.
	broken map[string]bool
	// singleNode is true for a cluster that has only one.
	singleNode bool
}

// Run applies the rules that need no earlier state. Its findings are not yet settled.
func Run(in Input) []Finding {
	c := newChecker(in)
	c.checkImports()
	c.checkDuplicates()
	c.checkDrivers()
	c.checkOperators()
	c.checkForced()
	for _, volume := range c.set.Volumes() {
		c.checkRecycle(volume)
		c.checkLocalVolume(volume)
		c.checkSharedBlockVolume(volume)
	}
	for _, claim := range c.set.Claims() {
		c.checkSharedBlockClaim(claim)
		c.checkClaimUsers(claim)
	}
	unused := c.unusedClaims()
	for _, w := range c.set.Workloads() {
		if c.set.Top(w) != w || isOver(w) {
			continue
		}
		p := c.pod(w)
		servers := c.servers(p)
		c.checkReferences(p, unused)
		c.checkRepeats(w)
		said := len(c.findings)
		if !c.own.mayLackVolumes(w) {
			c.checkData(p, servers)
		}
		c.checkUnmounted(p, c.findings[said:])
		c.checkHostPaths(p, servers)
		c.checkSingleNodeClaims(p, servers)
		c.checkClaimTemplates(p)
		c.checkGrace(p, servers)
		c.checkFSGroup(p)
		c.checkFUSE(p)
	}
	return c.findings
}

func newChecker(in Input) *checker {
	c := &checker{
		Input: in, set: overlay(in.Cluster, in.Files), drivers: map[string][]*DriverFacts{}, images: map[string]imageMatch{},
		freeVolumes: map[placed][]manifest.Volume{}, scaled: map[*manifest.Object]int{},
		volumeUsers: map[*corev1.PersistentVolume][]*manifest.Workload{}, broken: map[string]bool{},
		singleNode: in.Cluster != nil && len(in.Cluster.Nodes()) == 1,
	}
	c.plugins, c.own = PluginsIn(c.set, in.Elsewhere), NewOwnership(c.set, in.Knowledge)
	for _, volume := range c.set.Volumes() {
		if volume.Value.Spec.ClaimRef == nil {
			key := placed{folder(volume.Object), volume.Value.Spec.StorageClassName}
			c.freeVolumes[key] = append(c.freeVolumes[key], volume)
		}
	}
	for _, problem := range c.set.Problems {
		c.broken[problem.File] = true
	}
	for _, claim := range c.set.Claims() {
		if volume := c.claimBacking(claim).persistent; volume != nil {
			for _, user := range c.set.Users(claim) {
				c.volumeUsers[volume] = append(c.volumeUsers[volume], c.set.Top(user))
			}
		}
	}
	for _, scaler := range manifest.List[autoscalingv1.HorizontalPodAutoscaler](c.set) {
		to := scaler.Value.Spec.ScaleTargetRef
		target := c.set.Find(scaler.Object, manifest.Ref{Kind: manifest.Kind(to.Kind), Namespace: scaler.Namespace, Name: to.Name})
		if target != nil && scaler.Value.Spec.MaxReplicas > 0 && !scaler.Patched("maxReplicas") {
			c.scaled[target] = int(scaler.Value.Spec.MaxReplicas)
		}
	}
	return c
}

// overlay returns the cluster's objects with the files' in the place of those of the same name.
func overlay(cluster, files *manifest.Set) *manifest.Set {
	switch {
	case cluster == nil && files == nil:
		return &manifest.Set{}
	case cluster == nil:
		return files
	case files == nil:
		return cluster
	}
	both := &manifest.Set{Problems: files.Problems}
	for _, o := range cluster.All() {
		if files.Get(o.Ref) == nil {
			both.Include(o)
		}
	}
	both.Include(files.All()...)
	return both
}

// isOver reports whether a workload has run to its end.
func isOver(w *manifest.Workload) bool {
	switch v := w.Value.(type) {
	case *corev1.Pod:
		return v.Status.Phase == corev1.PodSucceeded || v.Status.Phase == corev1.PodFailed
	case *batchv1.Job:
		return v.Status.CompletionTime != nil
	}
	return false
}

func (c *checker) report(f Finding, related ...*manifest.Object) {
	f.Related = slices.DeleteFunc(related, func(o *manifest.Object) bool { return o == nil })
	c.findings = append(c.findings, f)
}

func (c *checker) facts(driver string, parameters map[string]string) *DriverFacts {
	entries, cached := c.drivers[driver]
	if !cached {
		entries = c.Knowledge.driverEntries(driver)
		c.drivers[driver] = entries
	}
	return firstFitting(entries, parameters)
}

func (c *checker) image(reference string) imageMatch {
	match, cached := c.images[reference]
	if !cached {
		match = c.Knowledge.image(reference)
		c.images[reference] = match
	}
	return match
}

// enumerate joins the first few names as a sentence would.
func enumerate(names []string) string {
	const shown = 4
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown-1], ", "), len(names)-shown+1)
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}

// short names an object within its namespace.
func short(o *manifest.Object) string { return string(o.Kind) + "/" + o.Name }
