package workload

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strconv"
)

// RecordSize divides the page size, so the kernel never splits a record between requests.
const RecordSize = 64

const (
	family = "belay/v"
	// magic starts each record of the one version that this package reads and writes.
	magic = family + "1 "
	// maxSeq is the highest number that fits in a record.
	maxSeq Seq = 9_999_999_999_999_999

	seqDigits = 16
	seqAt     = len(magic + "seq=")
	ackAt     = seqAt + seqDigits + len(" ack=")
)

// Seq numbers the records of a file from 1.
type Seq uint64

// Record is one line of a workload's file.
type Record struct {
	Seq Seq
	// Ack is the last record before this one whose write succeeded, or 0. The
	// writes between the two failed, so those records may be present or absent.
	Ack Seq
}

// Append adds the record's RecordSize bytes to buffer.
func (r Record) Append(buffer []byte) []byte {
	start := len(buffer)
	buffer = fmt.Appendf(buffer, magic+"seq=%016d ack=%016d", r.Seq, r.Ack)
	return fmt.Appendf(buffer, " crc=%08x\n", crc32.ChecksumIEEE(buffer[start:]))
}

// parseRecord decodes the record at the start of data. It accepts only what Append
// would have written.
func parseRecord(data []byte) (Record, bool) {
	if len(data) < RecordSize || !bytes.HasPrefix(data, []byte(magic)) {
		return Record{}, false
	}
	seq, seqErr := strconv.ParseUint(string(data[seqAt:seqAt+seqDigits]), 10, 64)
	ack, ackErr := strconv.ParseUint(string(data[ackAt:ackAt+seqDigits]), 10, 64)
	if seqErr != nil || ackErr != nil || ack >= seq {
		return Record{}, false
	}
	record := Record{Seq: Seq(seq), Ack: Seq(ack)}
	return record, bytes.Equal(record.Append(make([]byte, 0, RecordSize)), data[:RecordSize])
}
