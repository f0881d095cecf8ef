package inpod

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/keep"
	"github.com/belay-storage/belay/internal/linux/link"
	"github.com/belay-storage/belay/internal/relay"
)

// acknowledgement is a person's message to the relay that has the mount.
type acknowledgement struct {
	Version int `json:"version"`
	// Paths are those of relay.Relay.Acknowledge, which need not be UTF-8.
	Paths [][]byte `json:"paths"`
}

// receipt answers an acknowledgement.
type receipt struct {
	Version int    `json:"version"`
	Count   int    `json:"count"`
	Error   string `json:"error,omitempty"`
}

// Acknowledge is onhost.Client.Acknowledge for a volume. It works in the relay's container of any of its mount pods.
func Acknowledge(holderDir string, files []string) (int, error) {
	paths, err := keep.PathsInMount(files)
	if err != nil {
		return 0, err
	}
	message := acknowledgement{Version: protocolVersion}
	for _, path := range paths {
		message.Paths = append(message.Paths, []byte(path))
	}
	var answer receipt
	conn, err := link.Dial[receipt, acknowledgement](filepath.Join(holderDir, acknowledgeSocket))
	if err == nil {
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(sendPatience))
		err = conn.Send(message)
	}
	if err == nil {
		answer, _, err = conn.Receive()
	}
	if err != nil {
		return 0, fmt.Errorf("no relay of this volume answers: run this in the container relay of its mount pod, while it is mounted: %w", err)
	}
	if answer.Error != "" {
		return 0, errors.New(answer.Error)
	}
	return answer.Count, nil
}

// takeAcknowledgements serves Acknowledge until stop is called.
func (t *turn) takeAcknowledgements(core *relay.Relay, atRiskNote *keep.AtRiskWriter) (stop func()) {
	listener, err := link.Listen(filepath.Join(t.holderDir, acknowledgeSocket), 0o600)
	if err != nil {
		t.log.Warn("losses cannot be acknowledged until the relay restarts", "error", err)
		return func() {}
	}
	go link.Accept(listener, func(conn *link.Conn[acknowledgement, receipt]) {
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(sendPatience))
		asked, fds, err := conn.Receive()
		link.CloseAll(fds...)
		answer := receipt{Version: protocolVersion}
		if err == nil {
			answer.Count, err = asked.apply(core)
			atRiskNote.Refresh()
		}
		if err != nil {
			answer.Error = err.Error()
		}
		_ = conn.Send(answer) // The person has gone, which undoes nothing.
	})
	return func() { _ = listener.Close() }
}

func (a acknowledgement) apply(core *relay.Relay) (int, error) {
	if err := checkVersion(a.Version); err != nil {
		return 0, err
	}
	paths := make([]string, len(a.Paths))
	for i, path := range a.Paths {
		paths[i] = string(path)
	}
	ctx, cancel := context.WithTimeout(context.Background(), keep.RelayPatience)
	defer cancel()
	return core.Acknowledge(ctx, paths)
}
