package pooled

import (
	"testing"

	"pgregory.net/rapid"
)

func TestOnlyGrowthBeyondTheSizeStopsAVolume(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		bytes := rapid.Int64Range(0, 1<<50)
		size, found, used := 1+bytes.Draw(t, "size"), bytes.Draw(t, "found"), bytes.Draw(t, "used")
		switch got, most := judge(used, found, size), max(size, found); {
		case used <= size && got != Fits, used <= found && got == Overflowing, used > most+size/100+1<<20 && got != Overflowing:
			t.Fatalf("it is judged %d", got)
		}
	})
}
