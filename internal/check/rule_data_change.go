package check

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

var dataMoved = &Rule{
	Name: "data-moved", Severity: Error, Scope: OnChange,
	Summary: "A data folder that moves inside its volume",
	Harm: "A new variable, flag, mount path or image makes the server look in another folder of the same volume. It finds nothing there, " +
		"and starts empty without an error. New writes go to the new folder, and the old data lies beside it until someone tidies it away.",
	Fix: "Point the server at the old folder. Or move the files on the volume while it is stopped.",
	Quiet: "It is silent if the changes cancel out, or if an init container or a start script may move the files. It is a warning if something that is not " +
		"in the input could set the folder, and for an image that is not known, where it goes by variables with names such as `DATA_DIR`.",
}

var dataVersionMismatch = &Rule{
	Name: "data-version-mismatch", Severity: Error, Scope: OnChange,
	Summary: "A new version of a database on data that it cannot open",
	Harm: "PostgreSQL opens only the data of its own major version. MongoDB, MySQL, Elasticsearch and others cannot skip one, and few can go back. " +
		"The new pod fails at each start, or starts empty in a folder of its own. The quickest way to make it run is to delete the volume.",
	Fix: "Keep the old version until the data is converted: with `pg_upgrade`, by a dump and a restore, or one version at a time. Take a backup first.",
	Quiet: "It is silent for a step that the product makes by itself, and if the image, an init container or a new job upgrades the data. " +
		"It is a warning for `latest`, for another publisher's image of the same name, and if the input does not show which volume has the data, or whether a variable turns on an upgrade.",
}

// compareData judges what a workload's containers will find on the volumes that it keeps.
func (d *change) compareData(old, next *pod) {
	if isBatch(next.Workload) || old.Patched("volumes", "volumeMounts", "image", "command", "args") || next.Patched("image", "command", "args") {
		return
	}
	before, after := d.old.servers(old), d.next.servers(next)
	// A container gets one finding, about the first of its folders.
	reported := map[*corev1.Container]bool{}
	for _, is := range after {
		was, found := d.predecessor(before, is)
		if !found || reported[is.container] {
			continue
		}
		pair := serverChange{old: old, next: next, was: was, is: is}
		finding, wrong := d.judgeVersion(pair)
		if !wrong {
			finding, wrong = pair.judgePlace()
		}
		if wrong {
			reported[is.container] = true
			d.next.report(finding)
		}
	}
	for i := range next.Pod.Containers {
		if len(d.next.image(next.Pod.Containers[i].Image).entries) == 0 {
			d.compareDataVariables(old, next, i)
		}
	}
}

// predecessor finds a folder in the old state, where another image of the product may have served it.
func (d *change) predecessor(before []server, is server) (server, bool) {
	upgrades := d.next.Knowledge.upgradesOf(is.product())
	alike := slices.DeleteFunc(slices.Clone(before), func(was server) bool {
		return was.folder.Holds != is.folder.Holds || was.product() != is.product() && (upgrades == nil || !slices.Contains(upgrades.Products, was.product()))
	})
	i := slices.IndexFunc(alike, func(was server) bool { return was.container.Name == is.container.Name })
	if i < 0 && len(alike) != 1 {
		return server{}, false
	}
	return alike[max(i, 0)], true
}

// serverChange is one folder of a server, before and after.
type serverChange struct {
	old, next *pod
	was, is   server
}

// placeOn returns the path, from the root of a mount's volume, of a folder that is in the mount.
func placeOn(m *mount, dir string) string {
	return path.Join("/", m.subPath, strings.TrimPrefix(dir, m.path))
}

func (c serverChange) onSameVolume() bool {
	return c.was.kept() && c.is.kept() && sameStorage(c.old, c.was.mount.source, c.next, c.is.mount.source)
}

// stays reports whether the server is seen to get the same folder of the same volume.
func (c serverChange) stays() bool {
	return c.onSameVolume() && placeOn(c.was.mount, c.was.dir) == placeOn(c.is.mount, c.is.dir)
}

// moves reports whether it is seen to get another folder of that volume.
func (c serverChange) moves() bool { return c.onSameVolume() && !c.stays() }

// changesSubPath is true for the change that claim-replaced reports.
func changesSubPath(was, is *mount) bool { return was.path == is.path && was.subPath != is.subPath }

// keepsItsFolder reports whether the server on a new mount finds its data where it was, because its settings make up for a new subPath.
func (d *change) keepsItsFolder(old, next *pod, at *mount) bool {
	before := d.old.servers(old)
	return slices.ContainsFunc(d.next.servers(next), func(is server) bool {
		was, found := d.predecessor(before, is)
		return found && is.mount == at && serverChange{old: old, next: next, was: was, is: is}.stays()
	})
}

