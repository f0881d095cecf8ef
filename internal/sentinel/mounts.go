package sentinel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// keptType is that of a FUSE volume that Belay keeps.
	keptType = "fuse.belay"
	// defaultGiveUp is how long such a volume may pause if its profile does not say.
	defaultGiveUp = time.Minute
)

// site is a place where a pod has, or should have, one of its volumes.
type site struct {
	pod    *podRecord
	volume *podVolume
	// container is empty for the path on the node.
	container string
	target    target
	// mount is nil if the place has the node's own disk instead.
	mount *mountinfo.Info
}

func (at site) subject() subject {
	if at.mount == nil {
		return subject{folder: at.target.Root + at.target.Path}
	}
	return subject{device: device(at.mount)}
}

func (s *Sentinel) badMounts(ctx context.Context, now scene) ([]finding, error) {
	sites, targets := s.sites(ctx, now), map[subject]target{}
	for _, at := range sites {
		if _, chosen := targets[at.subject()]; !chosen || at.container == "" {
			targets[at.subject()] = at.target
		}
	}
	s.metrics.mounts.Set(float64(len(sites)))
	results, err := s.prober.probe(ctx, targets)
	stalls := s.disks.stalled(targets, time.Now())
	s.wrappers.note(now.pods, sites, time.Now())
	var found []finding
	for _, at := range sites {
		r, hungAfter := results[at.subject()], s.HungAfter+s.wrappers.longestPause(at)
		r.stalled = stalls[at.subject()]
		if r.waited >= hungAfter && at.mount != nil && at.mount.FSType == keptType {
			pause, failure := s.longestPause(ctx, at.volume.profile)
			if hungAfter += pause; failure != nil {
				r.waited, err = 0, errors.Join(err, failure)
			}
		}
		found = append(found, at.judge(r, hungAfter)...)
	}
	return found, err
}

// sites leaves out pods that are ending, whose mounts may go at any moment.
func (s *Sentinel) sites(ctx context.Context, now scene) (sites []site) {
	paths := s.volumeMounts(now)
	for uid, pod := range now.pods {
		record := s.pods[uid]
		if record == nil || pod.DeletionTimestamp != nil || ended(pod) {
			continue
		}
		onNode := map[string]*mountinfo.Info{}
		for name, v := range record.volumes {
			key := volumeMount{pod: uid, name: v.folder}
			if path, mounted := paths[key]; mounted {
				m := now.mounts[path]
				v.wasMounted, onNode[name] = true, m
				sites = append(sites, site{pod: record, volume: v, mount: m, target: target{Root: "/", Path: path, Mount: m.ID}})
			} else if now.runs(pod) && (v.wasMounted || !v.mayBeBare) {
				if path, exists := bareFolder(s.KubeletDir, key); exists {
					sites = append(sites, site{pod: record, volume: v, target: target{Root: "/", Path: path}})
				}
			}
		}
		if box := now.sandboxes[uid]; box != nil {
			for _, container := range pod.Spec.Containers {
				sites = append(sites, s.containerSites(ctx, record, container, box.containers[container.Name], onNode)...)
			}
		}
	}
	return sites
}

// containerSites returns the places where a container has something else than the node has. It keeps
// the old mount when a driver mounts again, and it alone has a mount of a host-path volume.
func (s *Sentinel) containerSites(ctx context.Context, record *podRecord, container corev1.Container, id string, onNode map[string]*mountinfo.Info) (sites []site) {
	if id == "" {
		return nil
	}
	var table mountTable
	var process string
	for _, spec := range container.VolumeMounts {
		v := record.volumes[spec.Name]
		if v == nil {
			continue
		}
		if process == "" {
			process = "/proc/" + strconv.Itoa(s.runtime.pid(ctx, id))
			table = readContainerMounts(process, record.ref.UID)
		}
		where := path.Join("/", spec.MountPath)
		// Most images have /var/run as a link to /run.
		m := cmp.Or(table[where], table[strings.Replace(where, "/var/run/", "/run/", 1)])
		outside := onNode[spec.Name]
		if m == nil || (outside != nil && device(outside) == device(m)) {
			continue
		}
		at := site{pod: record, volume: v, container: container.Name, mount: m, target: target{Root: process + "/root", Path: m.Mountpoint, Mount: m.ID}}
		if strings.Contains(m.Root, "/"+string(record.ref.UID)+"/volumes/") {
			if outside == nil {
				continue
			}
			at.mount, at.target.Mount = nil, 0
		} else if spec.ReadOnly {
			// What this container may not do says nothing about the volume.
			at.volume = new(*v)
			at.volume.readOnly = true
		}
		sites = append(sites, at)
	}
	return sites
}

