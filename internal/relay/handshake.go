package relay

import (
	"fmt"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/relay/state"
	"github.com/belay-storage/belay/internal/relay/wire"
)

const (
	// relayable leaves out what needs the real device, or would break the framing of messages.
	relayable = wire.FeaturesKnown &^ (wire.FeatureSplice | wire.FeaturePassthrough | wire.FeatureResend)

	// binding features change the layout of a message or who does a job. The kernel
	// negotiates only once, so every daemon of a mount must agree on them.
	binding = wire.FeaturePosixLocks | wire.FeatureFlockLocks | wire.FeatureAtomicTrunc | wire.FeatureDontMask |
		wire.FeatureWritebackCache | wire.FeatureKillPriv | wire.FeatureKillPrivV2 | wire.FeaturePosixACL |
		wire.FeatureSetxattrExt | wire.FeatureSecurityCtx | wire.FeatureSuppGroup | wire.FeatureIDMap

	// defaultPages is the kernel's bound on a request when the daemon names none.
	defaultPages = 32
	// leastWrite is the smallest bound on a write that the kernel accepts.
	leastWrite = 4096
)

// greet sends INIT. The first daemon's answer goes on to the kernel, and every later
// one must be able to keep to it.
func (t *task) greet() error {
	mount := t.st.Mount
	offer := mount.Offer
	if mount.Greeted {
		offer.SetFeatures(offer.Features() &^ (binding &^ mount.Agreed.Features()))
	} else {
		offer = wire.Get[wire.InitIn](t.req.Body)
		offer.Minor = min(offer.Minor, wire.NewestMinor)
		offer.SetFeatures(offer.Features() & relayable)
	}
	body, err := t.call(wire.OpInit, 0, wire.Bytes(&offer), nil)
	if err != nil {
		return fmt.Errorf("it refused INIT: %w", err)
	}
	choice := wire.Get[wire.InitOut](body)
	if choice.Major != wire.Major || choice.Minor < wire.OldestMinor {
		return fmt.Errorf("it speaks FUSE %d.%d, and Belay needs %d.%d or later", choice.Major, choice.Minor, wire.Major, wire.OldestMinor)
	}
	buffer, err := unix.GetsockoptInt(t.s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	if err != nil {
		return fmt.Errorf("its socket is unusable: %w", err)
	}
	if t.s.Traits.Durability == DurableAtOnce {
		// Without this the kernel cuts a cached write into pages, and libfuse 2 leaves it off for daemons with
		// buffers of a page. One that stores at once has none, and MaxWrite is still its own.
		choice.SetFeatures(choice.Features() | wire.FeatureBigWrites)
	}
	choice = constrain(choice, offer, payloadFor(buffer), os.Getpagesize())
	t.s.features = choice.Features()
	if mount.Greeted {
		return compatible(mount.Agreed, choice)
	}
	m := t.st.EditMount()
	m.Offer, m.Agreed, m.Greeted = offer, choice, true
	t.answer(wire.Bytes(&choice))
	t.req = nil
	return nil
}

// payloadFor returns the most data that a message can carry through a socket buffer.
func payloadFor(buffer int) int {
	return min(state.MaxPayload, 1<<(bits.Len(uint(max(buffer/2, leastWrite)))-1))
}

// constrain cuts a daemon's choice down to what was offered and what the socket carries.
func constrain(choice wire.InitOut, offer wire.InitIn, payload, pageSize int) wire.InitOut {
	features := choice.Features() & offer.Features()
	pages := defaultPages
	if features&wire.FeatureMaxPages != 0 {
		pages = int(choice.MaxPages)
	}
	pages = max(1, min(pages, payload/pageSize))
	choice.SetFeatures(features | offer.Features()&wire.FeatureMaxPages)
	choice.Minor = min(choice.Minor, offer.Minor)
	choice.MaxPages = uint16(pages)
	choice.MaxWrite = min(max(choice.MaxWrite, leastWrite), uint32(pages*pageSize))
	choice.MaxStackDepth, choice.RequestTimeout = 0, 0
	return choice
}

func compatible(agreed, choice wire.InitOut) error {
	if missing := agreed.Features() & binding &^ choice.Features(); missing != 0 {
		return fmt.Errorf("it lacks FUSE features that the mount was made with (INIT flags %#x)", uint64(missing))
	}
	if choice.MaxWrite < agreed.MaxWrite {
		return fmt.Errorf("it takes writes of %d bytes, and the mount was made for %d", choice.MaxWrite, agreed.MaxWrite)
	}
	return nil
}
