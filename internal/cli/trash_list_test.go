//go:build !nodriver

package cli

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/guard/trash"
)

func TestTrashTotalSaysWhatItDoesNotKnow(t *testing.T) {
	measured, other := trash.Entry{Size: resource.MustParse("1Gi"), Used: new(int64(3 << 20))}, trash.Entry{Size: resource.MustParse("2Gi")}
	for want, entries := range map[string][]trash.Entry{"TOTAL 2Gi 6Mi": {measured, measured}, "TOTAL 3Gi >=3Mi": {measured, other}, "TOTAL 2Gi -": {other}} {
		var out strings.Builder
		if err := writeTrashTable(&out, entries, time.Now()); err != nil || !strings.HasSuffix(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("want %s, and got %v:\n%s", want, err, &out)
		}
	}
}
