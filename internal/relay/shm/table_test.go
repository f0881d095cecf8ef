package shm

import (
	"maps"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

type ref uint32

const capacity = 8

// mapTable maps a file afresh, as a successor would.
func mapTable(t *rapid.T, f *os.File) (*Arena, Table[ref, uint64]) {
	var l Layout
	undo, region := l.Add(1<<20), l.Add(TableSize[uint64](capacity))
	if err := f.Truncate(l.Size); err != nil {
		t.Fatal(err)
	}
	a, err := Map(f, l.Size, undo)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close() })
	a.Rollback()
	return a, OpenTable[ref, uint64](a, region, capacity)
}

func TestSuccessorSeesExactlyTheLastCommit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
		if err != nil {
			t.Fatal(err)
		}
		f := os.NewFile(uintptr(fd), "test")
		defer f.Close()
		arena, table := mapTable(t, f)
		current, committed, removed := map[uint64]uint64{}, map[uint64]uint64{}, map[uint64]bool{}
		pick := func(t *rapid.T) ref {
			r := ref(rapid.IntRange(1, capacity).Draw(t, "ref"))
			if !table.Has(r) {
				t.Skip()
			}
			return r
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				value := rapid.Uint64().Draw(t, "value")
				if r := table.Add(value); (r == 0) != (len(current) == capacity) {
					t.Fatalf("Add gave %d with %d records", r, len(current))
				} else if r != 0 {
					current[table.ID(r)] = value
				}
			},
			"edit": func(t *rapid.T) {
				r := pick(t)
				*table.Edit(r)++
				current[table.ID(r)]++
			},
			"remove": func(t *rapid.T) {
				r := pick(t)
				removed[table.ID(r)] = true
				delete(current, table.ID(r))
				table.Remove(r)
			},
			"commit": func(*rapid.T) {
				arena.Commit()
				committed = maps.Clone(current)
			},
			"shrink": func(*rapid.T) {
				table.Shrink()
				arena.Tidy()
				committed = maps.Clone(current)
			},
			"crash": func(t *rapid.T) {
				arena, table = mapTable(t, f)
				current = maps.Clone(committed)
				clear(removed)
			},
			"": func(t *rapid.T) {
				got := map[uint64]uint64{}
				for r := range table.All() {
					got[table.ID(r)] = *table.At(r)
				}
				if !maps.Equal(got, current) || table.Len() != len(current) {
					t.Fatalf("the table has %v (%d), want %v", got, table.Len(), current)
				}
				for id := range removed {
					if table.Find(id) != 0 {
						t.Fatalf("the ID %#x of a removed record finds another", id)
					}
				}
			},
		})
	})
}
