package workload

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Report is the verdict on a file of records.
type Report struct {
	// Present are the records that the file holds intact.
	Present Set
	// Lost were acknowledged and are not present.
	Lost Set
	// Doubled are present more than once.
	Doubled Set
	// Reordered first appear after a record with a higher number.
	Reordered Set
	// CorruptBytes counts the bytes that belong to no intact record. A corrupt
	// record's number cannot be trusted, so if it was acknowledged it is also lost.
	CorruptBytes int64
}

// Err describes the damage, or returns nil if there is none.
func (r Report) Err() error {
	var damage []string
	for _, kind := range []struct {
		name string
		set  Set
	}{{"lost", r.Lost}, {"doubled", r.Doubled}, {"out of order", r.Reordered}} {
		if len(kind.set) > 0 {
			damage = append(damage, fmt.Sprintf("%d %s (%s)", kind.set.Len(), kind.name, kind.set))
		}
	}
	if r.CorruptBytes > 0 {
		damage = append(damage, fmt.Sprintf("%d corrupt bytes", r.CorruptBytes))
	}
	if len(damage) == 0 {
		return nil
	}
	return errors.New("damaged records: " + strings.Join(damage, ", "))
}

// Verify reads a file of records and judges it against the records whose writes
// were acknowledged. A record whose write failed may be present or absent.
func Verify(file io.Reader, acknowledged Set) (Report, error) {
	found, err := scan(file)
	return found.judge(acknowledged), err
}

// VerifyAlone is Verify without the writer's knowledge: it takes what was
// acknowledged from the records. It cannot see that a file's last records are lost.
func VerifyAlone(file io.Reader) (Report, error) {
	found, err := scan(file)
	return found.judge(found.acknowledged()), err
}

// contents is what a scan saw, before any judgement.
type contents struct {
	present, doubled, reordered Set
	// failed are the records whose writes, as later records testify, failed.
	failed       Set
	corruptBytes int64
	// head is the start of the file.
	head []byte
}

func scan(file io.Reader) (contents, error) {
	var found contents
	in := bufio.NewReaderSize(file, 128<<10)
	for {
		window, err := in.Peek(RecordSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return found, fmt.Errorf("read the records: %w", err)
		}
		if len(window) == 0 {
			return found, nil
		}
		if found.head == nil {
			found.head = bytes.Clone(window)
		}
		step := RecordSize
		if record, ok := parseRecord(window); ok {
			found.add(record)
		} else {
			// A torn write shifts what follows, so the next record may start anywhere.
			step = len(window)
			if next := bytes.IndexByte(window[1:], magic[0]); next >= 0 {
				step = next + 1
			}
			found.corruptBytes += int64(step)
		}
		if _, err := in.Discard(step); err != nil {
			return found, fmt.Errorf("read the records: %w", err)
		}
	}
}

func (c *contents) add(record Record) {
	if !c.present.Add(record.Seq) {
		c.doubled.Add(record.Seq)
	} else if record.Seq < c.present.Max() {
		c.reordered.Add(record.Seq)
	}
	if record.Ack+1 < record.Seq {
		c.failed.addSpan(Span{record.Ack + 1, record.Seq - 1})
	}
}

// acknowledged is every record up to the last, but for those known to have failed.
func (c *contents) acknowledged() Set {
	if len(c.present) == 0 {
		return nil
	}
	return Set{{1, c.present.Max()}}.without(c.failed)
}

func (c *contents) judge(acknowledged Set) Report {
	return Report{
		Present:      c.present,
		Lost:         acknowledged.without(c.present),
		Doubled:      c.doubled,
		Reordered:    c.reordered,
		CorruptBytes: c.corruptBytes,
	}
}

// ErrForeign means that a file holds something other than this version's records.
var ErrForeign = errors.New("refusing to append to it")

// checkOurs refuses a file that appending would spoil. One with a torn first
// record and nothing else is ours.
func (c *contents) checkOurs() error {
	n := min(len(c.head), len(magic))
	switch {
	case c.present.Max() == maxSeq:
		return fmt.Errorf("it has used every record number: %w", ErrForeign)
	case len(c.present) > 0 || string(c.head[:n]) == magic[:n]:
		return nil
	case bytes.HasPrefix(c.head, []byte(family)):
		return fmt.Errorf("its records are of a version that this belay does not know: %w", ErrForeign)
	default:
		return fmt.Errorf("it is not empty and holds no workload records: %w", ErrForeign)
	}
}