// dataMount returns the new container's mount of the volume that had the data, or nil.
// If the input does not show where that was, the old container's only volume is taken for it.
func (c serverChange) dataMount() (was, is *mount) {
	if was = c.was.mount; !c.was.kept() {
		volumes := dataVolumes(c.old, c.was.container)
		if c.was.sure || len(volumes) != 1 || volumes[0].path == "" {
			return nil, nil
		}
		was = &volumes[0]
	}
	same := func(m mount) bool {
		return m.container == c.is.container && sameStorage(c.old, was.source, c.next, m.source)
	}
	if c.is.kept() {
		if !same(*c.is.mount) {
			return was, nil
		}
		return was, c.is.mount
	}
	if i := slices.IndexFunc(c.next.mounts, same); i >= 0 {
		return was, &c.next.mounts[i]
	}
	return was, nil
}

func (d *change) judgeVersion(c serverChange) (Finding, bool) {
	was, is := c.was, c.is
	upgrades := d.next.Knowledge.upgradesOf(is.product())
	if upgrades == nil || is.folder != &is.image.Main {
		return Finding{}, false
	}
	from, to, name := was.version(), is.version(), is.version().String()
	floats := to == nil && is.match.floating && !is.match.derived && from != nil && !from.atLeast(upgrades.Newest)
	if floats {
		to, name = upgrades.Newest, upgrades.Newest.String()+" or later"
	}
	derived := was.match.derived || is.match.derived
	if from == nil || to == nil || !upgrades.refuses(from, to) || derived && (!upgrades.plausible(from) || !upgrades.plausible(to)) {
		return Finding{}, false
	}
	oldMount, newMount := c.dataMount()
	// A server that is sent to a new folder does not meet the old data.
	if newMount == nil || c.moves() && (was.from != "" || is.from != "") && was.dir != is.dir || changesSubPath(oldMount, newMount) && !c.stays() {
		return Finding{}, false
	}
	fix := fmt.Sprintf("Keep version %s. To go back, restore a dump, or a backup from before the upgrade, on a new volume.", from)
	env := d.next.environment(c.next.Workload, is.container)
	converts, mayConvert := env.sets(upgrades.Converts)
	if from.compare(to) < 0 {
		if converts || matchesAny(upgrades.Automatic, is.container.Image+"\n"+setup(is.container, env)) || d.upgradesData(c.next, newMount.source) {
			return Finding{}, false
		}
		fix = fmt.Sprintf("Keep version %s for now, and take a backup. %s", from, cmp.Or(upgrades.How, "Then upgrade one version at a time, as the product's manual says."))
	}
	finding := dataVersionMismatch.On(c.next.Object,
		fmt.Sprintf("Container %s goes from %s %s to %s, which cannot open the data that is on the %s. The server fails at each start, or starts empty. "+
			"Deleting the volume makes it run, and destroys the data.", is.container.Name, is.product(), from, name, newMount.source), fix).At(is.position)
	if floats || derived || mayConvert || !was.kept() {
		finding = finding.As(Warning)
	}
	return finding, true
}

var (
	upgradeWords = regexp.MustCompile(`(?i)upgrade|migrate`)
	moveWords    = regexp.MustCompile(`(?i)\b(mv|rsync|ln|cp +-\w*[ar]\w*)\s|upgrade|migrat`)
)

// prepares reports whether one of some containers mounts a source, and has such words in its name, image or command.
func prepares(p *pod, s *source, which func(mount) bool, words *regexp.Regexp) bool {
	return slices.ContainsFunc(p.mountsOf(s), func(m mount) bool {
		c := m.container
		return which(m) && words.MatchString(strings.Join(slices.Concat([]string{c.Name, c.Image}, c.Command, c.Args), " "))
	})
}

func isInit(m mount) bool { return m.init }

// upgradesData reports whether an init container, or a job that comes with the change, converts what is on a volume.
func (d *change) upgradesData(next *pod, s *source) bool {
	if prepares(next, s, isInit, upgradeWords) {
		return true
	}
	for _, w := range d.next.set.Workloads() {
		if !isBatch(w) || d.old.set.Defines(w.Object, w.Ref) && !isHook(w.Object) {
			continue
		}
		job := d.next.pod(w)
		for _, own := range job.sources {
			if own.kind == namedClaim && sameStorage(next, s, job, own) && prepares(job, own, func(mount) bool { return true }, upgradeWords) {
				return true
			}
		}
	}
	return false
}

