// Package predict_test holds `belay check` and `belay migrate` to what two real clusters do.
//
//	go test ./test/predict
//
// One cluster has Belay's guard, with a fence agent, and the other has only the driver. They share
// their storage. A test of a prediction asks first, then causes the event, and judges by the bytes.
package predict_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/internal/check/whatif"
	"github.com/belay-storage/belay/internal/volume"
	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// guarded has the other cluster as its Peer.
var guarded *lab.Cluster

func TestMain(m *testing.M) {
	options := []lab.Option{lab.Impatient(), lab.WithFenceAgent(), lab.WithValues("sentinel.enabled=false", "holder.enabled=false", "deadNodes.fenceAfter=1s"),
		lab.WithPeer(lab.Impatient(), lab.WithValues("sentinel.enabled=false", "holder.enabled=false", "guard.enabled=false"))}
	if harness.Soak() {
		options = append(options, lab.WithDaemons())
	}
	suite.Main(m, &guarded, options...)
}

func must[T any](value T, err error) func(*testing.T) T { return suite.Must(value, err) }

// scene is a test's namespace in one cluster.
type scene struct {
	*lab.Tenant
	t *testing.T
	c *lab.Cluster
}

func newScene(t *testing.T, c *lab.Cluster, prefix string) scene {
	return scene{suite.Own(t, must(c.NewTenantWithTrash(t.Context(), prefix))(t)), t, c}
}

// inBoth runs a test with the guard and without it, side by side.
func inBoth(t *testing.T, prefix string, run func(scene)) {
	suite.Begin(t)
	sideBySide(t, prefix, run)
}

// aloneInBoth is inBoth for an event that befalls a whole cluster.
func aloneInBoth(t *testing.T, prefix string, run func(scene)) {
	suite.BeginAlone(t)
	sideBySide(t, prefix, run)
}

func sideBySide(t *testing.T, prefix string, run func(scene)) {
	for name, c := range map[string]*lab.Cluster{"guarded": guarded, "unguarded": guarded.Peer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(newScene(t, c, prefix))
		})
	}
}

func (s scene) kubectl(args ...string) string {
	s.t.Helper()
	return must(s.c.Kubectl(s.t.Context(), append([]string{"--namespace", s.Namespace}, args...)...))(s.t)
}

// apply puts the namespace's name in place of NAMESPACE.
func (s scene) apply(manifests string) {
	s.t.Helper()
	must(s.c.Apply(s.t.Context(), strings.ReplaceAll(manifests, "NAMESPACE", s.Namespace), "--validate=false", "--namespace", s.Namespace))(s.t)
}

func (s scene) await(what string, check func(ctx context.Context) error) {
	s.t.Helper()
	suite.Check(s.t, lab.Await(s.t.Context(), what, func() error { return check(s.t.Context()) }))
}

// result is what a run of belay left.
type result struct {
	stdout, stderr string
	exit           int
}