// judge returns what is wrong at a site.
func (at site) judge(r result, hungAfter time.Duration) (found []finding) {
	place := "on the node"
	if at.container != "" {
		place = "in the container " + at.container
	}
	add := func(kind problemKind, curable bool, format string, args ...any) {
		found = append(found, finding{
			kind: kind, pod: at.pod.ref, volume: at.volume.name, curable: curable,
			message: fmt.Sprintf("The volume %s (%s) %s ", at.volume.name, at.volume.folder, place) + fmt.Sprintf(format, args...),
		})
	}
	if at.mount == nil {
		if r.answered && r.Errno == 0 && r.Empty {
			add(missing, true, "is not mounted, so writes would go to the node's own disk. Replace the pod.")
		} else {
			add(missing, false, "is not mounted, and its folder on the node's own disk may hold the only copy of the pod's writes. Copy them out of %s before you replace the pod.", at.target.Path)
		}
		return found
	}
	if at.turnedReadOnly() || r.ShutDown && !at.volume.readOnly {
		add(readOnly, true, "has become read-only, as a file system does after an error. Read the node's kernel log, and replace the pod.")
	}
	switch {
	case r.answered && (r.Errno == unix.ENOTCONN || r.Errno == unix.ECONNABORTED || r.Errno == unix.ESTALE):
		add(severed, true, "is cut off from its server for good (%v). Writes that it had not stored are lost. Replace the pod.", r.Errno)
	case r.answered && (r.Errno == unix.EIO || r.Errno == unix.EHOSTDOWN || r.Errno == unix.ETIMEDOUT || r.Errno == unix.ESHUTDOWN):
		add(failing, false, "fails its calls (%v), and may recover. Read the logs of its driver and the node's kernel.", r.Errno)
	case r.stalled >= hungAfter:
		add(hung, false, "is on a disk that has completed no request for %v, and whatever writes to it waits. Read the node's kernel log.", r.stalled.Round(time.Second))
	case r.answered:
	case r.waited >= hungAfter:
		add(hung, true, "has not answered for %v, and whatever uses it waits. Look at its server or daemon.", r.waited.Round(time.Second))
	default:
		found = append(found, finding{kind: unanswered, pod: at.pod.ref, volume: at.volume.name})
	}
	return found
}

// turnedReadOnly also knows a file system that turned before the sentinel started: the kernel leaves its mounts marked rw.
func (at site) turnedReadOnly() bool {
	if at.volume.readOnly {
		return false
	}
	mountReadOnly, storeReadOnly := hasOption(at.mount.Options, "ro"), hasOption(at.mount.VFSOptions, "ro", "emergency_ro", "shutdown")
	if !mountReadOnly && !storeReadOnly {
		at.volume.wasWritable = true
		return false
	}
	// Only a disk's file system turns by itself. A FUSE daemon may be read-only under any mount.
	return at.volume.wasWritable || (!mountReadOnly && slices.Contains([]string{"btrfs", "ext2", "ext3", "ext4", "f2fs", "xfs"}, at.mount.FSType))
}

// longestPause is how long a kept mount makes its callers wait for a new daemon. That is no hang.
func (s *Sentinel) longestPause(ctx context.Context, profile string) (time.Duration, error) {
	if profile == "" {
		return defaultGiveUp, nil
	}
	var read struct {
		Spec struct {
			GiveUp metav1.Duration `json:"giveUp"`
		} `json:"spec"`
	}
	body, err := s.client.Discovery().RESTClient().Get().AbsPath("/apis/belay.dev/v1alpha1").Resource("fuseprofiles").Name(profile).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &read)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return 0, fmt.Errorf("read the FuseProfile %s: %w", profile, err)
	}
	return cmp.Or(read.Spec.GiveUp.Duration, defaultGiveUp), nil
}
