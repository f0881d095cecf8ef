package inplugin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/proc"
	"github.com/belay-storage/belay/internal/volume"
)

// StateDir is the folder on a node in which wrappers meet the holder. Wrappers outlive releases, so its names never change.
//
//	holder.sock
//	drivers/DRIVER/relays.lock, wrapper.sock, plugin.sock
//	drivers/DRIVER/mounts/KEY/mount.json, at-risk.json, hidden.json, rescue/ID
type StateDir string

const (
	mountNoteName    = "mount.json"
	mountNoteVersion = 1
)

// CheckDriver refuses a name that cannot be a folder's.
func CheckDriver(name string) error {
	if !volume.IsDriverName(name) {
		return fmt.Errorf("%q is not the name of a driver, such as s3.csi.example.org", name)
	}
	return nil
}

func (d StateDir) holderSocket() string { return filepath.Join(string(d), "holder.sock") }

func (d StateDir) driver(name string) driverFolder { return driverFolder{d, name} }

// driverFolder is one driver's part of a StateDir.
type driverFolder struct {
	top  StateDir
	name string
}

func (f driverFolder) path(name string) string {
	return filepath.Join(string(f.top), "drivers", f.name, name)
}

func (f driverFolder) prepare() error {
	if err := errors.Join(os.MkdirAll(f.path("mounts"), 0o700), unix.Chmod(f.path(""), 0o700)); err != nil {
		return fmt.Errorf("prepare the state folder: %w", err)
	}
	return nil
}

func (f driverFolder) lock() string          { return f.path("relays.lock") }
func (f driverFolder) wrapperSocket() string { return f.path("wrapper.sock") }

// mount returns the folder of whatever is mounted at a path, so that one mount finds the notes of the last.
func (f driverFolder) mount(path string) string {
	return filepath.Join(f.path("mounts"), string(volume.ID(path).Key()))
}

func (f driverFolder) rescue(of handoverFacts) string {
	return filepath.Join(f.mount(of.Path), "rescue", of.ID)
}

// rescued returns a mount's rescue folder if a relay has named one. The path is from the top of the
// state folder, which the holder and a wrapper have in different places.
func (f driverFolder) rescued(of handoverFacts, named string) string {
	if named == "" {
		return ""
	}
	return StateDir("").driver(f.name).rescue(of)
}

// mountNote says whose a folder is. It is there for as long as the mount lives, so one without a hand-over tells of a death.
type mountNote struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	Name    string `json:"name,omitempty"`
	Boot    string `json:"boot"`
}

func (f driverFolder) noteMount(of handoverFacts) error {
	boot, err := proc.BootID()
	note := mountNote{Version: mountNoteVersion, Path: of.Path, Name: of.Name, Boot: boot}
	return errors.Join(err, keep.StoreNote(filepath.Join(f.mount(of.Path), mountNoteName), note))
}

// forgetMount leaves the rescue folders, and the note of hidden files.
func (f driverFolder) forgetMount(path string) {
	folder := f.mount(path)
	// A note that stays is taken for a death, which errs on the loud side.
	_ = keep.RemoveNotes(filepath.Join(folder, keep.AtRiskNoteName), filepath.Join(folder, mountNoteName))
	_ = os.Remove(folder)
}

// deaths tells of the mounts that have a note and are not alive, and forgets them. The caller has the lock.
func (f driverFolder) deaths(alive func(path string) bool) (endings []Ending) {
	boot, _ := proc.BootID()                   // Then each death counts as a restart of the node.
	entries, _ := os.ReadDir(f.path("mounts")) // Then the notes stay for the next wrapper.
	for _, entry := range entries {
		folder := filepath.Join(f.path("mounts"), entry.Name())
		note, err := keep.LoadNote[mountNote](filepath.Join(folder, mountNoteName), mountNoteVersion)
		if err != nil || alive(note.Path) {
			continue
		}
		ending := Ending{Name: note.Name, Path: note.Path, Loss: lastAtRisk(folder)}
		if note.Boot == boot {
			ending.Severed = "the plugin's container and Belay's holder ended together"
		}
		if ending.Loss+ending.Severed != "" {
			endings = append(endings, ending)
		}
		f.forgetMount(note.Path)
	}
	return endings
}

// lastAtRisk says what a mount's end has cost, as far as its last relay has noted that in its folder.
func lastAtRisk(folder string) string {
	last, _ := keep.ReadAtRisk(folder) // There is none before the first write.
	loss := keep.Losses{Files: keep.Enumerate(last.Lost, 0), Count: len(last.Lost)}.String()
	if unstored := keep.DescribeUnstored(last); unstored != "" {
		return keep.JoinReasons(unstored+" may be lost", loss)
	}
	return loss
}
