package wire

import "fmt"

// Notice is the kind of a notification.
type Notice int32

// The notifications that a daemon can send.
const (
	NoticePoll       Notice = 1
	NoticeInvalInode Notice = 2
	NoticeInvalEntry Notice = 3
	NoticeStore      Notice = 4
	NoticeRetrieve   Notice = 5
	NoticeDelete     Notice = 6
	NoticeResend     Notice = 7
	NoticeIncEpoch   Notice = 8
	NoticePrune      Notice = 9
)

func (n Notice) check(body []byte) error {
	var least int
	switch n {
	case NoticeResend, NoticeIncEpoch:
	case NoticePoll:
		least = 8
	case NoticeInvalEntry, NoticePrune:
		least = 16
	case NoticeInvalInode, NoticeStore, NoticeDelete:
		least = 24
	case NoticeRetrieve:
		least = 32
	default:
		return fmt.Errorf("unknown notification %d", n)
	}
	if len(body) < least {
		return fmt.Errorf("notification %d has %d bytes of the %d it needs", n, len(body), least)
	}
	return nil
}

// NodesAt returns where the node IDs are in a notification that ParseReply accepted.
func (r Reply) NodesAt() []int {
	switch r.Notice {
	case NoticeInvalInode, NoticeInvalEntry, NoticeStore:
		return []int{0}
	case NoticeDelete:
		return []int{0, 8}
	case NoticeRetrieve:
		return []int{8}
	case NoticePrune:
		var offsets []int
		for at := 16; at+8 <= len(r.Body); at += 8 {
			offsets = append(offsets, at)
		}
		return offsets
	default:
		return nil
	}
}

// Notification returns a whole notification message.
func Notification(n Notice, body []byte) []byte {
	return append(Encode(OutHeader{Len: uint32(OutHeaderSize + len(body)), Error: int32(n)}), body...)
}
