package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/relay/wire"
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	rapid.TB
	Cleanup(func())
}

type fixture struct {
	*State
	t           tester
	file, spill *os.File
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t tester, memory, spill int64) *fixture {
	file, err := Create(memory, spill)
	must(t, err)
	fd, err := unix.MemfdCreate("spill", unix.MFD_CLOEXEC)
	must(t, err)
	f := &fixture{t: t, file: file, spill: os.NewFile(uintptr(fd), "spill")}
	f.crash()
	t.Cleanup(func() { must(t, errors.Join(f.Close(), f.file.Close(), f.spill.Close())) })
	return f
}

// crash drops the state uncommitted, and opens it as a successor would.
func (f *fixture) crash() {
	if f.State != nil {
		must(f.t, f.Close())
	}
	var err error
	f.State, err = Open(f.file, f.spill)
	must(f.t, err)
	f.NextEpoch()
}

func (f *fixture) newFile() FileRef { return f.OpenFile(f.AddNode(2, unix.S_IFREG)) }

func (f *fixture) records(file FileRef) (records []string, err error) {
	for reader := f.Journal.Read(&f.Files.At(file).Journal); ; {
		record, _, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, string(record))
	}
}

func TestJournalsKeepTheirRecordsWithinTheBounds(t *testing.T) {
	const memory, spill = 3 * ChunkSize, 5 * ChunkSize
	type entry struct {
		text     string
		position uint64
	}
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, memory, spill)
		files := []FileRef{f.newFile(), f.newFile()}
		f.Commit()
		model := map[FileRef][]entry{}
		serial := byte(0)
		add := func(t *rapid.T, file FileRef) {
			serial++
			size := rapid.OneOf(rapid.IntRange(0, 50), rapid.IntRange(ChunkSize-40, ChunkSize), rapid.IntRange(0, 3*ChunkSize)).Draw(t, "size")
			stream := &f.Files.At(file).Journal
			e := entry{string(bytes.Repeat([]byte{serial}, size)), stream.Tail}
			if err := f.Journal.Append(stream, []byte(e.text)); err == nil {
				model[file] = append(model[file], e)
			} else if !errors.Is(err, ErrFull) {
				t.Fatal(err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				add(t, rapid.SampledFrom(files).Draw(t, "file"))
				f.Commit()
			},
			"append and crash": func(t *rapid.T) {
				before := maps.Clone(model)
				add(t, rapid.SampledFrom(files).Draw(t, "file"))
				f.crash()
				model = before
			},
			"trim": func(t *rapid.T) {
				file := rapid.SampledFrom(files).Draw(t, "file")
				stream, count := &f.Files.At(file).Journal, rapid.IntRange(0, len(model[file])).Draw(t, "count")
				position := stream.Tail
				if model[file] = model[file][count:]; len(model[file]) > 0 {
					position = model[file][0].position
				}
				f.Journal.Trim(stream, position)
				f.Commit()
			},
			"tidy": func(*rapid.T) { f.Tidy() },
			"": func(t *rapid.T) {
				for _, file := range files {
					got, err := f.records(file)
					if err != nil || !slices.EqualFunc(got, model[file], func(s string, e entry) bool { return s == e.text }) {
						t.Fatalf("read %d records, want %d: %v", len(got), len(model[file]), err)
					}
				}
				inMemory, spilled := f.Journal.Usage()
				info, err := f.spill.Stat()
				must(t, err)
				if inMemory > memory || info.Size() > spill || (len(model[files[0]])+len(model[files[1]]) == 0 && inMemory+spilled != 0) {
					t.Fatalf("the journal takes %d of memory and %d of a spill file of %d", inMemory, spilled, info.Size())
				}
			},
		})
	})
}

func TestSpillIsEncryptedAndDamageIsNoticed(t *testing.T) {
	secret := []byte(strings.Repeat("plain text ", 100))
	for name, damage := range map[string]func(*os.File) error{
		"data":      func(f *os.File) error { _, err := f.WriteAt([]byte("damaged"), 100); return err },
		"unsealed":  func(f *os.File) error { _, err := f.WriteAt([]byte{5, 0, 0, 0}, 0); return err },
		"shortened": func(f *os.File) error { return f.Truncate(0) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0, ChunkSize)
			file := f.newFile()
			must(t, f.Journal.Append(&f.Files.At(file).Journal, secret))
			stored, err := io.ReadAll(f.spill)
			if err != nil || len(stored) < len(secret) || bytes.Contains(stored, []byte("plain text")) {
				t.Fatalf("the spill file holds %q: %v", stored, err)
			}
			must(t, damage(f.spill))
			if records, err := f.records(file); err == nil {
				t.Errorf("read %d records from a damaged file", len(records))
			}
		})
	}
}

