package node

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"

	"github.com/belay-storage/belay/internal/volume"
)

const bucketName = "volumes"

// journal is the file that has a record for each volume, by key.
type journal struct{ db *bbolt.DB }

// salvage is what could be read of a journal.
type salvage struct {
	records map[volume.Key]record
	// stored has those as they were written, and any of a later release.
	stored map[volume.Key][]byte
	// damage is why there may have been more.
	damage error
}

// openJournal reads what it can, and goes on with a fresh file: damage that no read has met
// would otherwise wait for a write. A damaged file is kept beside the new one.
func openJournal(path string) (*journal, salvage, error) {
	found := readJournal(path)
	draft := path + ".new"
	if err := os.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, found, fmt.Errorf("renew the journal: %w", err)
	}
	db, err := writeJournal(draft, found.stored)
	if err != nil && found.damage == nil {
		// The disk is full, and the running mounts still need their holder.
		if db, err = openBolt(path, false); err == nil {
			return &journal{db: db}, found, nil
		}
	}
	if err != nil {
		return nil, found, fmt.Errorf("renew the journal: %w", err)
	}
	if found.damage != nil {
		err = os.Rename(path, path+".damaged")
	}
	if err = errors.Join(err, os.Rename(draft, path), syncFolder(filepath.Dir(path))); err != nil {
		return nil, found, errors.Join(fmt.Errorf("renew the journal: %w", err), db.Close())
	}
	return &journal{db: db}, found, nil
}

func openBolt(path string, readOnly bool) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: 10 * time.Second})
}

func readJournal(path string) (found salvage) {
	found = salvage{records: map[volume.Key]record{}, stored: map[volume.Key][]byte{}}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return found
	}
	// bbolt meets damage with a panic, or by reading past the end of its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			found.damage = fmt.Errorf("its pages are damaged: %v", cause)
		}
	}()
	db, err := openBolt(path, true)
	if err != nil {
		found.damage = err
		return found
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(bucketName))
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(name, stored []byte) error {
			found.add(name, stored)
			return nil
		})
	})
	found.damage = errors.Join(found.damage, err)
	return found
}

func (s *salvage) add(name, stored []byte) {
	const largest = 16 << 20 // A damaged length can be anything.
	if len(name) > largest || len(stored) > largest {
		s.damage = errDamaged
		return
	}
	key := volume.Key(name)
	switch r, err := decode(key, stored); {
	case err == nil:
		s.records[key], s.stored[key] = r, bytes.Clone(stored)
	case errors.Is(err, errNewer):
		s.stored[key] = bytes.Clone(stored)
	default:
		s.damage = err
	}
}

func writeJournal(path string, stored map[volume.Key][]byte) (*bbolt.DB, error) {
	db, err := openBolt(path, false)
	if err != nil {
		return nil, err
	}
	err = (&journal{db: db}).edit(func(bucket *bbolt.Bucket) (err error) {
		for key, value := range stored {
			err = errors.Join(err, bucket.Put([]byte(key), value))
		}
		return err
	})
	if err != nil {
		return nil, errors.Join(err, db.Close(), os.Remove(path))
	}
	return db, nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func (j *journal) edit(change func(*bbolt.Bucket) error) error {
	err := j.db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(bucketName))
		if err != nil {
			return err
		}
		return change(bucket)
	})
	if err != nil {
		return fmt.Errorf("write the node's journal: %w", err)
	}
	return nil
}

func (j *journal) put(key volume.Key, r record) error {
	stored, err := encode(r)
	if err != nil {
		return err
	}
	return j.edit(func(bucket *bbolt.Bucket) error { return bucket.Put([]byte(key), stored) })
}

func (j *journal) remove(key volume.Key) error {
	return j.edit(func(bucket *bbolt.Bucket) error { return bucket.Delete([]byte(key)) })
}
