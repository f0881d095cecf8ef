package keep

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/relay"
	"github.com/belay-storage/belay/internal/report"
)

// Losses is what a store lacks of the changes that were acknowledged, short enough for any message.
type Losses struct {
	// Files names the first few of Count.
	Files string
	Count int
	// Rescue is the folder with their bytes, and List a file that names them all. Either may be empty.
	Rescue, List string
	// Damage says why the store is taken for damaged.
	Damage string
}

// LossesOf sums up a relay's status.
func LossesOf(status relay.Status) Losses {
	return Losses{Files: Enumerate(status.Lost, 0), Count: len(status.Lost), Rescue: status.Rescue, Damage: status.Damage}
}

// Any says whether anything is lost or damaged.
func (l Losses) Any() bool { return l.Count > 0 || l.Damage != "" }

// String completes a sentence, and is empty if there is nothing to say.
func (l Losses) String() string {
	var parts []string
	if l.Count > 0 {
		parts = append(parts, "the last changes to "+l.Files+" are lost")
	}
	if l.Damage != "" {
		parts = append(parts, "the store seems damaged ("+l.Damage+")")
	}
	if l.Any() && l.Rescue != "" {
		parts = append(parts, "what could be rescued is in "+l.Rescue)
	}
	if l.List != "" {
		parts = append(parts, l.List+" names every file")
	}
	return strings.Join(parts, "; ")
}

// ListSuffix makes the name of a list of losses from that of the rescue folder.
const ListSuffix = ".txt"

// ListLosses leaves the lost paths beside the rescue folder, if there are more than a message names,
// and returns the file. After a failure only the log has them all, and it returns nothing.
func ListLosses(rescue string, lost []string) string {
	if len(named(lost)) == len(lost) {
		return ""
	}
	var text strings.Builder
	for _, path := range lost {
		text.WriteString(report.Printable(path) + "\n")
	}
	if os.MkdirAll(filepath.Dir(rescue), 0o700) != nil || os.WriteFile(rescue+ListSuffix, []byte(text.String()), 0o600) != nil {
		return ""
	}
	return rescue + ListSuffix
}

// mostNamed and roomForNames bound a list in a message, which may become an Event.
const mostNamed, roomForNames = 20, 500

// named returns the first names of a list, as many as a message has room for.
func named(names []string) []string {
	room := roomForNames
	for i, name := range names {
		if room -= len(report.Printable(name)); i == mostNamed || room < 0 {
			return names[:i]
		}
	}
	return names
}

// Enumerate names the first few of a list, which goes on for some more, on one short line.
func Enumerate(names []string, more int) string {
	shown := named(names)
	text := report.Printable(strings.Join(shown, ", "))
	if len(shown) == 0 && len(names) > 0 {
		shown, text = names[:1], strings.ToValidUTF8(report.Printable(names[0])[:roomForNames], "")+"..."
	}
	if more += len(names) - len(shown); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// DescribeFiles names the first few files, for a message.
func DescribeFiles(files []relay.FileStatus) string {
	names := make([]string, len(files))
	for i, file := range files {
		if names[i] = file.Path; file.Bytes > 0 {
			names[i] += fmt.Sprintf(" (%d bytes)", file.Bytes)
		}
	}
	return Enumerate(names, 0)
}

// DescribeUnprotected names the files whose writes would die with the daemon, or returns nothing.
func DescribeUnprotected(status relay.Status) string {
	return DescribeFiles(slices.DeleteFunc(slices.Clone(status.Files), func(file relay.FileStatus) bool { return file.Protection != relay.Unprotected }))
}

// DescribeUnstored names the changes that are neither stored nor given up, or returns nothing.
func DescribeUnstored(status relay.Status) string {
	files := slices.DeleteFunc(slices.Clone(status.Files), func(file relay.FileStatus) bool { return file.Protection == relay.Lost })
	switch {
	case len(files) > 0:
		return "the writes to " + DescribeFiles(files)
	case status.UndurableChanges > 0:
		return fmt.Sprintf("the last changes (%d)", status.UndurableChanges)
	}
	return ""
}

// LostAmong returns the paths of the files that are lost.
func LostAmong(files []relay.FileStatus) (lost []string) {
	for _, file := range files {
		if file.Protection == relay.Lost {
			lost = append(lost, file.Path)
		}
	}
	return lost
}

// PathsInMount turns a person's paths into those of relay.Relay.Acknowledge. None stands for all. An
// absolute one must lie in one of the mount points. It never looks at the mount, which may hang.
func PathsInMount(paths []string, mountpoints ...string) ([]string, error) {
	if len(paths) == 0 {
		return []string{"."}, nil
	}
	inside := make([]string, len(paths))
	for i, path := range paths {
		inside[i] = filepath.Clean(path)
		if at := slices.IndexFunc(mountpoints, func(top string) bool { return Within(inside[i], top) }); at >= 0 {
			inside[i], _ = filepath.Rel(mountpoints[at], inside[i]) // Both are absolute.
		}
		if path == "" || !filepath.IsLocal(inside[i]) {
			return nil, fmt.Errorf("%q is no path in the mount: give it relative to the mount's top", path)
		}
	}
	return inside, nil
}

// Within says whether a path is a folder or lies below it. Both must be clean.
func Within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}
