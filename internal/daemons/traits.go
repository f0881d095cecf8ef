package daemons

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/relay"
)

// TraitsVersion covers Traits, in a user's file and wherever Belay stores them.
const TraitsVersion = 1

// Durability says when a write is safe from the daemon's own death. All but AtExit also say that
// names and attributes are stored at once.
type Durability string

// The durabilities, the strongest first.
const (
	AtOnce Durability = "at-once"
	// AtFsync means at a successful fsync, and at the release of the handle that wrote.
	AtFsync Durability = "fsync"
	// AtLastClose means once every handle of the file is released.
	AtLastClose Durability = "last-close"
	// AtExit assumes nothing. It is the rule for an unknown daemon.
	AtExit Durability = "exit"
)

// Traits are the facts about a daemon that the protocol does not reveal. A field that is nil or
// empty declares nothing, and the zero value is safe for any daemon.
type Traits struct {
	Version int        `json:"version" yaml:"version"`
	Durable Durability `json:"durable,omitempty" yaml:"durable,omitempty"`
	// QuickExit says that the daemon has nothing to save when it exits.
	QuickExit *bool `json:"quickExit,omitempty" yaml:"quickExit,omitempty"`
	// StableInodes says that a file keeps its inode number across a restart.
	StableInodes *bool `json:"stableInodes,omitempty" yaml:"stableInodes,omitempty"`
	// SoleClient says that nobody else changes the store while it is mounted.
	SoleClient *bool `json:"soleClient,omitempty" yaml:"soleClient,omitempty"`
	// StoresWholeFiles says that the daemon holds back even a truncation until the file is synced,
	// and that a sync may cost as much as storing all of it.
	StoresWholeFiles *bool `json:"storesWholeFiles,omitempty" yaml:"storesWholeFiles,omitempty"`
	// BlockSize, unless zero, is that of a daemon which changes part of a block by rewriting all of it.
	BlockSize *uint32 `json:"blockSize,omitempty" yaml:"blockSize,omitempty"`
	// Disconnects says that EIO from the daemon means a lost connection, which a restart mends.
	Disconnects *bool `json:"disconnects,omitempty" yaml:"disconnects,omitempty"`
	// ForgetsEmptyFolders says that a folder with no file in it may exist only in the daemon's memory.
	ForgetsEmptyFolders *bool       `json:"forgetsEmptyFolders,omitempty" yaml:"forgetsEmptyFolders,omitempty"`
	BeforeRestart       Preparation `json:"beforeRestart,omitzero" yaml:"beforeRestart,omitempty"`
	// UploadFolders have a file in them for as long as the daemon has something to upload.
	UploadFolders []string `json:"uploadFolders,omitempty" yaml:"uploadFolders,omitempty,flow"`
}

// UnmarshalJSON reads traits that Belay has stored, and refuses those of a later release: to
// ignore a trait could be to ignore a precaution. A user's file is for ParseTraits.
func (t *Traits) UnmarshalJSON(text []byte) error {
	type fields Traits
	err := json.Unmarshal(text, (*fields)(t))
	if t.Version > TraitsVersion {
		return unknownVersion(t.Version)
	}
	return err
}

