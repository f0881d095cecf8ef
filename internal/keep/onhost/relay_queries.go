package onhost

import (
	"context"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// question is what a holder wants to know from its relay. Each is answered with a status.
type question string

const (
	questionStatus      question = "status"
	questionAcknowledge question = "acknowledge"
	// questionLastStatus also leaves the list of losses beside the rescue folder.
	questionLastStatus question = "last-status"
	// questionAbandon is questionLastStatus after relay.Relay.Abandon.
	questionAbandon question = "abandon"
)

func (q question) patience() time.Duration {
	if q == questionAbandon {
		return keep.RescuePatience
	}
	return keep.RelayPatience
}

// relayQuery asks for a relayAnswer with the same number. They have a link of their own,
// where they cannot fill the way of commands to a stopped relay.
type relayQuery struct {
	Number   uint64     `json:"number"`
	Question question   `json:"question"`
	Paths    []verbatim `json:"paths,omitempty"`
}

type relayAnswer struct {
	Number uint64 `json:"number"`
	// Status has its lists cut to fit a message, and LostCount is how long Lost was.
	Status       relay.Status `json:"status"`
	LostCount    int          `json:"lostCount,omitempty"`
	Acknowledged int          `json:"acknowledged,omitempty"`
	// List is the file that names every loss, if one was written.
	List string `json:"list,omitempty"`
}

func answerOf(status relay.Status) relayAnswer {
	count := len(status.Lost)
	status.Lost = fitting(status.Lost, pathSize)
	status.Files = fitting(status.Files, func(file relay.FileStatus) int { return pathSize(file.Path) })
	return relayAnswer{Status: status, LostCount: count}
}

func (a relayAnswer) losses() keep.Losses {
	losses := Status{Lost: a.Status.Lost, LostCount: a.LostCount, Rescue: a.Status.Rescue, Damage: a.Status.Damage}.Losses()
	losses.List = a.List
	return losses
}

// fitting returns as much of a list as may go into a message, which holds 64 MiB and three lists.
func fitting[T string | relay.FileStatus](list []T, size func(T) int) []T {
	room := 20 << 20
	for i, item := range list {
		if room -= size(item); room < 0 {
			return list[:i]
		}
	}
	return list
}

// pathSize bounds the JSON of a path, with the rest of a relay.FileStatus.
func pathSize(path string) int {
	const escape, rest = len(`\u0000`), 72
	size := rest
	for _, b := range []byte(path) {
		if size++; b < ' ' || b > '~' || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&' {
			size += escape
		}
	}
	return size
}

func answerQueries(r *relay.Relay, queries *link.Conn[relayQuery, relayAnswer], atRisk *keep.AtRiskWriter, rescue string) {
	for {
		query, _, err := queries.Receive()
		if err != nil {
			return
		}
		if answer, err := query.answer(r, rescue); err == nil {
			answer.Number = query.Number
			_ = queries.Send(answer) // The holder's own patience covers a failure.
		}
		if query.Question == questionAcknowledge {
			atRisk.Refresh()
		}
	}
}

func (q relayQuery) answer(r *relay.Relay, rescue string) (relayAnswer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), q.Question.patience())
	defer cancel()
	switch q.Question {
	case questionAcknowledge:
		count, err := r.Acknowledge(ctx, convert[string](q.Paths))
		return relayAnswer{Acknowledged: count}, err
	case questionStatus:
		status, err := r.Status(ctx)
		return answerOf(status), err
	default:
		status, list, err := keep.Account(ctx, r, rescue, q.Question == questionAbandon)
		answer := answerOf(status)
		answer.List = list
		return answer, err
	}
}
