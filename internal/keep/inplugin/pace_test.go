package inplugin

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAStartWaitsForATurnAndNoTurnLastsForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := make(pacer, 2), time.Now()
		p.turn(t.Context(), nil)
		p.turn(t.Context(), nil)()
		p.turn(t.Context(), nil)
		if waited := time.Since(began); waited != 0 {
			t.Errorf("a start has waited %v, though a turn was free", waited)
		}
		p.turn(t.Context(), nil)
		if waited := time.Since(began); waited == 0 || waited > 5*time.Second {
			t.Errorf("a start has waited %v behind two that do not end", waited)
		}
	})
}
