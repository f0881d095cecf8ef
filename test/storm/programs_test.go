package storm

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/test/harness"
)

// A program is a real application at work in a folder of its own. What it keeps there is bounded,
// however long it runs. So it checks its earlier work before it replaces it, or a loss could heal unseen.
type program interface {
	// step does the next piece of work.
	step(d *desk) error
	// check returns nil if a folder holds all that the steps so far were told is done.
	check(dir string) error
}

// programs maps the name of each program's folder to the program.
type programs map[string]program

// programsFor returns the programs that work on a plain mount of a daemon, each set to
// expect only what the daemon keeps there.
func programsFor(daemon harness.Daemon, kept features) programs {
	given, _ := harness.GivenS3Daemon()
	switch daemon.Name {
	case "seaweedfs":
		// 4.18 garbles attributes, and resets a file's time and owner if its release comes late.
		kept.xattrs, kept.fileTimes, kept.owners = false, false, false
	case given.Name:
		// An object may keep the attributes of the one that it replaces.
		kept.xattrs = false
	}
	keptForTar := kept
	if !kept.timesAsTar {
		keptForTar.fileTimes, keptForTar.folderTimes = false, false
	}
	all := programs{
		"git": &git{}, "sqlite": &database{},
		"rsync": &rsync{source: source{features: kept}}, "tar": &tar{source: source{features: keptForTar}},
	}
	if daemon.Writes != harness.AnyWrites {
		delete(all, "sqlite")
	}
	if daemon.Name == "archivemount" {
		// 0.8 keeps the old file after a rename over it.
		delete(all, "git")
		delete(all, "rsync")
	}
	return all
}

func programTools() []string { return []string{"git", "rsync", "tar", "sqlite3"} }

func (all programs) jobs() []job {
	var jobs []job
	for _, name := range slices.Sorted(maps.Keys(all)) {
		jobs = append(jobs, job{name: name, run: func(d *desk) error {
			err := os.Mkdir(d.dir, 0o755)
			for err == nil && d.next() {
				err = all[name].step(d)
			}
			return err
		}})
	}
	return jobs
}

func (all programs) check(mount string) error {
	var problems error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if err := all[name].check(filepath.Join(mount, name)); err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", name, err))
		}
	}
	return problems
}

// run returns a command's output on one line. A complaint is a failure, whatever the exit status.
func run(argv ...string) (string, error) {
	result, err := harness.Run(harness.Command{Argv: argv, Env: []string{
		"LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_OPTIONAL_LOCKS=0",
		// A reflog needs appends, which not every daemon takes.
		"GIT_CONFIG_PARAMETERS='user.name=storm' 'user.email=storm@example.com' 'maintenance.auto=false' 'core.logAllRefUpdates=false'",
	}})
	if err == nil && result.Stderr != "" {
		err = fmt.Errorf("run %q: %s", argv, result.Stderr)
	}
	return strings.Join(strings.Fields(result.Stdout), " "), err
}

func expect(want string, argv ...string) error {
	got, err := run(argv...)
	if err == nil && got != want {
		err = fmt.Errorf("%q says %q, want %q", argv, got, want)
	}
	return err
}

// git commits to one of two repositories until that is full, and then starts the other afresh.
type git struct {
	steps        int
	repositories [2]repository
}

type repository struct {
	// log has the subjects of the commits, the latest first.
	log   []string
	files harness.Tree
}

func gitIn(dir string, args ...string) []string {
	return append([]string{"git", "-C", dir}, args...)
}

func (g *git) step(d *desk) error {
	const commitsEach, repackEvery = 24, 5
	slot := g.steps / commitsEach % len(g.repositories)
	r, dir := &g.repositories[slot], d.path(fmt.Sprint(slot))
	if g.steps%commitsEach == 0 {
		if err := r.renew(dir); err != nil {
			return err
		}
	}
	g.steps++
	name, subject := fmt.Sprintf("part-%d/file-%d", d.IntN(3), d.IntN(3)), fmt.Sprint(g.steps)
	r.files[name] = append(d.noise(8<<10), subject...)
	if err := (harness.Tree{name: r.files[name]}).Write(dir); err != nil {
		return err
	}
	r.log = slices.Insert(r.log, 0, subject)
	commands := [][]string{{"add", name}, {"commit", "--quiet", "--message", subject}}
	if g.steps%repackEvery == 0 {
		commands = append(commands, []string{"repack", "-adqn"}, []string{"pack-refs", "--all"})
	}
	for _, args := range commands {
		if _, err := run(gitIn(dir, args...)...); err != nil {
			return err
		}
	}
	return nil
}

