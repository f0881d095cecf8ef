package operate_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// earlier is the commit of a release. Its files and its image are kept in the clone.
type earlier string

const (
	// firstRelease has neither pools nor the guard.
	firstRelease earlier = "f73ac0d"
	lastRelease  earlier = harness.LastRelease
)

func (e earlier) dir() string     { return "bin/releases/" + string(e) }
func (e earlier) chart() string   { return e.dir() + "/" + thisChart }
func (e earlier) archive() string { return e.dir() + "/bin/images/belay.tar" }
func (e earlier) image() string   { return "belay:" + string(e) }

func (e earlier) built() bool {
	_, err := os.Stat(filepath.Join("../..", e.archive()))
	return err == nil
}

// buildFor does nothing unless that test will run. It comes before the lab, whose network reaches no packages.
func (e earlier) buildFor(test string) {
	flag.Parse()
	top, _, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	if wanted, _ := regexp.MatchString(top, test); !wanted || e.built() || lab.Missing() != "" {
		return
	}
	build := exec.Command("bash", "-euo", "pipefail", "-c",
		`mkdir -p "$2"; git archive "$1" | tar -x -C "$2"; make -C "$2" image IMAGE="$3"`, "-", string(e), e.dir(), e.image())
	build.Dir = "../.."
	// The folder is inside the clone, whose commit it is not.
	build.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false")
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Printf("build the release %s: %v\n%s", e, err, out)
	}
}

// install puts it in place of the lab's release.
func (e earlier) install(t *testing.T, flags ...string) release {
	t.Helper()
	if !e.built() {
		harness.Skip(t, "needs a build of the commit "+string(e)+", which a shallow clone lacks")
	}
	if out, err := cluster.Command(t.Context(), "hack/lab.sh", "import", e.archive()).CombinedOutput(); err != nil {
		t.Fatalf("import the image of %s: %v\n%s", e, err, out)
	}
	r := borrowRelease(t)
	r.uninstall(t)
	// Helm leaves a CRD as it finds it, and the cluster is to have that release's.
	applyCRDs := func(chart string) {
		suite.Must(cluster.Kubectl(context.Background(), "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", chart+"/crds"))(t)
	}
	applyCRDs(e.chart())
	t.Cleanup(func() { applyCRDs(thisChart) })
	r.change(t, append([]string{"install", lab.Release, e.chart(), "--set-string", "image.tag=" + string(e), "--set", "rollRelays=true"}, flags...)...)
	return r
}

// Volumes of each kind are made and opened under the last release, and stay open to the end.
func TestUpgradeFromTheLastReleaseAndBack(t *testing.T) {
	ctx := suite.BeginAlone(t)
	r := lastRelease.install(t, set([]string{"pools[0].name=" + lab.Pool, "pools[0].path=" + lab.PoolDir})...)
	c, old := fullCrew(t, "last-release"), r.revision(t)
	t.Cleanup(func() { r.reset(t) })
	wantRelays(t, lastRelease.image(), c.mountPods(t))

	c.step(t, "Upgrade", func(t *testing.T) {
		pods := c.mountPods(t)
		r.upgrade(t, "image.tag=lab")
		r.wantRunning(t, lab.Image, "guard", "holder", "sentinel")
		wantRelays(t, lab.Image, c.mountPods(t, pods...))
		suite.Check(t, awaitWebhook(ctx))
	})
	c.step(t, "DaemonsKilled", c.killDaemons)
	c.step(t, "Rollback", func(t *testing.T) {
		pods := c.mountPods(t)
		r.rollBack(t, old)
		r.wantRunning(t, lastRelease.image(), "guard", "sentinel")
		wantRelays(t, lastRelease.image(), c.mountPods(t, pods...))
	})
	suite.Step(t, "NothingIsLost", c.finish)
}

// The descriptors that were opened on the first release's mounts stay open to the end.
func TestUpgradeFromTheFirstRelease(t *testing.T) {
	ctx := suite.BeginAlone(t)
	r := firstRelease.install(t)
	c := &crew{tenant: suite.NewTenant(t, "first-release")}
	t.Cleanup(func() { r.reset(t) })
	c.addRclone(t)
	c.addSSHFS(t)
	c.goesOn(t)
	wantRelays(t, firstRelease.image(), c.mountPods(t))

	c.step(t, "UpgradeWithoutNewRelays", func(t *testing.T) {
		r.upgrade(t, "image.tag=lab", "rollRelays=false")
		r.wantRunning(t, lab.Image, "guard", "holder", "sentinel")
		wantRelays(t, firstRelease.image(), c.mountPods(t))
	})
	c.step(t, "OldRelaysGetNewLaunchers", c.killDaemons)
	c.step(t, "UpgradeWithNewRelays", func(t *testing.T) {
		pods := c.mountPods(t)
		r.change(t, "upgrade", lab.Release, thisChart, "--reset-then-reuse-values", "--values", r.labValues, "--set", "rollRelays=true")
		r.wantRunning(t, lab.Image, "guard", "holder", "sentinel")
		wantRelays(t, lab.Image, c.mountPods(t, pods...))
		suite.Check(t, awaitWebhook(ctx))
	})
	c.addPooled(t)
	c.goesOn(t)
	suite.Step(t, "NothingIsLost", c.finish)
}
