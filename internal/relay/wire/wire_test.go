package wire

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"github.com/hanwen/go-fuse/v2/fuse"
	"pgregory.net/rapid"
)

func request(op Op, body []byte) []byte {
	return append(Encode(InHeader{Len: uint32(InHeaderSize + len(body)), Op: op, Unique: 2, Node: 1}), body...)
}

func reply(code int32, unique uint64, body []byte) []byte {
	return append(Encode(OutHeader{Len: uint32(OutHeaderSize + len(body)), Error: code, Unique: unique}), body...)
}

// go-fuse is an independent reading of the kernel's header.
func TestLayoutsAgreeWithGoFuse(t *testing.T) {
	header := unsafe.Sizeof(fuse.InHeader{})
	for name, sizes := range map[string][2]uintptr{
		"in header": {unsafe.Sizeof(InHeader{}), header},
		"entry":     {unsafe.Sizeof(EntryOut{}), unsafe.Sizeof(fuse.EntryOut{})},
		"attr":      {unsafe.Sizeof(AttrOut{}), unsafe.Sizeof(fuse.AttrOut{})},
		"statx":     {unsafe.Sizeof(StatxOut{}), unsafe.Sizeof(fuse.StatxOut{})},
		"statx ino": {unsafe.Offsetof(StatxOut{}.Ino), unsafe.Offsetof(fuse.StatxOut{}.Ino)},
		"setattr":   {unsafe.Sizeof(SetattrIn{}), unsafe.Sizeof(fuse.SetAttrIn{}) - header},
		"mode":      {unsafe.Offsetof(SetattrIn{}.Mode), unsafe.Offsetof(fuse.SetAttrIn{}.Mode) - header},
		"write":     {unsafe.Sizeof(IOIn{}), unsafe.Sizeof(fuse.WriteIn{}) - header},
		"lock":      {unsafe.Sizeof(LockIn{}), unsafe.Sizeof(fuse.LkIn{}) - header},
		"copy":      {unsafe.Sizeof(CopyIn{}), unsafe.Sizeof(fuse.CopyFileRangeIn{}) - header},
		"release":   {unsafe.Sizeof(ReleaseIn{}), unsafe.Sizeof(fuse.ReleaseIn{}) - header},
		"init":      {unsafe.Sizeof(InitOut{}), unsafe.Sizeof(fuse.InitOut{})},
		"flags2":    {unsafe.Offsetof(InitOut{}.Flags2), unsafe.Offsetof(fuse.InitOut{}.Flags2)},
	} {
		if sizes[0] != sizes[1] {
			t.Errorf("%s: %d, and go-fuse has %d", name, sizes[0], sizes[1])
		}
	}
}

