package node

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/belay-storage/belay/internal/kind/fuse"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func sample(id volume.ID) record {
	spec := Spec{ID: id, Name: "pv", Recovery: volume.Survive, Secret: "shop/keys", Staging: "/k/staging", Restrictions: mount.Restrictions{NoExec: true}}
	target := Target{Pod: Pod{Namespace: "shop", Name: "web", UID: "1"}, Restrictions: mount.Restrictions{ReadOnly: true}, Exclusive: true}
	return record{Spec: spec, Phase: staged, Boot: "boot"}.with("/k/target", target)
}

func sealed(version byte, body string) []byte {
	stored := append([]byte{version}, body...)
	return binary.BigEndian.AppendUint32(stored, crc32.ChecksumIEEE(stored))
}

func TestRecordOfVersion1IsRead(t *testing.T) {
	got, err := decode(volume.ID("v").Key(), sealed(1, `{"id":"v","name":"pv","recovery":"survive","secret":"shop/keys","staging":"/k/staging",`+
		`"restrictions":{"noExec":true},"phase":"staged","boot":"boot","targets":{"/k/target":`+
		`{"pod":{"namespace":"shop","name":"web","uid":"1"},"restrictions":{"readOnly":true},"exclusive":true}}}`))
	if check(t, err); !reflect.DeepEqual(got, sample("v")) {
		t.Fatalf("got %+v", got)
	}
}

func TestRecordOfVersion2IsReadWhole(t *testing.T) {
	body, err := os.ReadFile("testdata/record-v2.json")
	check(t, err)
	stored := sealed(2, string(bytes.TrimSpace(body)))
	// Another cluster may have another name for the pool.
	r, err := decode(keyOf("pool:renamed:0123456789abcdef:pvc-1"), stored)
	check(t, err)
	again, err := encode(r)
	if check(t, err); !bytes.Equal(again, stored) {
		t.Fatalf("the record came back as %q", again)
	}
}

func TestEachKindsRecordHasThePresentVersion(t *testing.T) {
	for _, id := range []volume.ID{"v", "pool:main:0123456789abcdef:v", volume.ScratchID("v")} {
		stored, err := encode(sample(id))
		if check(t, err); stored[0] != recordVersion {
			t.Errorf("the record of %s has the version %d", id, stored[0])
		}
	}
}

func TestRecordOfALaterReleaseIsKeptAndNotUsed(t *testing.T) {
	path, later := filepath.Join(t.TempDir(), "journal"), sealed(recordVersion+1, "anything")
	db, err := writeJournal(path, map[volume.Key][]byte{"key": later})
	check(t, err)
	check(t, db.Close())
	for range 2 {
		j, found, err := openJournal(path)
		check(t, err)
		check(t, j.db.Close())
		if found.damage != nil || len(found.records) != 0 || !bytes.Equal(found.stored["key"], later) {
			t.Fatalf("found %+v", found)
		}
	}
}

func TestDamagedJournalYieldsOnlyRecordsThatWereWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j, _, err := openJournal(path)
	check(t, err)
	for i := range 30 {
		id := volume.ID(fmt.Sprint(i))
		check(t, j.put(id.Key(), sample(id)))
	}
	check(t, j.db.Close())
	whole, err := os.ReadFile(path)
	check(t, err)
	random, noticed := rand.New(rand.NewPCG(1, 1)), 0
	for round := range 60 {
		damaged := bytes.Clone(whole)
		for range 1 + random.IntN(60) {
			damaged[random.IntN(len(damaged))] ^= 1 << random.IntN(8)
		}
		if round%5 == 0 {
			damaged = damaged[:random.IntN(len(damaged))]
		}
		check(t, os.WriteFile(path, damaged, 0o600))
		j, found, err := openJournal(path)
		check(t, err)
		check(t, errors.Join(j.put(volume.ID("new").Key(), sample("new")), j.db.Close()))
		for _, r := range found.records {
			if !reflect.DeepEqual(r, sample(r.ID)) {
				t.Fatalf("round %d: read %+v", round, r)
			}
		}
		if kept, _ := os.ReadFile(path + ".damaged"); found.damage != nil {
			if noticed++; !bytes.Equal(kept, damaged) {
				t.Fatalf("round %d: the damaged file is not kept", round)
			}
		}
	}
	if noticed == 0 {
		t.Fatal("no damage was noticed")
	}
}

func FuzzDecodeRecord(f *testing.F) {
	stored, err := encode(sample("v"))
	check(f, err)
	f.Add(stored[1 : len(stored)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		key := volume.ID("v").Key()
		for _, stored := range [][]byte{body, sealed(recordVersion, string(body))} {
			if r, err := decode(key, stored); err == nil && r.ID != "v" {
				t.Fatalf("the record of v is %+v", r)
			}
		}
	})
}

func TestRemountIsOnlyForAVolumeThatThisBootHadInUse(t *testing.T) {
	key := volume.ID("v").Key()
	mounts := mount.Table{{Path: "/k/staging", Source: key.Source(), Device: 7}}
	edit := func(change func(*record)) record { r := sample("v"); change(&r); return r }
	for name, c := range map[string]struct {
		record record
		scene  scene
		want   bool
	}{
		"severed":             {sample("v"), scene{table: mounts}, true},
		"half remounted":      {sample("v").in(remounting), scene{}, true},
		"alive":               {sample("v"), scene{table: mounts, status: fuse.Status{Device: 7}}, false},
		"not mounted":         {sample("v"), scene{}, false},
		"half staged":         {sample("v").in(staging), scene{table: mounts}, false},
		"half unstaged":       {sample("v").in(unstaging), scene{table: mounts}, false},
		"without recovery":    {edit(func(r *record) { r.Recovery = volume.None }), scene{table: mounts}, false},
		"of an earlier boot":  {edit(func(r *record) { r.Phase, r.Boot = remounting, "earlier" }), scene{}, false},
		"another file system": {sample("v"), scene{table: mount.Table{{Path: "/k/staging", Source: "tmpfs"}}}, false},
	} {
		c.scene.key = key
		if got := needsRemount(c.record, c.scene, "boot"); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
