package wire

// The protocol versions whose layouts this package knows.
const (
	Major       = 7
	OldestMinor = 12
	NewestMinor = 45
)

// Features is the set of flags that INIT negotiates.
type Features uint64

// The features that a relay must know about.
const (
	FeaturePosixLocks     Features = 1 << 1
	FeatureAtomicTrunc    Features = 1 << 3
	FeatureBigWrites      Features = 1 << 5
	FeatureDontMask       Features = 1 << 6
	FeatureSplice         Features = 7 << 7
	FeatureFlockLocks     Features = 1 << 10
	FeatureReaddirplus    Features = 1 << 13
	FeatureWritebackCache Features = 1 << 16
	FeatureKillPriv       Features = 1 << 19
	FeaturePosixACL       Features = 1 << 20
	FeatureMaxPages       Features = 1 << 22
	FeatureKillPrivV2     Features = 1 << 28
	FeatureSetxattrExt    Features = 1 << 29
	FeatureInitExt        Features = 1 << 30
	FeatureSecurityCtx    Features = 1 << 32
	FeatureSuppGroup      Features = 1 << 34
	FeaturePassthrough    Features = 1 << 37
	FeatureResend         Features = 1 << 39
	FeatureIDMap          Features = 1 << 40
	// FeaturesKnown ends before io_uring, which bypasses /dev/fuse, and before the
	// request timeout, with which the kernel would end the mount during an outage.
	FeaturesKnown Features = 1<<41 - 1
)

// InitIn is the kernel's offer.
type InitIn struct {
	Major, Minor, MaxReadahead uint32
	Flags, Flags2              uint32
	_                          [11]uint32
}

// InitOut is the daemon's choice.
type InitOut struct {
	Major, Minor, MaxReadahead, Flags  uint32
	MaxBackground, CongestionThreshold uint16
	MaxWrite, TimeGran                 uint32
	MaxPages, MapAlignment             uint16
	Flags2, MaxStackDepth              uint32
	RequestTimeout                     uint16
	_                                  [11]uint16
}

func joinFeatures(low, high uint32) Features {
	if Features(low)&FeatureInitExt == 0 {
		return Features(low)
	}
	return Features(high)<<32 | Features(low)
}

// Features returns what the kernel offers.
func (in InitIn) Features() Features { return joinFeatures(in.Flags, in.Flags2) }

// SetFeatures replaces what the kernel offers.
func (in *InitIn) SetFeatures(f Features) { in.Flags, in.Flags2 = uint32(f), uint32(f>>32) }

// Features returns what the daemon chose.
func (out InitOut) Features() Features { return joinFeatures(out.Flags, out.Flags2) }

// SetFeatures replaces what the daemon chose.
func (out *InitOut) SetFeatures(f Features) { out.Flags, out.Flags2 = uint32(f), uint32(f>>32) }
