package storm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/harness"
)

func TestSQLiteCommitsThroughAStorm(t *testing.T) {
	for _, daemon := range []harness.Daemon{harness.SSHFS(), harness.Bindfs()} {
		t.Run(daemon.Name, func(t *testing.T) {
			harness.Require(t, "sqlite3")
			storm(t, daemon, []job{sqlite()}, kills(t), harness.RoleDaemon)
		})
	}
}

// sqlite commits numbered rows, one to a transaction. The table has no key, so a
// row that is applied twice shows in the count.
func sqlite() job {
	return job{name: "sqlite", run: func(d *desk) error {
		query := func(sql string) (string, error) {
			result, err := harness.Run(harness.Command{Argv: []string{"sqlite3", "-bail", "-batch", d.path("db"), sql}})
			return strings.Join(strings.Fields(result.Stdout), " "), err
		}
		if _, err := query("CREATE TABLE rows (n INTEGER, filler BLOB)"); err != nil {
			return err
		}
		rows := 0
		for d.next() {
			var batch strings.Builder
			for range 10 {
				rows++
				fmt.Fprintf(&batch, "INSERT INTO rows VALUES (%d, randomblob(200));", rows)
			}
			if _, err := query(batch.String()); err != nil {
				return err
			}
		}
		got, err := query("PRAGMA integrity_check; SELECT count(*), count(DISTINCT n), max(n) FROM rows")
		if err != nil {
			return err
		}
		if want := fmt.Sprintf("ok %d|%[1]d|%[1]d", rows); got != want {
			return fmt.Errorf("the database says %q, want %q", got, want)
		}
		d.want["db"], err = harness.ReadFile(d.path("db"))
		return err
	}}
}
