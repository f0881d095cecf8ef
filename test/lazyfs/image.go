package lazyfs

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

const (
	rootIno   = 1
	indexName = "index"
)

// attributes are what an inode has in memory and in the store alike.
type attributes struct {
	Ino                 uint64
	Mode, UID, GID      uint32
	Atime, Mtime, Ctime time.Time
	Xattrs              map[string][]byte
	// Target is that of a symbolic link.
	Target string
	// Blob numbers the file of the store that has the bytes as last saved. It is 0 for none.
	Blob uint64
}

// inode is a file, folder or symbolic link in memory.
type inode struct {
	attributes
	links    uint32
	children map[string]*inode
	data     []byte
	// unsaved says that data differs from the blob. savedMtime is then the time that goes with the blob.
	unsaved    bool
	savedMtime time.Time
}

// index is the stored form of the tree.
type index struct {
	Inodes map[uint64]indexEntry
	// LastIno is as stale as the rest after a kill, so the next run gives lost files' numbers to new ones.
	LastIno, LastBlob uint64
}

type indexEntry struct {
	Attributes attributes
	Children   map[string]uint64
}

// image is the tree in memory, and the folder that stores it: an index, and a blob for each file.
type image struct {
	dir               string
	root              *inode
	lastIno, lastBlob uint64
	// changed says that the index is out of date.
	changed bool
	// blobs are those in the folder.
	blobs map[uint64]bool
}

func load(dir string) (*image, error) {
	im := &image{dir: dir, blobs: map[uint64]bool{}}
	encoded, err := os.ReadFile(filepath.Join(dir, indexName))
	if errors.Is(err, fs.ErrNotExist) {
		im.root = im.newInode(syscall.S_IFDIR|0o755, 0, 0)
		im.root.links = 1
		return im, os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return nil, err
	}
	var stored index
	if err := gob.NewDecoder(bytes.NewReader(encoded)).Decode(&stored); err != nil {
		return nil, fmt.Errorf("the store is damaged: %w", err)
	}
	im.lastIno, im.lastBlob = stored.LastIno, stored.LastBlob
	inodes := map[uint64]*inode{}
	for ino, entry := range stored.Inodes {
		inodes[ino] = &inode{attributes: entry.Attributes, children: map[string]*inode{}}
		if blob := entry.Attributes.Blob; blob != 0 {
			im.blobs[blob] = true
			if inodes[ino].data, err = os.ReadFile(im.blobPath(blob)); err != nil {
				return nil, fmt.Errorf("the store is damaged: %w", err)
			}
		}
	}
	for ino, entry := range stored.Inodes {
		for name, child := range entry.Children {
			inodes[ino].children[name] = inodes[child]
			inodes[child].links++
		}
	}
	im.root = inodes[rootIno]
	im.root.links = 1
	return im, nil
}

func (im *image) newInode(mode, uid, gid uint32) *inode {
	im.lastIno++
	now := time.Now()
	return &inode{
		attributes: attributes{Ino: im.lastIno, Mode: mode, UID: uid, GID: gid, Atime: now, Mtime: now, Ctime: now},
		children:   map[string]*inode{},
	}
}

func (im *image) blobPath(blob uint64) string {
	return filepath.Join(im.dir, strconv.FormatUint(blob, 10))
}

func (i *inode) walk(visit func(*inode)) {
	visit(i)
	for _, child := range i.children {
		child.walk(visit)
	}
}

// save stores every name and attribute, and the bytes of one file.
func (im *image) save(file *inode) error {
	if err := im.writeBlob(file); err != nil {
		return err
	}
	return im.writeIndex(replaceAtOnce)
}

// saveAll stores everything. Given time to take, it overwrites the index in place.
func (im *image) saveAll(saveTime time.Duration) error {
	var err error
	im.root.walk(func(i *inode) { err = errors.Join(err, im.writeBlob(i)) })
	if err != nil {
		return err
	}
	if saveTime == 0 {
		return im.writeIndex(replaceAtOnce)
	}
	return im.writeIndex(func(path string, data []byte) error {
		if err := os.WriteFile(path, data[:len(data)/2], 0o644); err != nil {
			return err
		}
		time.Sleep(saveTime)
		return os.WriteFile(path, data, 0o644)
	})
}

func replaceAtOnce(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// writeBlob uses a number that the stored index does not, so it changes nothing that a later run reads.
func (im *image) writeBlob(file *inode) error {
	if !file.unsaved || file.links == 0 {
		return nil
	}
	im.lastBlob++
	if err := os.WriteFile(im.blobPath(im.lastBlob), file.data, 0o644); err != nil {
		return err
	}
	file.Blob, file.unsaved = im.lastBlob, false
	im.blobs[file.Blob], im.changed = true, true
	return nil
}

func (im *image) writeIndex(write func(path string, data []byte) error) error {
	if !im.changed {
		return nil
	}
	stored := index{Inodes: map[uint64]indexEntry{}, LastIno: im.lastIno, LastBlob: im.lastBlob}
	unused := maps.Clone(im.blobs)
	im.root.walk(func(i *inode) {
		entry := indexEntry{Attributes: i.attributes, Children: map[string]uint64{}}
		if i.unsaved {
			entry.Attributes.Mtime = i.savedMtime
		}
		for name, child := range i.children {
			entry.Children[name] = child.Ino
		}
		stored.Inodes[i.Ino] = entry
		delete(unused, i.Blob)
	})
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(stored); err != nil {
		return err
	}
	if err := write(filepath.Join(im.dir, indexName), encoded.Bytes()); err != nil {
		return err
	}
	im.changed = false
	var err error
	for blob := range unused {
		delete(im.blobs, blob)
		err = errors.Join(err, os.Remove(im.blobPath(blob)))
	}
	return err
}
