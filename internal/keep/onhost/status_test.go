package onhost

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/relay"
)

func TestLongListsFitTheirMessages(t *testing.T) {
	path := strings.Repeat("\x01", 4000)
	status := relay.Status{Lost: slices.Repeat([]string{path}, 2000), Files: slices.Repeat([]relay.FileStatus{{Path: path}}, 2000)}
	answer := answerOf(status)
	text, err := json.Marshal(answer)
	if err != nil || len(text) > 42<<20 || answer.LostCount != 2000 || len(answer.Status.Lost) == 0 {
		t.Errorf("the answer has %d bytes, and counts %d: %v", len(text), answer.LostCount, err)
	}
	if message := answer.losses().String(); len(message) > 1000 || !strings.Contains(message, "and 1999 more") {
		t.Errorf("the message is %q", message)
	}
}
