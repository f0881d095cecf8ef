package try

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/daemons"
)

func TestPrintedTraitsHaveNoDurabilityThatTheEvidenceLacks(t *testing.T) {
	honest := &WithoutBelay{DurableAt: []Moment{AtWrite, AtFsync, AtClose, AtExit}}
	syncs := &WithoutBelay{Forgets: []Change{ChangeWrite}, DurableAt: []Moment{AtFsync, AtClose, AtExit}}
	closes := &WithoutBelay{Forgets: []Change{ChangeWrite, ChangeFsync}, DurableAt: []Moment{AtClose, AtExit}}
	for _, c := range []struct {
		declared, want daemons.Durability
		seen           *WithoutBelay
	}{
		{"", daemons.AtExit, honest},
		{daemons.AtOnce, daemons.AtOnce, honest},
		{daemons.AtOnce, "", syncs},
		{daemons.AtFsync, daemons.AtFsync, syncs},
		{daemons.AtFsync, "", closes},
		{daemons.AtFsync, "", &WithoutBelay{Forgets: []Change{ChangeXattr}, DurableAt: syncs.DurableAt}},
		{daemons.AtFsync, "", &WithoutBelay{DurableAt: closes.DurableAt}}, // fsync is not supported.
		{daemons.AtLastClose, daemons.AtLastClose, closes},
		{daemons.AtLastClose, "", &WithoutBelay{Forgets: []Change{ChangeCreate}, DurableAt: []Moment{AfterClose, AtExit}}},
		{daemons.AtLastClose, "", nil},
	} {
		declared := &daemons.Traits{Durable: c.declared, QuickExit: new(c.declared != "")}
		r := Result{UnderBelay: UnderBelay{Held: true}, WithoutBelay: c.seen, Traits: daemons.Identify("", "myfs", declared).Traits()}
		r.judgeTraits(declared)
		var out strings.Builder
		if err := r.Render(&out); err != nil {
			t.Fatal(err)
		}
		_, printed, _ := strings.Cut(out.String(), "--traits\n")
		saved, err := daemons.ParseTraits([]byte(printed))
		if err != nil || saved.Durable != c.want || (r.Err() != nil) != (c.want == "") {
			t.Errorf("%q with the evidence %+v gives %v, %v and:\n%s", c.declared, c.seen, err, r.Err(), &out)
		}
	}
}
