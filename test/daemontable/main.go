// Command daemontable runs belay try on each daemon that the suite knows, and writes the results
// between the markers of the page that it is given. It needs root.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/belay-storage/belay/internal/try"
	"github.com/belay-storage/belay/test/harness"
)

const (
	beginMarker = "<!-- `make daemon-table` writes from here. -->\n"
	endMarker   = "<!-- `make daemon-table` writes to here. -->\n"
	heading     = "| Daemon | Tried on | Writes are durable | Forgets when killed | Under Belay | Pause |\n" +
		"|---|---|---|---|---|--:|\n"
)

// subject is a row of the table.
type subject struct {
	name, triedOn string
	daemon        harness.Daemon
	// versionArg makes the daemon's first tool print its version.
	versionArg string
}

func subjects() []subject {
	const cached = "A folder, with `--vfs-cache-mode writes`"
	all := []subject{
		{"rclone", "A folder", harness.Rclone(), "version"},
		{"rclone", cached, harness.RcloneCached(), "version"},
		{"rclone", "A folder", harness.CurrentRclone(), "version"},
		{"rclone", cached, harness.CurrentRcloneCached(), "version"},
		{"sshfs", "OpenSSH", harness.SSHFSOverSSH(), "--version"},
		{"s3fs", "gofakes3", harness.S3FS(), "--version"},
		{"SeaweedFS", "One server", harness.SeaweedFS(), "version"},
		{"gocryptfs", "A folder", harness.Gocryptfs(), "-version"},
		{"cryfs", "A folder", harness.Cryfs(), "--version"},
		{"bindfs", "A folder", harness.Bindfs(), "--version"},
		{"mergerfs", "One branch", harness.Mergerfs(), "--version"},
		{"fuse-overlayfs", "Two layers", harness.FuseOverlayfs(), "--version"},
		{"fuse2fs", "An ext4 image", harness.Fuse2fs(), "-V"},
		{"fuse-zip", "A zip file", harness.FuseZip(), "--version"},
		{"archivemount", "A tar file", harness.Archivemount(), "--version"},
	}
	if daemon, given := harness.GivenS3Daemon(); given {
		all = append(all, subject{daemon.Name, "gofakes3", daemon, "--version"})
	}
	return all
}

func main() {
	os.Exit(harness.Isolate(harness.Config{Release: true}, func() int {
		if err := rewrite(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, "daemontable:", err)
			return 1
		}
		return 0
	}))
}

func rewrite(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: daemontable PAGE")
	}
	page, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s lacks the markers:\n%s%s", args[0], beginMarker, endMarker)
	}
	table := heading
	var failures error
	for _, s := range subjects() {
		began := time.Now()
		row, err := s.row()
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.daemon.Name, err))
		}
		fmt.Printf("%s took %.0f s\n%s", s.daemon.Name, time.Since(began).Seconds(), row)
		table += row
	}
	if failures != nil {
		return failures
	}
	return os.WriteFile(args[0], []byte(before+beginMarker+"\n"+table+"\n"+endMarker+after), 0o644)
}

func (s subject) row() (string, error) {
	if lack := harness.Missing(s.daemon.Tools...); lack != "" {
		return "", errors.New("needs " + lack)
	}
	result, err := s.try()
	if err != nil {
		return "", err
	}
	durable := "not known"
	if result.WithoutBelay != nil {
		durable = result.WithoutBelay.Durability()
	}
	cells := []string{
		s.name + " " + s.version(), s.triedOn, durable, result.Forgetfulness(), verdict(result),
		fmt.Sprintf("%.0f ms", result.Restart.MedianPauseMs),
	}
	return "| " + strings.Join(cells, " | ") + " |\n", nil
}

func verdict(result try.Result) string {
	switch {
	case result.Damage != nil && result.Damage.UnderBelay:
		return "**damaged its store**"
	case !result.UnderBelay.Held:
		return "**did not hold**"
	case result.Damage != nil:
		return "held; **damaged its store** without"
	}
	return "held"
}

func (s subject) version() string {
	// Some exit with a failure, and some print the versions of their libraries first.
	result, _ := harness.Run(harness.Command{Argv: []string{s.daemon.Tools[0], s.versionArg}, Env: []string{"CRYFS_NO_UPDATE_CHECK=true"}})
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		if version := regexp.MustCompile(`\d+(\.\d+)+`).FindString(line); version != "" &&
			!strings.HasPrefix(line, "FUSE") && !strings.HasPrefix(line, "fusermount") {
			return version
		}
	}
	return ""
}

func (s subject) try() (result try.Result, err error) {
	binary, err := harness.Binary()
	if err != nil {
		return result, err
	}
	store, err := s.daemon.Prepare(nil)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	command := harness.Command{
		Argv: slices.Concat([]string{binary, "try", "--yes", "-o", "json", "--"}, store.Argv), Env: store.Env,
		Stdout: filepath.Join(store.Home, "result"), Stderr: filepath.Join(store.Home, "progress"),
	}
	process, err := harness.Launch(command)
	if err != nil {
		return result, err
	}
	code, err := process.Wait(15 * time.Minute)
	output, _ := os.ReadFile(command.Stdout)
	// A trial that finds a loss fails too, but it has a result.
	if err != nil || json.Unmarshal(output, &result) != nil {
		progress, _ := os.ReadFile(command.Stderr)
		return result, errors.Join(err, fmt.Errorf("belay try gave no result:\n%s", progress))
	}
	if code != 0 {
		fmt.Fprintf(os.Stderr, "%s", output)
	}
	return result, nil
}
