//go:build linux

package cli

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/keep/onhost"
	"github.com/belay-storage/belay/internal/relay"
)

func TestStatusTableShowsFilesInDangerAsPlainText(t *testing.T) {
	var out strings.Builder
	err := writeStatusTable(&out, []onhost.Status{{
		Mountpoint: "/mnt/\x1b[2J", State: onhost.Recovering, Daemon: "a\tb", LastExit: "x\ny", UndurableBytes: 3 << 19,
		Files: []relay.FileStatus{{Path: "safe", Protection: relay.Protected}, {Path: "big\r", Protection: relay.Unprotected}},
	}}, false)
	text := out.String()
	if err != nil || strings.ContainsAny(text, "\x1b\t\r") || strings.Count(text, "\n") != 5 ||
		!strings.Contains(text, "1.5 MiB") || !strings.Contains(text, "unprotected") || strings.Contains(text, "safe") {
		t.Errorf("got %v and:\n%s", err, text)
	}
}
