package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/lab"
)

func TestPluginReconstructs(t *testing.T) {
	ctx := begin(t)
	node := cluster.N2
	seize(t, node)
	tenant := newTenant(t, "reconstruct")
	busy := newRclone(t, tenant, node)
	busy.addWriter(t, tenant, "top", "")
	deleted, forced := must(tenant.Static(ctx, "deleted", lab.Dummy()))(t), must(tenant.Static(ctx, "forced", lab.Dummy()))(t)
	pods := ready(t, tenant,
		lab.App{Name: "deleted", Node: node, Claim: deleted.Claim}.Pod(), lab.App{Name: "forced", Node: node, Claim: forced.Claim}.Pod())
	check(t, busy.awaitProgress(ctx))

	step(t, "PodsDeletedMeanwhile", func(t *testing.T) {
		check(t, node.WithoutPlugin(ctx, func() error {
			if err := errors.Join(cluster.Delete(ctx, pods[0]), cluster.ForceDelete(ctx, pods[1]), busy.awaitProgress(ctx)); err != nil {
				return err
			}
			for _, v := range []*lab.Volume{deleted, forced} {
				if mounts, err := v.Mounts(node); len(mounts) != 2 {
					return errors.Join(err, fmt.Errorf("with no plugin, %s should still be staged and published, and has the mounts %q", v.Claim, mounts))
				}
			}
			return nil
		}))
		check(t, cluster.AwaitGone(ctx, pods[0]))
		check(t, errors.Join(deleted.AwaitDetached(ctx), forced.AwaitDetached(ctx), busy.awaitProgress(ctx)))
	})

	// The cache of a volume that nothing but the journal could have vouched for.
	orphan := lab.StateDir.Folder(volume.ID(tenant.Namespace).Key())
	onlyCopy := filepath.Join(node.Disk(orphan.Cache()), "only-copy")
	t.Cleanup(func() { check(t, os.RemoveAll(node.Disk(string(orphan)))) })
	journal := node.Disk(lab.StateDir.Journal())
	for _, damage := range []struct {
		name string
		do   func() error
	}{
		{"JournalCorrupt", func() error { return os.WriteFile(journal, bytes.Repeat([]byte("rubbish "), 8<<10), 0o600) }},
		{"JournalLost", func() error { return os.Remove(journal) }},
	} {
		step(t, damage.name, func(t *testing.T) {
			mounts, events := must(busy.Mounts(node))(t), must(node.CountEvents(ctx, "JournalLost"))(t)
			check(t, node.CrashPlugin(ctx, func() error {
				return errors.Join(damage.do(), os.MkdirAll(filepath.Dir(onlyCopy), 0o755), os.WriteFile(onlyCopy, []byte("data"), 0o644))
			}))
			check(t, lab.Await(ctx, "the Event JournalLost", func() error {
				if now, err := node.CountEvents(ctx, "JournalLost"); now <= events {
					return errors.Join(err, errors.New("there is no new one"))
				}
				return nil
			}))
			check(t, busy.awaitProgress(ctx))
			if now := must(busy.Mounts(node))(t); !slices.Equal(now, mounts) {
				t.Errorf("the mounts were %q, and are %q", mounts, now)
			}
		})
	}

	step(t, "VolumeStillServesNewPodsAndEndsCleanly", func(t *testing.T) {
		check(t, busy.addWriter(t, tenant, "late", "").AwaitProgress(ctx))
		// The plugin must have got back all that a new daemon needs, the secret too.
		old := must(busy.mountPod(ctx))(t)
		check(t, cluster.Delete(ctx, old))
		must(busy.mountPod(ctx, old))(t)
		check(t, busy.awaitProgress(ctx))
		check(t, busy.finish(ctx))
		check(t, errors.Join(deleted.AwaitNoTrace(ctx), forced.AwaitNoTrace(ctx), busy.AwaitNoTrace(ctx)))
		// By now the plugin has removed a younger folder.
		must(os.Stat(onlyCopy))(t)
	})
}
