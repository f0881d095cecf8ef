package drill

import (
	"strings"
	"testing"
)

func TestDrillsThatSeverAMountAdviseAWrap(t *testing.T) {
	drills, err := Select("plugin-restart", "daemon-crash")
	if err != nil {
		t.Fatal(err)
	}
	for _, d := range drills {
		if !strings.Contains(d.Advice, "`belay wrap ") {
			t.Errorf("%s advises %q", d.Name, d.Advice)
		}
	}
}
