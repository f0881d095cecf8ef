package workload

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

func records(numbers ...Seq) []byte {
	var file []byte
	for _, seq := range numbers {
		file = Record{Seq: seq, Ack: seq - 1}.Append(file)
	}
	return file
}

func members(s Set) []Seq {
	var all []Seq
	for _, span := range s {
		for seq := span.First; seq <= span.Last; seq++ {
			all = append(all, seq)
		}
	}
	return all
}

func TestVersionOneOfTheFormatIsFixed(t *testing.T) {
	const want = "belay/v1 seq=0000000000000007 ack=0000000000000005 crc=1230253b\n"
	if got := string(Record{Seq: 7, Ack: 5}.Append(nil)); got != want || len(got) != RecordSize {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestVerifyNamesEachKindOfDamage(t *testing.T) {
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"intact":     {records(1, 2, 3), ""},
		"extra":      {records(1, 2, 3, 4), ""},
		"empty":      {nil, "3 lost (1-3)"},
		"gap":        {records(1, 3), "1 lost (2)"},
		"lost tail":  {records(1), "2 lost (2-3)"},
		"doubled":    {records(1, 2, 2, 3), "1 doubled (2)"},
		"reordered":  {records(1, 3, 2), "1 out of order (2)"},
		"hole":       {slices.Concat(records(1), make([]byte, RecordSize), records(3)), "1 lost (2), 64 corrupt bytes"},
		"torn write": {slices.Concat(records(1), records(2)[:20], records(2, 3)), "20 corrupt bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			verdict, err := Verify(iotest.OneByteReader(bytes.NewReader(c.file)), Set{{1, 3}})
			if err != nil {
				t.Fatal(err)
			}
			got := ""
			if damage := verdict.Err(); damage != nil {
				got = strings.TrimPrefix(damage.Error(), "damaged records: ")
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestEveryFlippedBitIsCorruption(t *testing.T) {
	for bit := range RecordSize * 8 {
		file := records(1, 2, 3)
		file[RecordSize+bit/8] ^= 1 << (bit % 8)
		got, err := VerifyAlone(bytes.NewReader(file))
		want := Report{Present: Set{{1, 1}, {3, 3}}, Lost: Set{{2, 2}}, CorruptBytes: RecordSize}
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Fatalf("bit %d: error %v, verdict (-want +got):\n%s", bit, err, diff)
		}
	}
}

func TestAFailedReadIsNotAVerdict(t *testing.T) {
	broken := io.MultiReader(bytes.NewReader(records(1)), iotest.ErrReader(io.ErrClosedPipe))
	if _, err := Verify(broken, Set{{1, 1}}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the read's error", err)
	}
}

func TestVerifyFindsExactlyTheDamageThatWasDone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var file []byte
		var acknowledged Set
		var want Report
		for seq := range Seq(rapid.IntRange(0, 60).Draw(t, "records")) {
			seq++
			line := Record{Seq: seq, Ack: acknowledged.Max()}.Append(nil)
			copies := rapid.IntRange(0, 3).Draw(t, "copies")
			torn := rapid.IntRange(0, RecordSize-1).Draw(t, "torn bytes")
			file = slices.Concat(file, line[:torn], bytes.Repeat(line, copies))
			want.CorruptBytes += int64(torn)
			if rapid.Bool().Draw(t, "acknowledged") {
				acknowledged.Add(seq)
				if copies == 0 {
					want.Lost.Add(seq)
				}
			}
			if copies > 0 {
				want.Present.Add(seq)
			}
			if copies > 1 {
				want.Doubled.Add(seq)
			}
		}
		got, err := Verify(bytes.NewReader(file), acknowledged)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Fatalf("error %v, verdict (-want +got):\n%s", err, diff)
		}
	})
}

func TestAFileAloneDoesNotBlameFailedWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var file []byte
		var ack Seq
		for i, succeeded := range rapid.SliceOf(rapid.Bool()).Draw(t, "outcomes") {
			record := Record{Seq: Seq(i + 1), Ack: ack}
			if succeeded || rapid.Bool().Draw(t, "applied all the same") {
				file = record.Append(file)
			}
			if succeeded {
				ack = record.Seq
			}
		}
		verdict, err := VerifyAlone(bytes.NewReader(file))
		if err := errors.Join(err, verdict.Err()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func() (Set, map[Seq]bool) {
			var set Set
			model := map[Seq]bool{}
			for _, first := range rapid.SliceOf(rapid.Uint64Range(1, 60)).Draw(t, "starts") {
				span := Span{Seq(first), Seq(first + rapid.Uint64Range(0, 6).Draw(t, "length"))}
				set.addSpan(span)
				for _, seq := range members(Set{span}) {
					model[seq] = true
				}
			}
			return set, model
		}
		a, model := draw()
		b, removed := draw()
		maps.DeleteFunc(model, func(seq Seq, _ bool) bool { return removed[seq] })
		got := a.without(b)
		if diff := cmp.Diff(slices.Sorted(maps.Keys(model)), members(got), cmpopts.EquateEmpty()); diff != "" || got.Len() != uint64(len(model)) {
			t.Fatalf("%v without %v has %d members (-want +got):\n%s", a, b, got.Len(), diff)
		}
	})
}

// FuzzVerify puts arbitrary bytes between two records.
func FuzzVerify(f *testing.F) {
	f.Add([]byte(nil))
	f.Add(records(2, 2, maxSeq))
	f.Add(records(2)[:RecordSize-1])
	f.Add([]byte("belay/v2 seq=1\n"))
	f.Fuzz(func(t *testing.T, noise []byte) {
		file := slices.Concat(records(1), noise, records(3))
		verdict, err := VerifyAlone(bytes.NewReader(file))
		if err != nil {
			t.Fatal(err)
		}
		if !verdict.Present.Contains(1) || !verdict.Present.Contains(3) {
			t.Errorf("the noise hid an intact record: present are %v", verdict.Present)
		}
		intact := int64(len(file)) - verdict.CorruptBytes
		least := int64(verdict.Present.Len()+verdict.Doubled.Len()) * RecordSize
		if intact%RecordSize != 0 || intact < least || len(verdict.Doubled) == 0 && intact != least {
			t.Errorf("%d bytes are not accounted for by %+v", len(file), verdict)
		}
		if rest := verdict.Lost.without(verdict.Present); !slices.Equal(rest, verdict.Lost) {
			t.Errorf("records are both lost and present: %+v", verdict)
		}
	})
}
