package pool

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
)

// UUID has its bytes in the order of a superblock's.
type UUID [16]byte

// NewUUID returns a random one.
func NewUUID() (id UUID) {
	rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return id
}

func (id UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// MarshalText writes the usual form.
func (id UUID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads it.
func (id *UUID) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.ReplaceAll(string(text), "-", ""))
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%q is not a UUID", text)
	}
	*id = UUID(raw)
	return nil
}
