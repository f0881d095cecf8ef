package state

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/shm"
)

// ChunkSize is the unit in which streams take memory and spill space.
const ChunkSize = 64 << 10

const (
	spilled    chunkRef = 1 << 31 // in a chunk's ref: it lies in the spill file
	sealedFlag uint32   = 1 << 31 // in a record's length: it is encrypted
	lengthSize          = 4
)

type chunkRef uint32

type chunk struct{ next chunkRef }

// Stream is a queue of records in a chain of chunks. Each record is a length and
// that many bytes. One that has any part in the spill file is sealed with AES-GCM.
type Stream struct {
	// Head and Tail are the positions of the first record and after the last.
	Head, Tail  uint64
	base        uint64 // position of the first chunk
	first, last chunkRef
}

// Empty reports whether the stream has no record.
func (st *Stream) Empty() bool { return st.Head == st.Tail }

// Store is the space for streams: memory first, and then a spill file, if it has one.
type Store struct {
	// Spilled, if set, is called after each write to the spill file.
	Spilled func()

	arena     *shm.Arena
	memory    shm.Pool[chunkRef, chunk]
	spill     shm.Table[chunkRef, chunk]
	spillFile *os.File
	sealer    cipher.AEAD
	scratch   []byte
}

// Usage returns the bytes of memory and of spill space in use.
func (s *Store) Usage() (memory, spill int64) {
	if s.spillFile != nil {
		spill = int64(s.spill.Len()) * ChunkSize
	}
	return int64(s.memory.Len()) * ChunkSize, spill
}

// FitsInMemory reports whether memory has room for a number of bytes.
func (s *Store) FitsInMemory(bytes int) bool { return bytes <= s.memory.Room()*ChunkSize }

func (s *Store) table(c chunkRef) shm.Table[chunkRef, chunk] {
	if c&spilled != 0 {
		return s.spill
	}
	return s.memory.Table
}

func (s *Store) next(c chunkRef) *chunkRef { return &s.table(c).At(c &^ spilled).next }

func spillOffset(c chunkRef) int64 { return int64(c&^spilled-1) * ChunkSize }

// room returns the free bytes of the stream's last chunk.
func (st *Stream) room() int {
	if st.last == 0 {
		return 0
	}
	return int(-(st.Tail - st.base) % ChunkSize)
}

// Append adds a record. After an error other than ErrFull, a Reader cannot pass that point.
func (s *Store) Append(st *Stream, record []byte) error {
	room, length := st.room(), uint32(len(record))
	inMemory := (room == 0 || st.last&spilled == 0) && lengthSize+len(record) <= room+s.memory.Room()*ChunkSize
	if !inMemory {
		if s.spillFile == nil || !s.Fits(lengthSize+len(record)+s.sealer.Overhead()-room) {
			return ErrFull
		}
		s.scratch = s.sealer.Seal(append(s.scratch[:0], 0, 0, 0, 0), nil, record, positionTag(st.Tail)) // The sealer draws its own random nonce.
		binary.NativeEndian.PutUint32(s.scratch, uint32(len(s.scratch)-lengthSize)|sealedFlag)
		return s.write(shm.Edit(s.arena, st), s.scratch)
	}
	var prefix [lengthSize]byte
	binary.NativeEndian.PutUint32(prefix[:], length)
	shm.Edit(s.arena, st)
	return errors.Join(s.write(st, prefix[:]), s.write(st, record))
}

// positionTag binds a sealed record to its place in the stream.
func positionTag(position uint64) []byte { return binary.NativeEndian.AppendUint64(nil, position) }

func (s *Store) write(st *Stream, b []byte) error {
	for len(b) > 0 {
		room := st.room()
		if room == 0 {
			s.grow(st)
			room = ChunkSize
		}
		n := min(room, len(b))
		if st.last&spilled == 0 {
			copy(s.memory.Buffer(st.last)[ChunkSize-room:], b[:n])
		} else {
			if _, err := s.spillFile.WriteAt(b[:n], spillOffset(st.last)+int64(ChunkSize-room)); err != nil {
				return fmt.Errorf("spill the journal: %w", err)
			}
			if s.Spilled != nil {
				s.Spilled()
			}
		}
		st.Tail += uint64(n)
		b = b[n:]
	}
	return nil
}

