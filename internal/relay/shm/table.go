package shm

import (
	"iter"
	"math"
	"unsafe"
)

// Ref is the index of a table's slot. Zero means none.
type Ref interface{ ~uint32 }

type tableHeader struct {
	high   uint32 // slots above this have never been used
	free   uint32 // first of the free slots up to high
	live   uint32
	serial uint32 // of the slot taken last
}

type slot[T comparable] struct {
	next   uint32
	serial uint32 // zero while free
	value  T
}

// Table is a set of records with stable addresses.
type Table[R Ref, T comparable] struct {
	arena  *Arena
	region Region
	header *tableHeader
	slots  []slot[T]
}

// TableSize returns the size of the region for a table.
func TableSize[T comparable](capacity int) int64 {
	return int64(unsafe.Sizeof(tableHeader{})) + int64(capacity)*int64(unsafe.Sizeof(slot[T]{}))
}

// OpenTable returns the table in a region. A region of zeroes is an empty table.
func OpenTable[R Ref, T comparable](a *Arena, r Region, capacity int) Table[R, T] {
	return Table[R, T]{
		arena: a, region: r, header: At[tableHeader](a, r),
		slots: Slice[slot[T]](a, Region{Offset: r.Offset + TableSize[T](0)}, capacity),
	}
}

// Len returns the number of records.
func (t Table[R, T]) Len() int { return int(t.header.live) }

// Room returns how many more records fit.
func (t Table[R, T]) Room() int { return len(t.slots) - t.Len() }

// High returns a bound on the refs in use.
func (t Table[R, T]) High() R { return R(t.header.high) }

// At returns a record. Change it only through Edit or Set.
func (t Table[R, T]) At(r R) *T { return &t.slots[r-1].value }

// Edit returns a record for changing, until the next commit.
func (t Table[R, T]) Edit(r R) *T { return Edit(t.arena, t.At(r)) }

// Add stores a record and returns its ref, or zero if the table is full.
func (t Table[R, T]) Add(value T) R {
	if t.Room() == 0 {
		return 0
	}
	h := Edit(t.arena, t.header)
	if h.free == 0 && int(h.high) == len(t.slots) {
		t.relink() // an interrupted Shrink left free slots off the list
	}
	index := h.free
	if index != 0 {
		h.free = t.slots[index-1].next
	} else {
		h.high++
		index = h.high
	}
	h.live++
	h.serial = h.serial%math.MaxUint32 + 1
	*Edit(t.arena, &t.slots[index-1]) = slot[T]{serial: h.serial, value: value}
	return R(index)
}

// relink puts the highest free slot on the free list.
func (t Table[R, T]) relink() {
	for index := t.header.high; index > 0; index-- {
		if t.slots[index-1].serial == 0 {
			t.push(index)
			return
		}
	}
}

func (t Table[R, T]) push(index uint32) {
	Set(t.arena, &t.slots[index-1].next, t.header.free)
	Set(t.arena, &t.header.free, index)
}

// Remove frees a record.
func (t Table[R, T]) Remove(r R) {
	Set(t.arena, &t.slots[r-1].serial, 0)
	Set(t.arena, &t.header.live, t.header.live-1)
	t.push(uint32(r))
}

// Has reports whether a slot is in use.
func (t Table[R, T]) Has(r R) bool {
	return r != 0 && uint32(r) <= t.header.high && t.slots[r-1].serial != 0
}

// ID returns a name for the record that later users of its slot do not share. The
// first record of a table has the ID 1.
func (t Table[R, T]) ID(r R) uint64 { return uint64(t.slots[r-1].serial-1)<<32 | uint64(r) }

// Find returns the record with an ID, or zero if it is gone.
func (t Table[R, T]) Find(id uint64) R {
	if r := R(id); t.Has(r) && t.ID(r) == id {
		return r
	}
	return 0
}

// All visits the records in the order of their slots.
func (t Table[R, T]) All() iter.Seq[R] {
	return func(yield func(R) bool) {
		for r := R(1); r <= t.High(); r++ {
			if t.Has(r) && !yield(r) {
				return
			}
		}
	}
}

// Shrink commits, and gives back the free slots at the end of the table, once at
// least half of all slots are free.
func (t Table[R, T]) Shrink() {
	high := t.header.high
	if t.header.live > high/2 || high == 0 || t.slots[high-1].serial != 0 {
		return
	}
	for high > 0 && t.slots[high-1].serial == 0 {
		high--
	}
	Set(t.arena, &t.header.free, 0)
	Set(t.arena, &t.header.high, high)
	t.arena.Discard(t.region, TableSize[T](int(high)))
	for index := high; index > 0; index-- {
		if t.slots[index-1].serial == 0 {
			t.push(index)
			t.arena.Commit()
		}
	}
}