func unknownVersion(version int) error {
	return fmt.Errorf("the traits have version %d, and this program knows version %d", version, TraitsVersion)
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

func (t Traits) blockSize() uint32 {
	if t.BlockSize == nil {
		return 0
	}
	return *t.BlockSize
}

// Check says what is wrong with a declaration. A trait that depends on the durability must come
// with it, so that a declaration which passes makes sense for whichever daemon it meets.
func (t Traits) Check() error {
	const smallestBlock, largestBlock = 512, 64 << 10
	size := t.blockSize()
	switch {
	case t.Version != TraitsVersion:
		return unknownVersion(t.Version)
	case !slices.Contains([]Durability{"", AtOnce, AtFsync, AtLastClose, AtExit}, t.Durable):
		return fmt.Errorf("durable is %q, and must be %s, %s, %s or %s", t.Durable, AtOnce, AtFsync, AtLastClose, AtExit)
	case isTrue(t.QuickExit) && cmp.Or(t.Durable, AtExit) == AtExit:
		return errors.New("quickExit needs durable to be at-once, fsync or last-close: a daemon that may store its writes only at its exit must not be hurried")
	case isTrue(t.StoresWholeFiles) && t.Durable != AtFsync:
		return errors.New(`storesWholeFiles needs "durable: fsync"`)
	case size != 0 && t.Durable != AtFsync:
		return errors.New(`blockSize needs "durable: fsync"`)
	case size != 0 && isTrue(t.StoresWholeFiles):
		return errors.New("blockSize and storesWholeFiles contradict each other: a daemon rewrites either a block or the whole file")
	case size != 0 && (size < smallestBlock || size > largestBlock || bits.OnesCount32(size) != 1):
		return fmt.Errorf("blockSize is %d, and must be 0 or a power of two from %d to %d", size, smallestBlock, largestBlock)
	}
	if err := t.BeforeRestart.check(); err != nil {
		return err
	}
	for _, folder := range t.UploadFolders {
		if err := checkOwnFolder(folder); err != nil {
			return fmt.Errorf("uploadFolders: %w", err)
		}
		if scratch, found := firstOverlap(t.BeforeRestart.EmptyFolders, folder); found {
			return fmt.Errorf("beforeRestart.emptyFolders has %q and uploadFolders has %q, so a restart would delete what is not uploaded", scratch, folder)
		}
	}
	return nil
}

// CheckApart says whether a declared folder is, holds or lies in one that is not the daemon's to
// use, such as the mount point. what names that folder, and path is absolute. t may be nil.
func (t *Traits) CheckApart(what, path string) error {
	if t == nil {
		return nil
	}
	if folder, found := firstOverlap(slices.Concat(t.BeforeRestart.EmptyFolders, t.UploadFolders), path); found {
		return fmt.Errorf("the traits name the folder %q, which overlaps %s %s: give the daemon a folder of its own", folder, what, path)
	}
	return nil
}

// overlaid returns t with each trait that is declared in place of its own. Folders are added.
// What t says only of its own durability goes if another is declared.
func (t Traits) overlaid(declared Traits) Traits {
	if declared.Durable != "" && declared.Durable != t.Durable {
		t.StoresWholeFiles, t.BlockSize = nil, nil
	}
	if declared.Durable == AtExit {
		t.QuickExit = nil
	}
	if isTrue(declared.StoresWholeFiles) || declared.blockSize() != 0 {
		t.StoresWholeFiles, t.BlockSize = nil, nil // Each excludes the other.
	}
	return Traits{
		Version:             TraitsVersion,
		Durable:             cmp.Or(declared.Durable, t.Durable, AtExit),
		QuickExit:           cmp.Or(declared.QuickExit, t.QuickExit),
		StableInodes:        cmp.Or(declared.StableInodes, t.StableInodes),
		SoleClient:          cmp.Or(declared.SoleClient, t.SoleClient),
		StoresWholeFiles:    cmp.Or(declared.StoresWholeFiles, t.StoresWholeFiles),
		BlockSize:           cmp.Or(declared.BlockSize, t.BlockSize),
		Disconnects:         cmp.Or(declared.Disconnects, t.Disconnects),
		ForgetsEmptyFolders: cmp.Or(declared.ForgetsEmptyFolders, t.ForgetsEmptyFolders),
		BeforeRestart:       t.BeforeRestart.overlaid(declared.BeforeRestart),
		UploadFolders:       distinct(slices.Concat(t.UploadFolders, declared.UploadFolders)),
	}
}

// WithoutDurability returns t without Durable, and without the traits that must come with it.
func (t Traits) WithoutDurability() Traits {
	t.Durable, t.StoresWholeFiles, t.BlockSize = "", nil, nil
	if isTrue(t.QuickExit) {
		t.QuickExit = nil
	}
	return t
}

func (t Traits) forRelay() relay.Traits {
	return relay.Traits{
		// The relay's zero value is that for AtExit.
		Durability: map[Durability]relay.Durability{
			AtOnce: relay.DurableAtOnce, AtFsync: relay.DurableAtFsync, AtLastClose: relay.DurableAtLastClose,
		}[t.Durable],
		StableInodes: isTrue(t.StableInodes), SoleClient: isTrue(t.SoleClient), Buffers: isTrue(t.StoresWholeFiles), BlockSize: t.blockSize(),
		Disconnects: isTrue(t.Disconnects), ForgetsEmptyFolders: isTrue(t.ForgetsEmptyFolders),
	}
}

// within reports whether a clean, absolute path is a folder or lies below it.
func within(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

func firstOverlap(folders []string, path string) (string, bool) {
	for _, folder := range folders {
		if within(folder, path) || within(path, folder) {
			return folder, true
		}
	}
	return "", false
}
