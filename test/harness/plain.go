package harness

import "errors"

// WithPlainMount mounts the store without Belay for the length of use, and unmounts it cleanly.
func (s *Store) WithPlainMount(use func(dir string) error) error {
	m, err := Start(s, Options{Plain: true})
	if err != nil {
		return err
	}
	return errors.Join(use(m.Dir), m.Unmount(), m.Close())
}

// UsePlainMounts is for a store that only its daemon can read, such as an image. It copies
// the seed in through a plain mount, and makes Read use one. Most such daemons cannot
// share a store, so call Read only while no other mount is up.
func (s *Store) UsePlainMounts() error {
	s.Read = s.readPlainMount
	seed, err := ReadTree(s.Dir)
	if err != nil || len(seed) == 0 {
		return err
	}
	return s.WithPlainMount(seed.Write)
}

func (s *Store) readPlainMount() (tree Tree, err error) {
	err = s.WithPlainMount(func(dir string) (err error) {
		tree, err = ReadTree(dir)
		return err
	})
	return tree, err
}
