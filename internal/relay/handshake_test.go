package relay

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

func TestNoDaemonCanAgreeToMessagesThatTheSocketCannotCarry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		buffer, pageSize := rapid.IntRange(256<<10, 8<<20).Draw(t, "buffer"), rapid.SampledFrom([]int{4 << 10, 64 << 10}).Draw(t, "page")
		var offer wire.InitIn
		offer.SetFeatures(relayable)
		choice := wire.InitOut{MaxWrite: rapid.Uint32().Draw(t, "write"), MaxPages: rapid.Uint16().Draw(t, "pages")}
		choice.SetFeatures(wire.Features(rapid.Uint64().Draw(t, "features")))
		got := constrain(choice, offer, payloadFor(buffer), pageSize)
		largest := max(int(got.MaxWrite), int(got.MaxPages)*pageSize)
		if largest > state.MaxPayload || largest+4096 > buffer || got.Features()&^relayable != 0 {
			t.Fatalf("agreed to %d bytes and the features %#x", largest, got.Features())
		}
	})
}

func TestLaterDaemonMustKeepToTheFirstOnesTerms(t *testing.T) {
	terms := func(features wire.Features, write uint32) wire.InitOut {
		return wire.InitOut{Flags: uint32(features), MaxWrite: write}
	}
	agreed := terms(wire.FeatureAtomicTrunc|wire.FeatureReaddirplus, 8192)
	for choice, ok := range map[wire.InitOut]bool{
		terms(wire.FeatureAtomicTrunc, 1<<20): true,
		terms(wire.FeatureAtomicTrunc, 4096):  false,
		terms(wire.FeatureReaddirplus, 8192):  false,
	} {
		if err := compatible(agreed, choice); (err == nil) != ok {
			t.Errorf("flags %#x with writes of %d: %v", choice.Flags, choice.MaxWrite, err)
		}
	}
}
