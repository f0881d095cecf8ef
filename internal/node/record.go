package node

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"

	"github.com/belay-storage/belay/internal/kind"
	"github.com/belay-storage/belay/internal/kind/fsgroup"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/volume"
)

// Spec is what kubelet says of a volume, at stage and at publish alike.
type Spec struct {
	ID volume.ID `json:"id"`
	// Name and UID are the PersistentVolume's. Without one, the name is the ID.
	Name     string          `json:"name"`
	UID      string          `json:"uid,omitempty"`
	Recovery volume.Recovery `json:"recovery"`
	// Attachment differs each time that the volume comes to this node.
	Attachment string `json:"attachment,omitempty"`
	// Secret is NAMESPACE/NAME, if the volume has one.
	Secret       string             `json:"secret,omitempty"`
	Staging      string             `json:"staging"`
	Restrictions mount.Restrictions `json:"restrictions,omitzero"`
	// Terms are zero for a FUSE volume.
	kind.Terms
}

// Pod names the user of a target. It is zero if the caller names none.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
}

// Target is one pod's mount of a volume.
type Target struct {
	Pod          Pod                `json:"pod,omitzero"`
	Restrictions mount.Restrictions `json:"restrictions,omitzero"`
	// Exclusive allows no other target.
	Exclusive bool `json:"exclusive,omitempty"`
	// SubDir is the folder of the volume that the pod has in place of its top. A FUSE volume has none.
	SubDir string `json:"subDir,omitempty"`
	// View is the node's choice, and zero for a FUSE volume.
	View fsgroup.View `json:"view,omitzero"`
}

// Publication is a target that kubelet asks for.
type Publication struct {
	Target
	// Group is the pod's fsGroup, or nil.
	Group *uint32
}

type phase string

const (
	staging    phase = "staging"
	staged     phase = "staged"
	remounting phase = "remounting"
	unstaging  phase = "unstaging"
)

// record is the journal's entry for a volume. It holds no secret.
type record struct {
	Spec
	Phase phase `json:"phase"`
	// Boot is the one in which the volume was staged. No mount outlives it.
	Boot string `json:"boot"`
	// Targets are by path.
	Targets map[string]Target `json:"targets,omitempty"`
}

// recalled says that the record stands in for one that was lost. It has only the volume's names.
func (r record) recalled() bool { return r.Staging == "" }

func (r record) in(next phase) record {
	r.Phase = next
	return r
}

func (r record) with(path string, target Target) record {
	targets := map[string]Target{}
	maps.Copy(targets, r.Targets)
	targets[path], r.Targets = target, targets
	return r
}

func (r record) without(path string) record {
	r.Targets = maps.Clone(r.Targets)
	delete(r.Targets, path)
	return r
}

// A stored record is a version byte, JSON, and the CRC-32 of both. bbolt checks only its own headers.
// Version 1 has the same fields, and is only read.
const recordVersion = 2

var (
	errDamaged = errors.New("the record is damaged")
	errNewer   = errors.New("the record was written by a later release")
)

func encode(r record) ([]byte, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("encode the volume's record: %w", err)
	}
	stored := append([]byte{recordVersion}, body...)
	return binary.BigEndian.AppendUint32(stored, crc32.ChecksumIEEE(stored)), nil
}

func decode(key volume.Key, stored []byte) (record, error) {
	end := len(stored) - crc32.Size
	if end < 1 || !bytes.Equal(stored[end:], binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(stored[:end]))) {
		return record{}, errDamaged
	}
	if stored[0] > recordVersion {
		return record{}, errNewer
	}
	var r record
	if json.Unmarshal(stored[1:end], &r) != nil || keyOf(r.ID) != key {
		return record{}, errDamaged
	}
	return r, nil
}
