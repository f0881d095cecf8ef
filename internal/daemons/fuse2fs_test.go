package daemons

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func writeImage(t *testing.T, name string, state byte) Image {
	t.Helper()
	image := Image{Path: filepath.Join(t.TempDir(), name), Offset: 512}
	content := make([]byte, 4096)
	copy(content[512+1024+0x38:], []byte{0x53, 0xef, state})
	if err := os.WriteFile(image.Path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return image
}

func TestUnsoundImageIsCheckedFirstAndRefusedOtherwise(t *testing.T) {
	programs := t.TempDir()
	if err := os.WriteFile(filepath.Join(programs, "e2fsck"), nil, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", programs)
	for state, sound := range map[byte]bool{0: false, 1: true, 2: false, 3: false} {
		q := Queue{Image: writeImage(t, "image", state)}
		_, args, err := q.Command("/bin/fuse2fs", []string{"fuse2fs", "image", "{}"})
		checked := len(args) > 5 && slices.Equal(args[len(args)-5:], []string{programs + "/e2fsck", q.Image.Path + "?offset=512", "/bin/fuse2fs", "image", "{}"})
		if err != nil || checked == sound || (q.Image.refusal() == nil) != sound {
			t.Errorf("state %d gives %q and the refusal %v: %v", state, args, q.Image.refusal(), err)
		}
	}
	if _, args, err := (Queue{Image: writeImage(t, "what?", 0)}).Command("/bin/fuse2fs", []string{"fuse2fs"}); err == nil {
		t.Errorf("e2fsck would be given another file: %q", args)
	}
}

func TestImageIsTheArgumentThatIsOpenForWriting(t *testing.T) {
	for flags, writes := range map[int]bool{os.O_RDWR: true, os.O_RDONLY: false} {
		image := writeImage(t, "image", 1)
		file, err := os.OpenFile(image.Path, flags, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		for _, options := range []string{"-o fakeroot,offset=512", "-ooffset=1 -f -ooffset=512"} {
			got, err := findImage(os.Getpid(), invocation{args: strings.Fields("fuse2fs image /decoy " + options), dir: filepath.Dir(image.Path)})
			if err != nil || (got == image) != writes || !writes && got != (Image{}) {
				t.Errorf("%q, open for writing %v, gives %+v: %v", options, writes, got, err)
			}
		}
	}
}

func TestDaemonThatHasClosedItsImageIsNotTakenForAReader(t *testing.T) {
	run := invocation{args: []string{"fuse2fs", writeImage(t, "image", 1).Path}}
	if image, err := findImage(os.Getpid(), run); err == nil {
		t.Errorf("it has the image %+v", image)
	}
	if d := (Daemon{Kind: Fuse2fs}); d.Refusal(d.FindQueue(os.Getpid(), "")) == nil {
		t.Error("it may serve though its image cannot be checked")
	}
}
