package supervise

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestBackoffSparesKillsAndSlowsFailures(t *testing.T) {
	var b Backoff
	for kill := range 1000 {
		if delay := b.Worked(time.Millisecond); delay > 50*time.Millisecond || kill == 0 && delay != 0 {
			t.Fatalf("kill %d is followed by %v", kill, delay)
		}
	}
	var delays []time.Duration
	for range 100 {
		delays = append(delays, b.Failed())
	}
	if !slices.IsSorted(delays) || delays[0] != 0 || delays[99] != MaxDelay {
		t.Errorf("failures are followed by %v", delays)
	}
	if b.Worked(time.Hour) != 0 || b.Failed() != 0 {
		t.Error("a good run does not wipe the slate")
	}
}

func TestLogDropsLinesRatherThanWait(t *testing.T) {
	reader, writer := io.Pipe()
	log, sink := NewLog(writer)
	for range 1000 {
		log.Info(strings.Repeat("x", 1000))
	}
	go func() {
		sink.writer.Flush(time.Minute)
		_ = writer.Close()
	}()
	if text, err := io.ReadAll(reader); err != nil || !strings.Contains(string(text), "lines of the log were dropped") {
		t.Errorf("%d bytes and %v, with no word of the dropped lines", len(text), err)
	}
}

func TestOutputHidesEveryLineOfASecret(t *testing.T) {
	var log strings.Builder
	output, err := NewOutput("daemon", &log, false, "open", "opensesame", "first line\r\nsecond line\n", "1")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := unix.Write(output.FD, []byte("key=opensesame try 1\nbad key first line\nsecond line\n")); err != nil {
		t.Fatal(err)
	}
	if got, want := output.Finish(), "key=[secret] try 1\nbad key [secret]\n[secret]"; got != want || strings.Contains(log.String(), "sesame") {
		t.Errorf("the tail is %q and the log %q, want %q", got, log.String(), want)
	}
}

func TestCauseIsKeptAndTheUsageTextLeftOut(t *testing.T) {
	help := strings.Repeat("  -flag string\n    \tdoes something\n", 40)
	for said, want := range map[string]string{
		"flag provided but not defined: -x\nUsage of fs:\n" + help:          "flag provided but not defined: -x",
		"Incorrect Usage: no -x\n\nNAME:\n   fs\nUSAGE:\n" + help:           "Incorrect Usage: no -x",
		"usage: fs [-h]\n" + help + "fs: error: unrecognized arguments: -x": "fs: error: unrecognized arguments: -x",
		"no -x\nusage: fs DIR\n":   "no -x",
		"usage: fs DIR\n":          "usage: fs DIR",
		"connecting\nno such host": "connecting\nno such host",
	} {
		output, err := NewOutput("fs", io.Discard, false)
		if err != nil {
			t.Fatal(err)
		}
		output.take([]byte(said), true)
		if got := output.WithoutUsage(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
