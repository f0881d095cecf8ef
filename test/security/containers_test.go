package security_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func mountsOf(t *testing.T, process lab.Process) []*mountinfo.Info {
	t.Helper()
	return suite.Must(mountinfo.GetMountsFromReader(strings.NewReader(suite.Must(process.Read("mountinfo"))(t)), nil))(t)
}

func hasOption(mount *mountinfo.Info, option string) bool {
	return slices.Contains(strings.Split(mount.Options, ","), option)
}

func TestADaemonHasOnlyItsOwn(t *testing.T) {
	ctx := suite.Begin(t)
	tenant := suite.NewTenant(t, "daemon")
	source := suite.Must(tenant.NewS3(ctx))(t).Source()
	unnamed := rand.Text()
	source.Secret["unnamed"] = unnamed
	v := suite.Must(tenant.Dynamic(ctx, "data", source))(t)
	suite.Ready(t, tenant, lab.App{Name: "app", Node: cluster.N1, Claim: v.Claim}.Pod())
	pod := suite.Must(cluster.N1.MountPod(ctx, v))(t)
	container := suite.Must(cluster.Container(ctx, pod, lab.DaemonContainer))(t)
	daemons := suite.Must(container.Named("rclone"))(t)
	if len(daemons) != 1 {
		t.Fatalf("the container has %d daemons", len(daemons))
	}
	daemon := daemons[0]
	inside := func(t *testing.T, script string) string {
		t.Helper()
		return suite.Must(cluster.Kubectl(ctx, "exec", "-n", pod.Namespace, pod.Name, "-c", lab.DaemonContainer, "--", "sh", "-c", script))(t)
	}

	t.Run("rights", func(t *testing.T) {
		// The launcher has no filter of Belay's, so its own shows the runtime's.
		for _, process := range []lab.Process{container.Init, daemon, suite.Must(cluster.Container(ctx, pod, lab.RelayContainer))(t).Init} {
			status := suite.Must(process.Status())(t)
			for field, want := range map[string]string{
				"Uid": "65532 65532 65532 65532", "CapPrm": "0000000000000000", "CapBnd": "0000000000000000", "NoNewPrivs": "1", "Seccomp": "2",
			} {
				if status[field] != want {
					t.Errorf("%s has %s %s, want %s", status["Name"], field, status[field], want)
				}
			}
		}
	})
	t.Run("device", func(t *testing.T) {
		if got := inside(t, "stat -c %t:%T /dev/fuse"); got != "1:3\n" {
			t.Errorf("/dev/fuse is the device %s, want the null device", got)
		}
		// The relay has the real one, which shows that this would find it.
		relay := suite.Must(cluster.Container(ctx, pod, lab.RelayContainer))(t)
		if !holdsDevice(t, relay) || holdsDevice(t, container) {
			t.Errorf("the FUSE device is open in the relay's container: %t, and in the daemon's: %t", holdsDevice(t, relay), holdsDevice(t, container))
		}
	})
	t.Run("processes", func(t *testing.T) {
		// The brackets keep the script from finding itself.
		if seen := inside(t, `ps -o args | grep -E 'kubele[t]|serve ([r]elay|nod[e]|launche[r])'`); strings.Count(seen, "\n") != 1 || !strings.Contains(seen, "launcher") {
			t.Errorf("the daemon sees:\n%s", seen)
		}
	})
	t.Run("folders", func(t *testing.T) {
		// These are the runtime's, and the same in any container.
		usual := []string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/dev", "/proc", "/sys"}
		got := map[string]bool{}
		for _, mount := range mountsOf(t, daemon) {
			if point := mount.Mountpoint; point != "/" && !slices.ContainsFunc(usual, func(dir string) bool { return strings.HasPrefix(point+"/", dir+"/") }) {
				got[point] = true
				own := strings.Contains(mount.Root, string(v.Folder())+"/") && mount.Root[strings.LastIndex(mount.Root, "/"):] != "/holder"
				if binary := strings.HasSuffix(mount.Root, lab.StateDir.Binary()) && hasOption(mount, "ro"); !own && !binary {
					t.Errorf("the daemon has %s at %s, with %s", mount.Root, point, mount.Options)
				}
			}
		}
		if !got["/cache"] || !got[inpod.LauncherPath] || !got[inpod.BinaryPath] {
			t.Errorf("the daemon has only %v", got)
		}
	})
	t.Run("secret", func(t *testing.T) {
		has := suite.Must(daemon.Read("environ"))(t) + inside(t, "find /dev/shm -type f -size -64k -exec cat {} +")
		if !strings.Contains(has, source.Secret["secretAccessKey"]) || strings.Contains(has, unnamed) {
			t.Error("the daemon lacks a key that its profile names, or has another")
		}
	})
}

