package wire

import (
	"bytes"
	"errors"
)

const (
	direntHeaderSize = 24
	// MaxName is the longest name that the kernel accepts.
	MaxName = 4095
	// UnknownIno is what libfuse lists for an entry whose inode number it does not know.
	UnknownIno = 0xffffffff
)

type direntHeader struct {
	Ino, Offset   uint64
	NameLen, Type uint32
}

// Dirent is one entry of a listing. Entry is used only by READDIRPLUS, where a zero
// Node means that the daemon gave just the name.
type Dirent struct {
	Entry       EntryOut
	Ino, Offset uint64
	Type        uint32
	Name        string
}

// DirentSize returns the space that an entry takes.
func DirentSize(nameLen int, plus bool) int {
	size := (direntHeaderSize + nameLen + 7) &^ 7
	if plus {
		size += EntryOutSize
	}
	return size
}

// EachDirent visits the entries of a listing. Like the kernel, it ignores an entry
// that the end of the buffer cuts short.
func EachDirent(body []byte, plus bool, visit func(Dirent)) error {
	for len(body) >= DirentSize(0, plus) {
		var d Dirent
		rest := body
		if plus {
			d.Entry, rest = Get[EntryOut](body), body[EntryOutSize:]
		}
		h := Get[direntHeader](rest)
		if h.NameLen == 0 || h.NameLen > MaxName {
			return errors.New("listing has a name of impossible length")
		}
		size := DirentSize(int(h.NameLen), plus)
		if size > len(body) {
			break
		}
		name := rest[direntHeaderSize:][:h.NameLen]
		if bytes.IndexByte(name, '/') >= 0 {
			return errors.New("listing has a name with a slash")
		}
		d.Ino, d.Offset, d.Type, d.Name = h.Ino, h.Offset, h.Type, string(name)
		visit(d)
		body = body[size:]
	}
	return nil
}

// AppendDirent encodes an entry at the end of a listing.
func AppendDirent(b []byte, d Dirent, plus bool) []byte {
	if plus {
		b = Append(b, d.Entry)
	}
	b = Append(b, direntHeader{Ino: d.Ino, Offset: d.Offset, NameLen: uint32(len(d.Name)), Type: d.Type})
	b = append(b, d.Name...)
	var padding [8]byte
	return append(b, padding[:-len(d.Name)&7]...)
}
