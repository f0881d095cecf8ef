package keep

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNotifierIsNotGivenTheFileThatFollowsAClosedDevice(t *testing.T) {
	device, err := os.Open(os.DevNull)
	if err := errors.Join(err, device.Close()); err != nil {
		t.Fatal(err)
	}
	follower, err := os.Create(filepath.Join(t.TempDir(), "follower"))
	if err != nil {
		t.Fatal(err)
	}
	defer follower.Close()
	if _, err := startNotifier(nil, RoleSpec{Role: RoleNotifier}, device); err == nil || !strings.Contains(err.Error(), "closed file") {
		t.Fatalf("got %v, want a refusal of the closed device", err)
	}
}