func (s *Store) grow(st *Stream) {
	c := s.memory.Add(chunk{})
	if c == 0 {
		c = s.spill.Add(chunk{}) | spilled
	}
	if st.last == 0 {
		st.first, st.base = c, st.Tail
	} else {
		shm.Set(s.arena, s.next(st.last), c)
		if c&spilled == 0 {
			// A stream that has filled one chunk will fill the next. One call is
			// cheaper than a fault for each page, and failing costs only those.
			_ = unix.Madvise(s.memory.Buffer(c), unix.MADV_POPULATE_WRITE)
		}
	}
	st.last = c
}

// Trim drops the records before a position, which must be a record's or the tail.
// The space must not be used again before the next commit.
func (s *Store) Trim(st *Stream, position uint64) {
	if st.first == 0 || position < st.Head {
		return
	}
	shm.Edit(s.arena, st).Head = position
	for st.first != 0 && (position == st.Tail || position >= st.base+ChunkSize) {
		c := st.first
		st.first = *s.next(c)
		st.base += ChunkSize
		s.table(c).Remove(c &^ spilled)
	}
	if st.first == 0 {
		st.last = 0
	}
}

func (s *Store) tidy() {
	s.scratch = nil
	s.memory.Shrink()
	if s.spillFile != nil {
		s.spill.Shrink()
		_ = s.spillFile.Truncate(int64(s.spill.High()) * ChunkSize) // failing only costs space
	}
}

// Reader reads a stream from its head. The stream must not be trimmed meanwhile.
type Reader struct {
	store          *Store
	chunk          chunkRef
	base           uint64
	position, tail uint64
	buffer         []byte
}

// Read returns a reader of the records that the stream has now.
func (s *Store) Read(st *Stream) *Reader {
	return &Reader{store: s, chunk: st.first, base: st.base, position: st.Head, tail: st.Tail}
}

// Next returns the next record and its position, or io.EOF. The record is valid
// until the next call.
func (r *Reader) Next() (record []byte, position uint64, err error) {
	position = r.position
	if position == r.tail {
		return nil, position, io.EOF
	}
	if record, err = r.take(lengthSize); err != nil {
		return nil, position, err
	}
	length := binary.NativeEndian.Uint32(record)
	if record, err = r.take(int(length &^ sealedFlag)); err != nil {
		return nil, position, err
	}
	// The lengths in the spill file are not sealed, so a record there that claims
	// to be plain has been tampered with.
	if length&sealedFlag == 0 && r.chunk&spilled == 0 {
		return record, position, nil
	}
	if record, err = r.store.sealer.Open(record[:0], nil, record, positionTag(position)); err != nil {
		return nil, position, fmt.Errorf("the spilled journal is damaged: %w", err)
	}
	return record, position, nil
}

func (r *Reader) take(size int) ([]byte, error) {
	if size > 2*BufferSize || uint64(size) > r.tail-r.position {
		return nil, errors.New("the spilled journal is damaged: a record runs past its end")
	}
	r.buffer = slices.Grow(r.buffer[:0], size)[:size]
	for rest := r.buffer; len(rest) > 0; {
		if r.position == r.base+ChunkSize {
			r.chunk, r.base = *r.store.next(r.chunk), r.position
		}
		at := int(r.position - r.base)
		n := min(len(rest), ChunkSize-at)
		if r.chunk&spilled == 0 {
			copy(rest, r.store.memory.Buffer(r.chunk)[at:])
		} else if _, err := r.store.spillFile.ReadAt(rest[:n], spillOffset(r.chunk)+int64(at)); err != nil {
			// Not wrapped: an io.EOF from a shortened file is not the stream's end.
			return nil, errors.New("read the spilled journal: " + err.Error())
		}
		r.position += uint64(n)
		rest = rest[n:]
	}
	return r.buffer, nil
}
