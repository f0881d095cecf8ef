package proc

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestACopyThatDiffersAnywhereIsNotTheSame(t *testing.T) {
	dir := t.TempDir()
	one, other := filepath.Join(dir, "one"), filepath.Join(dir, "other")
	for _, size := range []int{1, comparedAtOnce - 1, comparedAtOnce, comparedAtOnce + 1, 2 * comparedAtOnce} {
		for name, content := range map[string][]byte{
			"the same": make([]byte, size), "shorter": make([]byte, size-1), "longer": make([]byte, size+1),
			"changed at its end": append(make([]byte, size-1), 1),
		} {
			if err := errors.Join(os.WriteFile(one, make([]byte, size), 0o600), os.WriteFile(other, content, 0o600)); err != nil {
				t.Fatal(err)
			}
			if got := sameBytes(one, other); got != (name == "the same") {
				t.Errorf("a copy of %d bytes that is %s: got %v", size, name, got)
			}
		}
	}
	if sameBytes(one, filepath.Join(dir, "absent")) || sameBytes(dir, dir) {
		t.Error("what cannot be read passes for the same")
	}
}
