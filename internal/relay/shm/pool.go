package shm

// Pool is a table whose records each own a buffer.
type Pool[R Ref, T comparable] struct {
	Table[R, T]
	buffers Region
	size    int64
}

// OpenPool returns a pool over a table, with buffers of the given size in a region.
func OpenPool[R Ref, T comparable](table Table[R, T], buffers Region, size int) Pool[R, T] {
	return Pool[R, T]{Table: table, buffers: buffers, size: int64(size)}
}

// Buffer returns a record's buffer, which starts with whatever its last owner left.
func (p Pool[R, T]) Buffer(r R) []byte {
	return p.arena.Bytes(Region{Offset: p.buffers.Offset + int64(r-1)*p.size, Size: p.size})
}

// Shrink commits, and gives back the free records at the end with their buffers.
func (p Pool[R, T]) Shrink() {
	p.Table.Shrink()
	p.arena.Discard(p.buffers, int64(p.High())*p.size)
}
