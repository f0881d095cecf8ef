package relay

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/belay-storage/belay/internal/relay/history"
)

// rescue saves bytes that the store lacks, under their path in the rescue folder. Nothing there is
// ever overwritten: a name that is taken gets a number.
func (r *Relay) rescue(path string, fill func(*os.File) error) {
	if r.config.Rescue == "" {
		return
	}
	file, err := createIn(r.config.Rescue, path)
	if err == nil {
		if r.losses.rescue != r.config.Rescue {
			r.noteLoss(noteRescued, r.config.Rescue)
		}
		err = errors.Join(fill(file), file.Close())
	}
	if err != nil {
		r.config.Log.Error("cannot save all of a lost file's bytes", "file", path, "error", err)
	}
}

func (r *Relay) rescueContent(path string, content *history.Content, source history.Source) {
	r.rescue(path, func(file *os.File) error { return content.Rescue(source, file) })
}

func createIn(folder, path string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if root.MkdirAll(filepath.Dir(path), 0o700) != nil { // an earlier file has a folder's name
		path = filepath.Base(path)
	}
	for name, number := path, 1; ; number++ {
		file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if !errors.Is(err, fs.ErrExist) {
			return file, err
		}
		name = path + "." + strconv.Itoa(number)
	}
}