func (s scene) belay(stdin string, args ...string) result {
	s.t.Helper()
	var stdout, stderr strings.Builder
	cmd := s.c.Command(s.t.Context(), append([]string{"belay"}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// want ends the test unless the run had the status, and printed the texts on either stream.
func (r result) want(t *testing.T, exit int, texts ...string) result {
	t.Helper()
	for _, text := range append(texts, "") {
		if r.exit != exit || !strings.Contains(r.stdout+r.stderr, text) {
			t.Fatalf("want the status %d and %q, got %d and:\n%s%s", exit, text, r.exit, r.stdout, r.stderr)
		}
	}
	return r
}

// verdict is an outcome with its protection, whether predicted or seen.
type verdict struct {
	Outcome whatif.Outcome
	By      whatif.Protection
}

var (
	destroyed = verdict{Outcome: whatif.Destroyed}
	stranded  = verdict{Outcome: whatif.Stranded}
	severed   = verdict{Outcome: whatif.Severed}
	safe      = verdict{Outcome: whatif.Safe}
	retained  = verdict{whatif.Safe, whatif.ByRetain}
	trashed   = verdict{whatif.Safe, whatif.ByTrash}
	refused   = verdict{whatif.Safe, whatif.ByAdmission}
	fenced    = verdict{whatif.Safe, whatif.ByFencing}
)

// verdicts are by the claim's name.
type verdicts map[string]verdict

// either chooses by whether the scene's cluster has the guard.
func (s scene) either(with, without verdict) verdict {
	if s.c == guarded {
		return with
	}
	return without
}

// predict asks about the scene's namespace in the cluster, with any files on standard input.
func (s scene) predict(event, files string) verdicts {
	s.t.Helper()
	args := []string{"check", "--cluster", "--namespace", s.Namespace, "--output", "json", "--what-if", event}
	if files != "" {
		args = append(args, "-")
	}
	return readVerdicts(s.t, s.belay(files, args...))
}

// predictInCluster reads every namespace, and returns the verdicts of the scene's.
func (s scene) predictInCluster(event string, flags ...string) verdicts {
	s.t.Helper()
	r := s.belay("", append([]string{"check", "--cluster", "--output", "json", "--what-if", event}, flags...)...)
	return verdictsOf(readPrediction(s.t, r), s.Namespace)
}

func readVerdicts(t *testing.T, r result) verdicts {
	t.Helper()
	return verdictsOf(readPrediction(t, r), "")
}

// verdictsOf takes those of every namespace, if none is given.
func verdictsOf(prediction whatif.Prediction, namespace string) verdicts {
	found := verdicts{}
	for _, fate := range prediction.Volumes {
		if namespace == "" || path.Dir(fate.Claim) == namespace {
			found[path.Base(fate.Claim)] = verdict{fate.Outcome, fate.ProtectedBy}
		}
	}
	return found
}

// readPrediction also checks that the exit status agrees with it.
func readPrediction(t *testing.T, r result) whatif.Prediction {
	t.Helper()
	var prediction whatif.Prediction
	if err := json.Unmarshal([]byte(r.stdout), &prediction); err != nil {
		t.Fatalf("%v: %+v", err, r)
	}
	exit := 0
	if slices.ContainsFunc(prediction.Volumes, (*whatif.Fate).AtRisk) {
		exit = 1
	}
	r.want(t, exit)
	return prediction
}

// claim returns the manifest of a small claim. The metadata is more fields, in flow style.
func claim(name, class, metadata string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %s, %s}
spec: {storageClassName: %q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 32Mi}}}
`, name, metadata, class)
}

// data is a volume with a witness: a file of the host's that lasts as long as its data.
type data struct {
	pv      *corev1.PersistentVolume
	witness string
}

// fill waits for a claim's volume, and makes its witness.
func (s scene) fill(name string) data {
	s.t.Helper()
	pv := must(s.AwaitBound(s.t.Context(), name))(s.t).PV
	if pv.Spec.CSI != nil {
		handle, _ := volume.ParseHandle(volume.ID(pv.Spec.CSI.VolumeHandle))
		d := data{pv, s.c.Shared(path.Join(lab.PoolDir, "volumes", handle.Name))}
		if handle.Name == "" || !d.exists(s.t) {
			s.t.Fatalf("%s is not at %s", pv.Name, d.witness)
		}
		return d
	}
	if pv.Spec.Local != nil {
		return s.witnessIn(pv.Spec.Local.Path, pv)
	}
	return s.witnessIn(pv.Spec.HostPath.Path, pv)
}

// sharedFolder is where the host-path provisioner keeps its volumes. All machines of both clusters share it.
const sharedFolder = "/tmp/hostpath_pv"

func (s scene) witnessIn(folder string, pv *corev1.PersistentVolume) data {
	s.t.Helper()
	folder = s.c.Shared(strings.Replace(folder, sharedFolder, "/shared/volumes", 1))
	d := data{pv, filepath.Join(folder, "witness")}
	suite.Check(s.t, errors.Join(os.MkdirAll(folder, 0o777), os.Chmod(folder, 0o777), os.WriteFile(d.witness, []byte(pv.Name), 0o644)))
	return d
}

func (d data) exists(t *testing.T) bool {
	t.Helper()
	_, err := os.Stat(d.witness)
	if !errors.Is(err, fs.ErrNotExist) {
		suite.Check(t, err)
	}
	return err == nil
}

func (s scene) volume(ctx context.Context, d data) (*corev1.PersistentVolume, error) {
	return s.c.Client.CoreV1().PersistentVolumes().Get(ctx, d.pv.Name, metav1.GetOptions{})
}

func (s scene) setRetain(d data) {
	s.t.Helper()
	s.kubectl("patch", "pv", d.pv.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
}

// pod returns a pod that ends at once when it is deleted.
func pod(name, claim string, node lab.Node) *corev1.Pod {
	p := lab.App{Name: name, Claim: claim, Node: node}.Pod()
	p.Spec.TerminationGracePeriodSeconds, p.Spec.SecurityContext = new(int64(1)), &corev1.PodSecurityContext{FSGroup: new(int64(1000))}
	return p
}

func manifestOf[T any](t *testing.T, object T) string {
	return "---\n" + string(must(yaml.Marshal(object))(t))
}