func TestRenameHasBothNames(t *testing.T) {
	for op, fixed := range map[Op][]byte{OpRename: Encode(uint64(7)), OpRename2: Encode(RenameIn{NewParent: 7})} {
		r, err := ParseRequest(request(op, AppendNames(fixed, "old", "new")))
		if err != nil || r.Name != "old" || r.Name2 != "new" || r.Rename() != (RenameIn{NewParent: 7}) {
			t.Errorf("%v: got %q, %q, %+v, %v", op, r.Name, r.Name2, r.Rename(), err)
		}
	}
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	for name, msg := range map[string][]byte{
		"empty":            nil,
		"cut short":        request(OpLookup, []byte("name\x00"))[:42],
		"name with no end": request(OpLookup, []byte("name")),
		"short fixed part": request(OpRead, make([]byte, 8)),
		"missing data":     request(OpWrite, Encode(IOIn{Size: 1})),
	} {
		if _, err := ParseRequest(msg); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if _, err := ParseRequest(request(4096, nil)); !errors.Is(err, ErrUnknownOp) {
		t.Errorf("an unknown opcode gave %v", err)
	}
}

func TestMalformedRepliesAreRefused(t *testing.T) {
	for name, msg := range map[string][]byte{
		"cut short":            reply(0, 2, nil)[:8],
		"longer than it says":  append(reply(0, 2, nil), 0),
		"positive error":       reply(5, 2, nil),
		"impossible error":     reply(-512, 2, nil),
		"error with a body":    reply(-5, 2, []byte{1}),
		"unknown notification": reply(99, 0, nil),
		"short notification":   reply(int32(NoticeDelete), 0, make([]byte, 16)),
	} {
		if _, err := ParseReply(msg); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if r, err := ParseReply(reply(-2, 2, nil)); err != nil || r.Errno != syscall.ENOENT {
		t.Errorf("ENOENT became %v, %v", r.Errno, err)
	}
}

func TestRepliesMustFitTheirRequests(t *testing.T) {
	four := Encode(IOIn{Size: 4})
	for _, c := range []struct {
		op            Op
		request, body []byte
		fits          bool
	}{
		{OpRead, four, make([]byte, 4), true},
		{OpRead, four, make([]byte, 5), false},
		{OpWrite, four, Encode(SizeOut{Size: 4}), true},
		{OpWrite, four, Encode(SizeOut{Size: 5}), false},
		{OpLookup, nil, Encode(EntryOut{}), true},
		{OpMkdir, nil, Encode(EntryOut{}), false},
		{OpGetattr, nil, nil, false},
		{OpUnlink, nil, []byte{0}, false},
		{OpGetxattr, Encode(SizeOut{}), Encode(SizeOut{Size: 9}), true},
		{OpReaddir, Encode(IOIn{Size: 99}), AppendDirent(nil, Dirent{Name: "a/b"}, false), false},
	} {
		if err := Expect(c.op, c.request).CheckReply(c.body); (err == nil) != c.fits {
			t.Errorf("%v with %d bytes: %v, want fits=%v", c.op, len(c.body), err, c.fits)
		}
	}
}

func TestListingsRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plus := rapid.Bool().Draw(t, "plus")
		var want, got []Dirent
		var body []byte
		for i, name := range rapid.SliceOf(rapid.StringMatching(`[^/]{1,40}`)).Draw(t, "names") {
			d := Dirent{Name: name, Ino: uint64(i), Offset: uint64(i + 1), Type: 8}
			if plus {
				d.Entry.Node = uint64(i)
			}
			want, body = append(want, d), AppendDirent(body, d, plus)
		}
		if err := EachDirent(body, plus, func(d Dirent) { got = append(got, d) }); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func FuzzParseRequest(f *testing.F) {
	f.Add(request(OpRename2, Encode(RenameIn{}, "a", "b")))
	f.Add(request(OpWrite, append(Encode(IOIn{Size: 1}), 'x')))
	f.Add(request(OpSetxattr, Encode(SizeOut{}, "user.a")))
	f.Add(request(OpGetattr, Encode(GetattrIn{Flags: 1})))
	f.Fuzz(func(t *testing.T, msg []byte) {
		r, err := ParseRequest(msg)
		if err != nil {
			return
		}
		fixed, rest := r.Split()
		if !bytes.Equal(slices.Concat(Bytes(&r.InHeader)[:38], msg[38:40], fixed, rest), msg) {
			t.Fatal("the parts do not add up to the message")
		}
		if at, ok := r.HandleAt(); ok && at+8 > len(fixed) {
			t.Fatalf("%v has its handle at %d of %d", r.Op, at, len(fixed))
		}
		if r.Op == OpSetxattr {
			r.Setxattr(0)
			r.Setxattr(FeatureSetxattrExt)
		}
	})
}

func FuzzParseReply(f *testing.F) {
	f.Add(reply(0, 2, AppendDirent(nil, Dirent{Name: "a"}, true)), uint8(OpReaddirplus))
	f.Add(reply(0, 2, Encode(EntryOut{Node: 2})), uint8(OpLookup))
	f.Add(reply(int32(NoticePrune), 0, make([]byte, 32)), uint8(0))
	f.Fuzz(func(t *testing.T, msg []byte, code uint8) {
		r, err := ParseReply(msg)
		if err != nil {
			return
		}
		for _, at := range r.NodesAt() {
			if at+8 > len(r.Body) {
				t.Fatalf("notification %d has a node at %d of %d", r.Notice, at, len(r.Body))
			}
		}
		const limit = 4096
		op := Op(code)
		if Expect(op, Encode(IOIn{Size: limit})).CheckReply(r.Body) != nil || (op != OpReaddir && op != OpReaddirplus) {
			return
		}
		// The relay encodes a listing again, and it must still fit.
		var again []byte
		err = EachDirent(r.Body, op == OpReaddirplus, func(d Dirent) { again = AppendDirent(again, d, op == OpReaddirplus) })
		if err != nil || len(again) > min(limit, len(r.Body)) {
			t.Fatalf("a listing of %d bytes became %d: %v", len(r.Body), len(again), err)
		}
	})
}
