package wrapped_test

import (
	"fmt"
	"testing"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// smallFiles writes and closes numbered files, and reads earlier ones, until SIGUSR1. Then it idles.
// It uses dd, which reports a failed close where the shell would not.
const smallFiles = `
trap exit TERM
trap 'stop=1' USR1
n=0
while [ -z "$stop" ]; do
	n=$((n + 1))
	echo "file $n" | dd of="$1/small-$n" status=none || exit
	echo "level=INFO msg=wrote record=$n"
	earlier=$(((n + 1) / 2))
	text=$(cat "$1/small-$earlier")
	[ "$text" = "file $earlier" ] || { echo "small-$earlier reads '$text'"; exit 1; }
	echo "level=INFO msg=read"
	sleep 0.3
done
echo "level=INFO msg=finished"
sleep 86400 &
wait
`

// heldFile is the file that an application holds open, and the name of the pod that does.
const heldFile = "records"

// application is two pods on one volume. One holds a file open and appends to it, and the other
// writes and closes small files. Each ends at its first error.
type application struct {
	*user
	volume      *lab.Volume
	held, small *lab.Workload
}

func (u *user) startApplication(t *testing.T) *application {
	t.Helper()
	a := &application{user: u, volume: u.newVolume(t, "data")}
	a.held = u.start(t, lab.App{Name: heldFile, Claim: a.volume.Claim}.Writer())
	a.small = u.start(t, lab.App{Name: "small", Claim: a.volume.Claim, Command: []string{"sh", "-c", smallFiles, "-", lab.MountPath}}.Pod())
	a.goesOn(t)
	return a
}

// goesOn waits until both pods have written and read again, with no error so far.
func (a *application) goesOn(t *testing.T) {
	t.Helper()
	suite.Check(t, lab.Together([]*lab.Workload{a.held, a.small}, func(w *lab.Workload) error { return w.AwaitProgress(t.Context()) }))
}

// finish ends the writing, and waits until the store has all that was acknowledged. One pod stays,
// and with it the mount: a driver may drop the uploads that are due when it unmounts.
func (a *application) finish(t *testing.T) {
	t.Helper()
	ctx := t.Context()
	suite.Check(t, cluster.Delete(ctx, a.held.Pod))
	suite.Must(cluster.Exec(ctx, a.small.Pod, "kill", "-USR1", "1"))(t)
	records, files := suite.Must(a.held.AwaitEnd(ctx))(t), suite.Must(a.small.AwaitEnd(ctx))(t)
	suite.Check(t, lab.Await(ctx, "the store to have all that was written", func() error {
		for _, span := range files {
			for n := span.First; n <= span.Last; n++ {
				data, err := a.store.Read(a.volume, fmt.Sprintf("small-%d", n))
				if err != nil {
					return fmt.Errorf("read small-%d: %w", n, err)
				}
				if string(data) != fmt.Sprintf("file %d\n", n) {
					return fmt.Errorf("small-%d has %q", n, data)
				}
			}
		}
		return lab.Holds(a.store, a.volume, heldFile, records)
	}))
	t.Logf("the store has all %d records and %d small files", records.Len(), files.Len())
}
