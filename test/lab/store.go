package lab

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/belay-storage/belay/internal/workload"
)

// Store is a server that keeps volumes' files, with the profile of the daemon that reaches it.
type Store interface {
	// Source describes a volume in the store.
	Source() Source
	Profile() *Profile
	// Read returns a volume's file without going through the daemon.
	Read(v *Volume, file string) ([]byte, error)
	// Confidential returns pieces of the Secret that occur nowhere by chance.
	Confidential() []string
}

// Holds returns nil if a file in a store has every acknowledged record, once and in order.
func Holds(store Store, v *Volume, file string, acknowledged workload.Set) error {
	if acknowledged.Len() == 0 {
		return fmt.Errorf("no record of %s was acknowledged, so there is nothing to verify", file)
	}
	data, err := store.Read(v, file)
	if err != nil {
		return fmt.Errorf("read %s in the store: %w", file, err)
	}
	report, err := workload.Verify(bytes.NewReader(data), acknowledged)
	if err = errors.Join(err, report.Err()); err != nil {
		return fmt.Errorf("%s in the store: %w", file, err)
	}
	return nil
}
