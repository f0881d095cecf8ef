package keep

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/test/formats"
)

func TestHiddenFilesAreLeftoversOnlyToAnotherMount(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	path := filepath.Join(dir, HiddenNoteName)
	note := formats.Whole(t, "hidden-v1.json", func(text []byte) (note hiddenNote, err error) {
		if err = DecodeVersioned(text, hiddenVersion, &note); err == nil {
			err = os.WriteFile(path, text, 0o600)
		}
		return note, err
	})
	if got := OpenHiddenNotes(dir, note.Mount, log).Leftovers(); !slices.Equal(got, note.Leftovers) {
		t.Errorf("the same mount gets %v", got)
	}
	next, own := OpenHiddenNotes(dir, "next", log), relay.HiddenFile{Path: "own"}
	if got := next.Leftovers(); !slices.Equal(got, slices.Concat(note.Leftovers, note.Files)) {
		t.Errorf("the next mount gets %v", got)
	}
	next.write(append(slices.Clone(note.Files), own))
	if got := OpenHiddenNotes(dir, "next", log).Leftovers(); !slices.Equal(got, note.Files) {
		t.Errorf("its second relay gets %v", got)
	}

	if err := os.WriteFile(path, []byte(`{"version": 2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	OpenHiddenNotes(dir, "next", log).write(nil)
	if _, err := os.Stat(path); err != nil {
		t.Errorf("the note of a later release is gone: %v", err)
	}
}