func TestNamesOfAnyLengthAreFoundAndFreed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, 0, 0)
		nodes := map[string]NodeRef{}
		for i, name := range rapid.SliceOfDistinct(rapid.StringMatching(`a{0,200}[a-c]{1,3}`), rapid.ID).Draw(t, "names") {
			nodes[name] = f.AddNode(uint64(i+2), unix.S_IFREG)
			f.AddLink(Place{Root, name}, nodes[name])
		}
		f.Commit()
		f.crash()
		for name, n := range nodes {
			if got := f.Child(Place{Root, name}); got != n || f.Path(n) != name {
				t.Fatalf("%q leads to node %d at %q, want %d", name, got, f.Path(n), n)
			}
			f.RemoveLink(f.LinkAt(Place{Root, name}))
			f.RemoveNode(n)
			if f.Child(Place{Root, name}) != 0 {
				t.Fatalf("%q outlives its link", name)
			}
		}
		if left := f.Nodes.Len() - 1 + f.Links.Len() + f.pieces.Len() + int(f.Nodes.At(Root).Children); left != 0 {
			t.Fatalf("%d records are left", left)
		}
	})
}

func TestLocksFollowTheirOwnersRanges(t *testing.T) {
	const span = 12
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, 0, 0)
		file := f.newFile()
		h := f.AddHandle(Handle{File: file})
		want := map[[2]uint64]uint32{}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			in := wire.LockIn{
				Owner: rapid.Uint64Range(1, 2).Draw(t, "owner"), Start: rapid.Uint64Range(0, span).Draw(t, "start"),
				Type: rapid.SampledFrom([]uint32{unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK}).Draw(t, "type"),
			}
			in.End = rapid.Uint64Range(in.Start, span).Draw(t, "end")
			f.SetLock(h, in)
			for at := in.Start; at <= in.End; at++ {
				if want[[2]uint64{in.Owner, at}] = in.Type; in.Type == unix.F_UNLCK {
					delete(want, [2]uint64{in.Owner, at})
				}
			}
		}
		got, bytesLocked := map[[2]uint64]uint32{}, 0
		for _, l := range f.LocksOf(file) {
			for at := l.Start; at <= l.End; at++ {
				got[[2]uint64{l.Owner, at}] = l.Type
				bytesLocked++
			}
		}
		if !maps.Equal(got, want) || bytesLocked != len(want) {
			t.Fatalf("locked %v (%d bytes), want %v", got, bytesLocked, want)
		}
	})
}

func TestRequestReadButNotClaimedSurvives(t *testing.T) {
	for _, size := range []int{100, MaxPayload} {
		f := newFixture(t, 0, 0)
		msg := bytes.Repeat([]byte{7}, size)
		wire.Put(msg, uint32(size))
		copy(f.Intake(), msg)
		f.Claim()
		f.crash()
		if f.Intake(); !bytes.Equal(f.Unclaimed(), msg) || f.Requests.Len() != 0 {
			t.Fatalf("a message of %d bytes was lost with its claim", size)
		}
		ref := f.Claim()
		f.Tidy()
		f.crash()
		if !bytes.Equal(f.Message(ref), msg) || f.Unclaimed() != nil {
			t.Fatalf("a claimed message of %d bytes was lost or doubled", size)
		}
	}
}

func TestUnknownVersionIsRefusedUntouched(t *testing.T) {
	f := newFixture(t, 0, 0)
	f.newFile() // uncommitted, so that a rollback would show
	_, err := f.file.WriteAt(binary.NativeEndian.AppendUint64(nil, Version+1), int64(len(magic)))
	must(t, err)
	if _, err := Open(f.file, f.spill); err == nil || !strings.Contains(err.Error(), "version 2") || Check(f.file) == nil {
		t.Errorf("Open gave %v", err)
	}
	if f.Files.Len() != 1 {
		t.Error("the refusal changed the state")
	}
}

func describe(w io.Writer, t reflect.Type) {
	fmt.Fprintf(w, "%v/%d{", t.Kind(), t.Size())
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			fmt.Fprintf(w, "%s@%d:", field.Name, field.Offset)
			describe(w, field.Type)
		}
	}
	fmt.Fprint(w, "}")
}

// A running mount's state is handed from one release to the next.
func TestLayoutChangesOnlyWithTheVersion(t *testing.T) {
	layouts := map[int]string{1: "8a43db4748b8e284", 2: "00aff0f668e65b80"}
	digest := sha256.New()
	for _, record := range []reflect.Type{
		reflect.TypeFor[preamble](), reflect.TypeFor[Mount](), reflect.TypeFor[Node](), reflect.TypeFor[Link](), reflect.TypeFor[piece](),
		reflect.TypeFor[File](), reflect.TypeFor[Handle](), reflect.TypeFor[Lock](), reflect.TypeFor[Request](), reflect.TypeFor[chunk](),
	} {
		describe(digest, record)
	}
	fmt.Fprint(digest, plan(preamble{MemoryChunks: 3, SpillChunks: 5}), requestSpace, smallMessage,
		Made, Hidden, Positioned, Answered, (&State{}).placeKey(Place{Root, "name"}))
	if got := fmt.Sprintf("%x", digest.Sum(nil)[:8]); got != layouts[Version] {
		t.Errorf("the layout is %s, and version %d has %s: raise Version, and migrate the older ones in Open", got, Version, layouts[Version])
	}
}