func (r *repository) renew(dir string) error {
	if err := r.check(dir); err != nil {
		return err
	}
	*r = repository{files: harness.Tree{}}
	if _, err := run("rm", "-rf", dir); err != nil {
		return err
	}
	_, err := run("git", "init", "--quiet", "--template=", "--initial-branch=main", dir)
	return err
}

func (r *repository) check(dir string) error {
	if len(r.log) == 0 {
		return nil
	}
	problems := errors.Join(
		expect("", gitIn(dir, "fsck", "--full", "--strict")...),
		expect(strings.Join(r.log, " "), gitIn(dir, "log", "--format=%s")...),
		expect("", gitIn(dir, "status", "--porcelain")...))
	for name, want := range r.files {
		got, err := harness.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = harness.SameBytes(got, want)
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", name, err))
		}
	}
	return problems
}

func (g *git) check(dir string) error {
	return errors.Join(g.repositories[0].check(dir+"/0"), g.repositories[1].check(dir+"/1"))
}

// rsync keeps a copy of a source up to date.
type rsync struct {
	source
	copied snapshot
}

func (r *rsync) step(d *desk) (err error) {
	if err := errors.Join(r.check(d.dir), r.change(d)); err != nil {
		return err
	}
	argv := []string{"rsync", "-a", "--hard-links", "--delete", r.dir + "/", d.dir}
	if r.xattrs {
		argv = append(argv, "--xattrs")
	}
	if _, err := run(argv...); err != nil {
		return err
	}
	r.copied, err = r.snapshot(r.dir)
	return err
}

func (r *rsync) check(dir string) error { return r.compare(dir, r.copied) }

// tar unpacks each state of a source in the place of the oldest of three.
type tar struct {
	source
	steps    int
	unpacked [3]snapshot
}

func (t *tar) step(d *desk) (err error) {
	slot := t.steps % len(t.unpacked)
	t.steps++
	dir := d.path(fmt.Sprint(slot))
	if err := errors.Join(t.checkSlot(d.dir, slot), t.change(d)); err != nil {
		return err
	}
	archive := t.dir + ".tar"
	for _, argv := range [][]string{
		{"rm", "-rf", dir},
		{"mkdir", dir},
		{"tar", "--create", "--xattrs", "--file", archive, "--directory", t.dir, "."},
		{"tar", "--extract", "--xattrs", "--numeric-owner", "--delay-directory-restore", "--file", archive, "--directory", dir},
	} {
		if _, err := run(argv...); err != nil {
			return err
		}
	}
	t.unpacked[slot], err = t.snapshot(t.dir)
	return err
}

func (t *tar) checkSlot(dir string, slot int) error {
	if t.unpacked[slot] == nil {
		return nil
	}
	return t.compare(filepath.Join(dir, fmt.Sprint(slot)), t.unpacked[slot])
}

func (t *tar) check(dir string) (err error) {
	for slot := range t.unpacked {
		err = errors.Join(err, t.checkSlot(dir, slot))
	}
	return err
}

// database is SQLite. Each transaction adds a row, drops an old one, and raises a count that is never reset.
type database struct{ commits int }

const rowsKept = 200

func (b *database) step(d *desk) error {
	var script strings.Builder
	if b.commits == 0 {
		script.WriteString("CREATE TABLE rows (n INTEGER, filler BLOB); CREATE TABLE total (n INTEGER); INSERT INTO total VALUES (0);")
	}
	for range 3 {
		b.commits++
		fmt.Fprintf(&script, "BEGIN; INSERT INTO rows VALUES (%d, randomblob(300)); DELETE FROM rows WHERE n = %d; UPDATE total SET n = n + 1; COMMIT;",
			b.commits, b.commits-rowsKept)
	}
	return b.checkAfter(script.String(), d.dir)
}

func (b *database) check(dir string) error { return b.checkAfter("", dir) }

func (b *database) checkAfter(script, dir string) error {
	return expect(fmt.Sprintf("ok %d|%[1]d|%d %[2]d", min(b.commits, rowsKept), b.commits), "sqlite3", "-bail", "-batch", dir+"/db",
		script+"PRAGMA integrity_check; SELECT count(*), count(DISTINCT n), max(n) FROM rows; SELECT n FROM total")
}
