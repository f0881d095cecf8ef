package cluster_test

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

func TestCriticalPodsAreAdmittedOnlyByTheChartsQuota(t *testing.T) {
	ctx := suite.Begin(t)
	try := func(namespace string) error {
		_, err := cluster.Kubectl(ctx, "run", "critical", "--namespace", namespace, "--image", lab.Image, "--dry-run=server",
			"--overrides", `{"spec": {"priorityClassName": "system-node-critical"}}`)
		return err
	}
	suite.Check(t, try(lab.Namespace))
	if err := try("default"); err == nil || !strings.Contains(err.Error(), "insufficient quota") {
		t.Errorf("a namespace without the quota gives %v", err)
	}
}