// comparable reports whether a difference between the two folders is more than a difference in what the input shows.
func (c serverChange) comparable() bool {
	was, is := c.was, c.is
	// A cluster's ConfigMaps are not read, so a variable from one may have been there before.
	inherited := len(is.container.EnvFrom) > 0 && !slices.ContainsFunc(is.container.Env, func(v corev1.EnvVar) bool { return v.Name == is.from })
	switch {
	case is.scripted || c.old.Patched("env", "envFrom") || c.next.Patched("env", "envFrom"):
		return false
	case was.dir != is.dir && (was.guessed() || is.guessed()):
		return false
	case was.from != "" && is.from == "":
		return is.sure
	case was.from == "" && is.from != "":
		return was.sure || !inherited
	}
	return true
}

// guessed reports whether the folder depends on a version that the image's tag does not tell.
func (s *server) guessed() bool {
	return s.from == "" && s.version() == nil && (len(s.match.entries) > 1 || strings.Contains(s.folder.Data, "{major}"))
}

func (c serverChange) judgePlace() (Finding, bool) {
	was, is := c.was, c.is
	oldMount, newMount := c.dataMount()
	// An image such as pgautoupgrade moves the data to where its version wants it.
	if !was.kept() || newMount == nil || is.dir == "" || !c.comparable() || prepares(c.next, newMount.source, isInit, moveWords) ||
		is.from == "" && strings.Contains(is.match.repository, "upgrade") {
		return Finding{}, false
	}
	// Where the new folder is sure to be off the volume, data-outside-mount says so.
	if !is.kept() && !is.sure && was.from == "" && is.from == "" && was.dir != is.dir && !is.match.derived {
		return dataMoved.On(c.next.Object,
			fmt.Sprintf("The old image of container %s kept %s in %s, on the %s. The new one uses %s, which is on no persistent volume. "+
				"Unless settings that are not in the input say otherwise, %s starts empty, and what it writes is lost with the pod.",
				is.container.Name, is.contents(), was.dir, oldMount.source, is.dir, is.product()),
			fmt.Sprintf("Mount the volume at %s.", is.mountPoint())).At(is.position).As(Warning), true
	}
	if !c.moves() || changesSubPath(oldMount, newMount) {
		return Finding{}, false
	}
	finding := reportMove(c.next, is.product()+" in container "+is.container.Name, is.contents(), oldMount, was.dir, newMount, is.dir)
	if is.from != "" {
		finding.Fix += " The new folder is set by " + is.from + "."
	}
	if !was.sure || !is.sure {
		finding = finding.As(Warning)
	}
	return finding, true
}

func reportMove(next *pod, subject, contents string, was *mount, oldDir string, is *mount, newDir string) Finding {
	name := func(place string) string {
		if place == "/" {
			return "the top folder"
		}
		return "the folder " + place[1:]
	}
	from, to := name(placeOn(was, oldDir)), name(placeOn(is, newDir))
	return dataMoved.On(next.Object,
		fmt.Sprintf("%s kept %s in %s of the %s. After the change it looks in %s, at %s. It starts empty, and the data stays behind.", subject, contents, from, was.source, to, newDir),
		fmt.Sprintf("Point it at %s of the volume again, or move the files to %s while it is stopped.", from, to)).At(is.position)
}

var dataVariable = regexp.MustCompile(`(?i)^PGDATA$|(^|_)(DATA|DB|DATABASE|STORAGE)_?(DIR|DIRECTORY|FOLDER|PATH|ROOT|HOME|FILE)$`)

// compareDataVariables judges a container of an unknown image by the variables that are named like its data folder.
func (d *change) compareDataVariables(old, next *pod, index int) {
	is := &next.Pod.Containers[index]
	i := slices.IndexFunc(old.Pod.Containers, func(c corev1.Container) bool { return c.Name == is.Name })
	if i < 0 || old.Patched("env") || next.Patched("env") {
		return
	}
	was := &old.Pod.Containers[i]
	for j, v := range is.Env {
		if !dataVariable.MatchString(v.Name) {
			continue
		}
		c := serverChange{old: old, next: next, was: d.old.folderIn(old, was, v.Name), is: d.next.folderIn(next, is, v.Name)}
		if c.moves() && !changesSubPath(c.was.mount, c.is.mount) && !prepares(next, c.is.mount.source, isInit, moveWords) {
			d.next.report(reportMove(next, "By "+v.Name+", container "+is.Name, "its data", c.was.mount, c.was.dir, c.is.mount, c.is.dir).
				At(next.PodAt("containers", strconv.Itoa(index), "env", strconv.Itoa(j))).As(Warning))
			return
		}
	}
}

// folderIn finds the folder that a variable names, if it is an absolute path.
func (c *checker) folderIn(p *pod, container *corev1.Container, variable string) server {
	s := server{container: container, image: &imageFacts{}}
	if dir := c.environment(p.Workload, container).values[variable]; path.IsAbs(dir) {
		s.dir = path.Clean(dir)
		s.findMount(p)
	}
	return s
}
