// Package operate_test does to Belay what an operator does, and what befalls one: upgrades,
// rollbacks, backups, full disks and outages. It is part of the soak, and starts no lab otherwise.
//
//	BELAY_SOAK=1 go test -timeout 2h -v ./test/operate
//
// A test that changes the release or harms the control plane has the lab to itself, and leaves it
// as `make lab` installs it. The others run side by side afterwards.
package operate_test

import (
	"testing"
	"time"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// cluster is nil if this machine cannot run a lab.
var cluster *lab.Cluster

func TestMain(m *testing.M) {
	if harness.Soak() {
		firstRelease.buildFor("TestUpgradeFromTheFirstRelease")
		lastRelease.buildFor("TestUpgradeFromTheLastReleaseAndBack")
	}
	suite.SoakMain(m, &cluster, lab.WithDaemons(), lab.Impatient(), lab.WithStatusEvery(time.Second))
}
