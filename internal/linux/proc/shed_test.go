package proc

import (
	"slices"
	"testing"
)

const sampleMaps = `00400000-00500000 r-xp 00000000 fe:00 12 /usr/bin/be lay
Rss:                 900 kB
Anonymous:             0 kB
VmFlags: rd ex mr mw me sd
00500000-00501000 r--p 00100000 fe:00 12 /usr/bin/be lay
Anonymous:             4 kB
00501000-00502000 rw-p 00101000 fe:00 12 /usr/bin/be lay
Anonymous:             0 kB
7f0000000000-7f0000001000 r--s 00000000 00:01 9 /memfd:state (deleted)
Anonymous:             0 kB
7f0000001000-7f0000002000 r-xp 00000000 00:00 0 [vdso]
Anonymous:             0 kB
`

func TestOnlyWhatItsFileHoldsIsShed(t *testing.T) {
	if got := unchangedAreas(sampleMaps); !slices.Equal(got, []area{{0x400000, 0x500000}}) {
		t.Fatalf("got %x", got)
	}
}

func FuzzUnchangedAreas(f *testing.F) {
	f.Add(sampleMaps)
	f.Fuzz(func(t *testing.T, smaps string) {
		if areas := unchangedAreas(smaps); slices.ContainsFunc(areas, func(a area) bool { return a.start >= a.end }) {
			t.Fatalf("got %x", areas)
		}
	})
}
