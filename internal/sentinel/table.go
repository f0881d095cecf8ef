package sentinel

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay-storage/belay/internal/linux/mount"
)

const csiPlugin = "kubernetes.io~csi"

// mountTable has the mount that is visible at each path.
type mountTable map[string]*mountinfo.Info

func newMountTable(all []*mountinfo.Info) mountTable {
	table := mountTable{}
	for path, stack := range mount.Stacks(all) {
		table[path] = stack[0]
	}
	return table
}

func readNodeMounts() (mountTable, error) {
	all, err := mount.Infos(nil)
	return newMountTable(all), err
}

// readContainerMounts returns nil unless the process is one of the pod's. Kubelet gives each
// container files from its pod's folder, which a process that merely has the same number lacks.
func readContainerMounts(process string, pod types.UID) mountTable {
	text, err := os.ReadFile(filepath.Join(process, "mountinfo"))
	if err != nil || !bytes.Contains(text, []byte("/"+pod+"/containers/")) {
		return nil
	}
	all, err := mountinfo.GetMountsFromReader(bytes.NewReader(text), nil)
	if err != nil {
		return nil
	}
	return newMountTable(all)
}

func device(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

func hasOption(options string, wanted ...string) bool {
	return slices.ContainsFunc(strings.Split(options, ","), func(option string) bool { return slices.Contains(wanted, option) })
}

// volumeMount is a mount at pods/POD/volumes/PLUGIN/NAME, or for CSI at mount below that.
type volumeMount struct {
	pod types.UID
	// name is the PersistentVolume's, or the pod's own for a volume that is written in it.
	name string
}

func parseVolumePath(kubeletDir, path string) (volumeMount, bool) {
	rest, below := strings.CutPrefix(path, kubeletDir+"/pods/")
	parts := strings.Split(rest, "/")
	if !below || len(parts) < 4 || parts[1] != "volumes" || !mountsItsVolumes(parts[2]) {
		return volumeMount{}, false
	}
	m := volumeMount{pod: types.UID(parts[0]), name: parts[3]}
	return m, path == volumePath(kubeletDir, parts[2], m)
}

func volumePath(kubeletDir, plugin string, m volumeMount) string {
	path := filepath.Join(kubeletDir, "pods", string(m.pod), "volumes", plugin, m.name)
	if plugin == csiPlugin {
		return filepath.Join(path, "mount")
	}
	return path
}

// mountsItsVolumes is false for the plugins whose folders kubelet fills itself.
func mountsItsVolumes(plugin string) bool {
	return !slices.Contains([]string{"configmap", "downward-api", "empty-dir", "git-repo", "projected", "secret"}, strings.TrimPrefix(plugin, "kubernetes.io~"))
}

// bareFolder returns the path at which a volume should be mounted. It goes by the entries of the
// folders above, and so touches no mount that has just appeared. Some drivers put a link there instead.
func bareFolder(kubeletDir string, m volumeMount) (string, bool) {
	plugins, _ := os.ReadDir(filepath.Join(kubeletDir, "pods", string(m.pod), "volumes")) // The pod may be gone.
	for _, plugin := range plugins {
		if !mountsItsVolumes(plugin.Name()) {
			continue
		}
		path := volumePath(kubeletDir, plugin.Name(), m)
		beside, _ := os.ReadDir(filepath.Dir(path))
		if slices.ContainsFunc(beside, func(e os.DirEntry) bool { return e.Name() == filepath.Base(path) && e.IsDir() }) {
			return path, true
		}
	}
	return "", false
}
