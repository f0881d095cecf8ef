// Bench measures what keeping a mount costs, and prints Markdown tables. It needs root.
//
//	go run ./test/bench
//	go run ./test/bench -sections one-core -daemons bindfs -rounds 9
//
// Speeds are ratios to the same daemon mounted plainly. The two are measured in turn,
// round after round, so that a busy machine slows both.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

const mib = 1 << 20

type settings struct {
	daemons    string
	workloads  string
	rounds     int
	kills      int
	window     time.Duration
	streamMiB  int
	files      int
	items      int
	mounts     int
	journalMiB int
}

type section struct {
	name string
	run  func(settings) error
}

func sections() []section {
	return []section{
		{"one-core", onOneCore}, {"callers", withManyCallers}, {"one-caller", withOneCaller}, {"work", realWork},
		{"latency", withLatency}, {"growth", growth}, {"pause", daemonPauses}, {"open-files", openFilePauses},
		{"idle", idleCost}, {"cache", cachedFiles}, {"journal", longWrite},
	}
}

func main() {
	var names []string
	for _, s := range sections() {
		names = append(names, s.name)
	}
	var cfg settings
	chosen := flag.String("sections", strings.Join(names, ","), "the sections to run")
	flag.StringVar(&cfg.daemons, "daemons", "", "the daemons to measure (default: each section has its own)")
	flag.StringVar(&cfg.workloads, "workloads", "", "measure only the workloads whose names contain one of these words")
	flag.IntVar(&cfg.rounds, "rounds", 3, "rounds of each comparison")
	flag.IntVar(&cfg.kills, "kills", 7, "kills behind each median pause")
	flag.DurationVar(&cfg.window, "window", 150*time.Millisecond, "how long each small operation is repeated in a round")
	flag.IntVar(&cfg.streamMiB, "stream-mib", 128, "the size of the streamed file")
	flag.IntVar(&cfg.files, "files", 1_000_000, "the most files to cache; a tenth of it is measured too")
	flag.IntVar(&cfg.journalMiB, "journal-mib", 2<<10, "how much to write to one open file")
	flag.IntVar(&cfg.items, "items", 10_000, "the most links, names, writes and open files; a tenth of it is measured too")
	flag.IntVar(&cfg.mounts, "mounts", 30, "how many idle mounts to measure at once")
	flag.Parse()
	picked := strings.Split(*chosen, ",")
	if i := slices.IndexFunc(picked, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
		os.Exit(fail(fmt.Errorf("no section is called %q; choose from %s", picked[i], strings.Join(names, ", "))))
	}
	if min(cfg.rounds, cfg.kills, cfg.mounts, cfg.journalMiB) < 1 || cfg.files < 10*fewFiles || min(cfg.items, cfg.streamMiB) < manyCallers || cfg.window <= 0 {
		os.Exit(fail(fmt.Errorf("every number must be positive, -files at least %d, and -items and -stream-mib at least %d", 10*fewFiles, manyCallers)))
	}
	os.Exit(harness.Isolate(harness.Config{Release: true, Helpers: []harness.Helper{syntheticHelper(), distantHelper()}}, func() int {
		return fail(run(cfg, picked))
	}))
}

func fail(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "bench:", err)
	return 1
}

func run(cfg settings, picked []string) error {
	if lack := harness.Missing(); lack != "" {
		return errors.New("this needs " + lack)
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	fmt.Printf("Linux %s, %s, %d cores, %s.\n", unix.ByteSliceToString(system.Release[:]), runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	var failures error
	for _, s := range sections() {
		if !slices.Contains(picked, s.name) {
			continue
		}
		start := time.Now()
		if err := s.run(cfg); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		fmt.Printf("\nThe section %s took %v.\n", s.name, time.Since(start).Round(time.Second))
	}
	return failures
}

// eachDaemon measures the daemons named by -daemons, or else the usual ones.
func (cfg settings) eachDaemon(usual []harness.Daemon, measure func(harness.Daemon) error) error {
	daemons := usual
	if cfg.daemons != "" {
		daemons = nil
		known := append(harness.Daemons(), distantSSHFS(), harness.FuseOverlayfs())
		for name := range strings.SplitSeq(cfg.daemons, ",") {
			i := slices.IndexFunc(known, func(d harness.Daemon) bool { return d.Name == name })
			if i < 0 {
				return fmt.Errorf("no daemon is called %q", name)
			}
			daemons = append(daemons, known[i])
		}
	}
	var failures error
	for _, daemon := range daemons {
		if lack := harness.Missing(daemon.Tools...); lack != "" {
			failures = errors.Join(failures, fmt.Errorf("%s needs %s", daemon.Name, lack))
		} else if err := measure(daemon); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", daemon.Name, err))
		}
	}
	return failures
}

// wants reports whether -workloads selects a name.
func (cfg settings) wants(name string) bool {
	return slices.ContainsFunc(strings.Split(cfg.workloads, ","), func(word string) bool { return strings.Contains(name, word) })
}

// withMount mounts a fresh store for the length of use.
func withMount(daemon harness.Daemon, seed harness.Tree, plain bool, use func(*harness.Mount) error) error {
	store, err := daemon.Prepare(seed)
	if err != nil {
		return err
	}
	m, err := harness.Start(store, harness.Options{Plain: plain, Watchdog: 30 * time.Minute})
	if err != nil {
		return errors.Join(err, store.Close())
	}
	if err = use(m); err != nil {
		log := m.Log()
		err = fmt.Errorf("%w\n%s", err, log[max(0, len(log)-2000):])
	}
	return errors.Join(err, m.Close(), store.Close())
}

func withFile(path string, flags int, use func(*os.File) error) error {
	file, err := harness.Open(path, flags, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func heading(title, method string, columns ...string) {
	fmt.Printf("\n### %s\n\n%s\n\n| %s |\n|%s\n", title, method, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
}
