package volumes_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/crash"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/sidecar"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// crashes hands out the crash points of one kind of volume, each once and in a seeded order.
type crashes struct {
	controller, plugin []crash.Point
	// reached is common to all kinds.
	reached map[crash.Point]bool
	node    lab.Node
}

func shuffled(points []crash.Point) []crash.Point {
	rand.New(rand.NewPCG(5, 7)).Shuffle(len(points), func(i, j int) { points[i], points[j] = points[j], points[i] })
	return points
}

// during runs one phase of a volume's life, in which the controller and the plugin each crash at
// their next point that starts with one of the prefixes.
func (c *crashes) during(t *testing.T, prefixes string, phase func()) {
	t.Helper()
	armed := map[crash.Point]lab.Disarm{}
	take := func(points *[]crash.Point, arm func(crash.Point) (lab.Disarm, error)) {
		i := slices.IndexFunc(*points, func(point crash.Point) bool {
			return slices.ContainsFunc(strings.Fields(prefixes), func(prefix string) bool { return strings.HasPrefix(string(point), prefix) })
		})
		if i >= 0 {
			point := (*points)[i]
			armed[point], *points = suite.Must(arm(point))(t), slices.Delete(*points, i, i+1)
		}
	}
	defer func() {
		for point, disarm := range armed {
			crashed := disarm()
			c.reached[point] = c.reached[point] || crashed
			t.Logf("crashed at %s: %t", point, crashed)
		}
	}()
	take(&c.controller, func(point crash.Point) (lab.Disarm, error) { return cluster.CrashControllerAt(t.Context(), point) })
	take(&c.plugin, func(point crash.Point) (lab.Disarm, error) { return c.node.CrashPluginAt(t.Context(), point) })
	phase()
}

// pooledLife takes a volume from its creation to its deletion.
func (c *crashes) pooledLife(t *testing.T, source lab.Source) {
	ctx, tenant := t.Context(), suite.NewTenant(t, "crash")
	l := new(lab.Ledger)
	one := ledgers{l}
	c.during(t, "create/", func() { l.Volume = suite.Must(tenant.Dynamic(ctx, "data", source))(t) })
	c.during(t, "attach/ stage/ publish/recorded publish/mounted", func() {
		one.writeOn(t, c.node)
		one.audit(t)
	})
	if harness.Soak() {
		c.during(t, "expand/ grow/device", func() {
			resize(t, tenant, l.Volume, "400Mi")
			awaitCapacity(t, tenant, l.Volume, l.Writer().Pod, "400Mi")
		})
	}
	c.during(t, "unpublish/ unstage/ detach/", func() {
		remove(t, l.Writer().Pod)
		one.awaitLeft(t, c.node)
	})
	if holders := suite.Must(wantOnPool(t, l.Volume).Head())(t).Holders; len(holders) > 0 {
		t.Errorf("the pool still has the holders %v", holders)
	}
	suite.Check(t, noDevice(l.Volume))
	one.writeOn(t, cluster.N1)
	one.audit(t)
	remove(t, l.Writer().Pod)
	c.during(t, "delete/", func() {
		deleteClaim(t, tenant, l.Claim)
		awaitDestroyed(t, l.Volume)
	})
}

// walk needs files that no mapping would open.
func (c *crashes) walk(t *testing.T) {
	tenant := suite.NewTenant(t, "crash-walk")
	v := ofSeveralOwners(t, tenant, "block")
	c.during(t, "publish/walking", func() {
		pod := start(t, tenant, lab.App{Name: "app", Node: c.node, Claim: v.Claim, FSGroup: 2000})
		want(t, "the count of old lines", sh(t, pod, useFiles), "1")
	})
}

// growUnmounted is for ext4, which grows at its next stage.
func (c *crashes) growUnmounted(t *testing.T) {
	tenant := suite.NewTenant(t, "crash-grow")
	v := withNote(t, tenant, "data", ofKind("block"))
	resize(t, tenant, v, "96Mi")
	awaitGrownOnPool(t, v, "96Mi")
	c.during(t, "grow/resized", func() {
		pod := start(t, tenant, lab.App{Name: "app", Node: c.node, Claim: v.Claim, FSGroup: 2000})
		want(t, "the note", sh(t, pod, fill(60)+"; cat note"), "data")
	})
}

func (c *crashes) scratchLife(t *testing.T) {
	tenant, app := suite.NewTenant(t, "crash-scratch"), scratchApp("app", c.node)
	pod := app.Pod()
	c.during(t, "scratch/made stage/ publish/recorded publish/mounted", func() { pod = suite.Ready(t, tenant, pod)[0] })
	wantLimitedFromTheStart(t, pod, 0)
	sh(t, pod, fill(1))
	v := suite.Must(tenant.AwaitBound(t.Context(), app.EphemeralClaim()))(t)
	c.during(t, "scratch/removing unpublish/ unstage/", func() {
		remove(t, pod)
		awaitDestroyed(t, v)
	})
}

// Without BELAY_SOAK, a block volume lives once. With it, each kind lives until it has met every point.
func TestCrashAtNamedSteps(t *testing.T) {
	suite.BeginAlone(t)
	reached := map[crash.Point]bool{}
	all := func() *crashes {
		return &crashes{
			controller: shuffled(slices.Concat(pool.CrashPoints(), sidecar.CrashPoints())), plugin: shuffled(node.CrashPoints()),
			reached: reached, node: cluster.N2,
		}
	}
	// Only XFS grows while it is mounted.
	xfs := ofKind("block", "fsType", "xfs")
	lives := func(name string, live func(*testing.T, *crashes)) {
		c := all()
		for i, left := 1, -1; left != len(c.controller)+len(c.plugin); i++ {
			left = len(c.controller) + len(c.plugin)
			suite.Step(t, fmt.Sprint(name, i), func(t *testing.T) { live(t, c) })
		}
	}
	if harness.Soak() {
		lives("Block", func(t *testing.T, c *crashes) { c.pooledLife(t, xfs) })
		lives("Dir", func(t *testing.T, c *crashes) { c.pooledLife(t, ofKind("dir")) })
		lives("Scratch", func(t *testing.T, c *crashes) { c.scratchLife(t) })
		suite.Step(t, "Walk", all().walk)
		suite.Step(t, "GrowUnmounted", all().growUnmounted)
	} else {
		all().pooledLife(t, ofKind("block"))
	}

	for _, point := range slices.Concat(all().controller, all().plugin) {
		if crashed, tried := reached[point]; !crashed && (tried || harness.Soak()) {
			t.Errorf("nothing crashed at %s", point)
		}
	}
}
