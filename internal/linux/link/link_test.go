package link

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pair(t *testing.T) (a, b *Conn[string, string]) {
	t.Helper()
	a, fd, err := Pair[string, string]()
	check(t, err)
	b, err = Adopt[string, string](fd)
	check(t, err)
	t.Cleanup(a.Close)
	t.Cleanup(b.Close)
	return a, b
}

func TestMessageOfAnySizeArrivesWithItsDescriptors(t *testing.T) {
	a, b := pair(t)
	var pipe [2]int
	check(t, unix.Pipe2(pipe[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	defer CloseAll(pipe[:]...)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 30).Draw(t, "packets")*(packetSize-headerSize) + rapid.IntRange(-4, 4).Draw(t, "beyond")
		want, count := strings.Repeat("x", max(size, 0)), rapid.IntRange(0, 2).Draw(t, "descriptors")
		sent := make(chan error)
		go func() { sent <- a.Send(want, pipe[:count]...) }()
		got, fds, err := b.Receive()
		defer CloseAll(fds...)
		check(t, errors.Join(err, <-sent))
		if got != want || len(fds) != count {
			t.Fatalf("got %d bytes and %d descriptors", len(got), len(fds))
		}
		for _, fd := range fds {
			status, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
			own, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
			if status&unix.O_NONBLOCK == 0 || own&unix.FD_CLOEXEC == 0 {
				t.Fatalf("a descriptor has the flags %#x and %#x", status, own)
			}
		}
	})
}

func TestLastWordsOfADeadPeerArrive(t *testing.T) {
	a, b := pair(t)
	check(t, errors.Join(b.Send("never read"), a.Send("last words")))
	_, err := a.socket.Write([]byte{version, firstPacket, '"', 'h', 'a', 'l', 'f'})
	check(t, err)
	a.Close()
	if got, _, err := b.Receive(); got != "last words" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, _, err := b.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("half a message gives %q, %v", got, err)
	}
}

func TestUnknownVersionIsRefused(t *testing.T) {
	a, b := pair(t)
	_, err := a.socket.Write([]byte{version + 1, firstPacket | lastPacket, '"', '"'})
	check(t, err)
	if _, _, err := b.Receive(); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("got %v", err)
	}
}

func FuzzAssemble(f *testing.F) {
	f.Add([]byte("so far"), []byte{version, lastPacket, 'x'})
	f.Add([]byte{}, []byte{version})
	f.Fuzz(func(t *testing.T, body, packet []byte) {
		whole, done, err := assemble(bytes.Clone(body), packet) // The fuzzer's slices may share memory.
		if err != nil && done || err == nil && !bytes.HasSuffix(whole, packet[headerSize:]) {
			t.Errorf("got %q, %v, %v", whole, done, err)
		}
	})
}
