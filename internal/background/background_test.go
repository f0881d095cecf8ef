package background

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/test/harness"
)

// readVariable lists the descriptors that the child reads. It fails with what they held.
const readVariable = "TEST_READ"

func TestMain(m *testing.M) {
	waiter, _ := FindWaiter()
	if waiter == nil {
		os.Exit(m.Run())
	}
	var read []byte
	for number := range strings.FieldsSeq(os.Getenv(readVariable)) {
		text, _ := os.ReadFile("/proc/self/fd/" + number)
		read = append(read, text...)
	}
	if len(read) == 0 {
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
	}
	waiter.Fail(errors.New(string(read)))
}

func start(t *testing.T) error {
	t.Helper()
	log, err := OpenLog(t.TempDir(), "/mnt")
	harness.Check(t, err)
	defer log.Close()
	_, err = Start(t.Context(), log, io.Discard)
	return err
}

func TestInheritedDescriptorsKeepTheirNumbers(t *testing.T) {
	var numbers string
	for _, least := range []int{3, 3, 20, 21, 63} {
		r, w, err := os.Pipe()
		harness.Check(t, err)
		fd, err := unix.FcntlInt(r.Fd(), unix.F_DUPFD, least)
		harness.Check(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		number := strconv.Itoa(fd) + " "
		_, err = w.WriteString(number)
		harness.Check(t, errors.Join(err, w.Close(), r.Close()))
		numbers += number
	}
	t.Setenv(readVariable, numbers)
	if err := start(t); err == nil || err.Error() != numbers {
		t.Fatalf("the child has read %q, want %q", err, numbers)
	}
}

func TestAChildThatIsKilledIsAFailure(t *testing.T) {
	if err := start(t); err == nil || !strings.Contains(err.Error(), "was killed by SIGKILL") {
		t.Fatalf("got %v", err)
	}
}
