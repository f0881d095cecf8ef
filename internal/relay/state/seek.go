package state

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Seeker reads a stream's records in any order. The stream may grow meanwhile, and must not be trimmed.
type Seeker struct {
	reader Reader
	stream *Stream
	chunks []chunkRef
	// record is the last that was read, from the position at.
	record []byte
	at     uint64
}

// Seek returns a Seeker for a stream.
func (s *Store) Seek(st *Stream) *Seeker { return &Seeker{reader: Reader{store: s}, stream: st} }

// At returns the record at a position. It is valid until the next call.
func (k *Seeker) At(position uint64) ([]byte, error) {
	st, r := k.stream, &k.reader
	if k.record != nil && k.at == position {
		return k.record, nil
	} else if position < st.Head || position >= st.Tail {
		return nil, errors.New("the journal has no such record")
	}
	index := (position - st.base) / ChunkSize
	for uint64(len(k.chunks)) <= index {
		if len(k.chunks) == 0 {
			k.chunks = append(k.chunks, st.first)
		} else {
			k.chunks = append(k.chunks, *r.store.next(k.chunks[len(k.chunks)-1]))
		}
	}
	r.chunk, r.base, r.position, r.tail = k.chunks[index], st.base+index*ChunkSize, position, st.Tail
	var err error
	k.record, k.at, err = r.Next()
	return k.record, err
}

const (
	// certainSpill is how much the spill file may take, within its bound, however full its disk is.
	certainSpill = 1 << 30
	// reservePercent is the part of the disk that it leaves free beyond that. Kubelet starts
	// to evict pods at 15.
	reservePercent = 17
)

// Fits reports whether there is room for a number of bytes more, in memory or in the spill file.
func (s *Store) Fits(bytes int) bool {
	chunks := (bytes+ChunkSize-1)/ChunkSize - s.memory.Room()
	switch {
	case chunks <= 0:
		return true
	case s.spillFile == nil || chunks > s.spill.Room():
		return false
	case s.spill.Len()+chunks <= max(certainSpill/ChunkSize, int(s.spill.High())):
		return true
	}
	var disk unix.Statfs_t
	if unix.Fstatfs(int(s.spillFile.Fd()), &disk) != nil {
		return false
	}
	return (int64(disk.Bavail)-int64(disk.Blocks)*reservePercent/100)*disk.Bsize >= int64(chunks)*ChunkSize
}

// Capacity returns the bytes of memory and of spill space that the store may take at most.
func (s *Store) Capacity() uint64 {
	chunks := s.memory.Len() + s.memory.Room()
	if s.spillFile != nil {
		chunks += s.spill.Len() + s.spill.Room()
	}
	return uint64(chunks) * ChunkSize
}
