// Package security_test holds Belay to docs/security.md.
//
//	go test ./test/security                   # the rendered chart against the page's tables
//	BELAY_SOAK=1 go test -v ./test/security   # and the page's boundaries, in a lab
package security_test

import (
	"testing"
	"time"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

var cluster *lab.Cluster

func TestMain(m *testing.M) {
	suite.SoakMain(m, &cluster, lab.WithNodes(1), lab.WithDaemons(), lab.WithStatusEvery(time.Second))
}