// holdsDevice says whether a container has a descriptor of the kernel's FUSE device, 10:229.
func holdsDevice(t *testing.T, container lab.Container) bool {
	t.Helper()
	command := []string{"sh", "-c", `for pid; do stat -L -c %t:%T /proc/$pid/fd/* 2>/dev/null; done; true`, "-"}
	for _, process := range suite.Must(container.Processes())(t) {
		command = append(command, suite.Must(process.Status())(t)["Pid"])
	}
	return slices.Contains(strings.Fields(suite.Must(cluster.N1.Run(t.Context(), command...))(t)), "a:e5")
}

func TestAPodGetsItsOwnVolumeAndNoRightWithIt(t *testing.T) {
	ctx := suite.Begin(t)
	tenant, small := suite.NewTenant(t, "kinds"), lab.Source{Size: "16Mi", Mode: corev1.ReadWriteOnce}
	pods := []*corev1.Pod{lab.App{Name: "scratch", Node: cluster.N1, Ephemeral: new(small.ClaimSpec(lab.ScratchClass))}.Pod()}
	for name, class := range map[string]string{"fuse": lab.DummyClass, "dir": lab.DirClass, "other-dir": lab.DirClass, "block": lab.BlockClass} {
		suite.Must(tenant.Provision(ctx, name, class, small))(t)
		pods = append(pods, lab.App{Name: name, Node: cluster.N1, Claim: name, FSGroup: 2000}.Pod())
	}
	pods = suite.Ready(t, tenant, pods...)
	for _, pod := range pods {
		mounts := mountsOf(t, suite.Must(cluster.Container(ctx, pod, "app"))(t).Init)
		at := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == lab.MountPath })
		if at < 0 {
			t.Fatalf("%s has no volume", pod.Name)
		}
		if !hasOption(mounts[at], "nosuid") || !hasOption(mounts[at], "nodev") {
			t.Errorf("%s has its volume with %s", pod.Name, mounts[at].Options)
		}
		if pod.Name != "fuse" {
			suite.Must(cluster.Exec(ctx, pod, "touch", filepath.Join(lab.MountPath, pod.Name)))(t)
		}
	}
	for _, pod := range pods {
		want := pod.Name
		if want == "fuse" {
			want = "dummy-file.txt"
		}
		seen := slices.DeleteFunc(strings.Fields(suite.Must(cluster.Exec(ctx, pod, "ls", "-A", lab.MountPath))(t)), func(name string) bool { return name == "lost+found" })
		if !slices.Equal(seen, []string{want}) {
			t.Errorf("%s sees %q", pod.Name, seen)
		}
	}

	// On a node, a tenant's set-user-ID file must be out of the reach of ordinary users.
	for _, dir := range []string{cluster.Shared(lab.PoolDir + "/volumes"), cluster.N1.Disk(lab.StateDir.Volumes())} {
		if mode := suite.Must(os.Stat(dir))(t).Mode().Perm(); mode != 0o700 {
			t.Errorf("%s has the mode %v", dir, mode)
		}
	}
}
