package state

import "github.com/belay-storage/belay/internal/relay/shm"

// index is the buckets of a hash table whose chains run through its records.
type index struct {
	arena  *shm.Arena
	region shm.Region
	heads  []uint32
}

func openIndex(a *shm.Arena, r shm.Region) index {
	return index{arena: a, region: r, heads: shm.Slice[uint32](a, r, buckets)}
}

func (x index) head(key uint64) *uint32 { return &x.heads[key*0x9e3779b97f4a7c15>>32%buckets] }

func (x index) insert(key uint64, ref uint32, next *uint32) {
	shm.Set(x.arena, next, *x.head(key))
	shm.Set(x.arena, x.head(key), ref)
}

func (x index) remove(key uint64, ref uint32, next func(uint32) *uint32) {
	for at := x.head(key); *at != 0; at = next(*at) {
		if *at == ref {
			shm.Set(x.arena, at, *next(ref))
			return
		}
	}
}
