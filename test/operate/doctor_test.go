package operate_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// doctorSays is a finding that a test expects.
type doctorSays struct {
	check  doctor.Check
	status doctor.Status
	words  string
}

// doctorRun also checks the exit status, and that each finding says what to do.
func doctorRun(ctx context.Context, args ...string) ([]doctor.Finding, error) {
	cmd := cluster.Command(ctx, append([]string{"belay", "doctor", "--cluster", "-o", "json"}, args...)...)
	out, err := cmd.Output()
	var got struct {
		Problems int
		Findings []doctor.Finding
	}
	if json.Unmarshal(out, &got) != nil || cmd.ProcessState.ExitCode() != min(got.Problems, 1) ||
		slices.ContainsFunc(got.Findings, func(f doctor.Finding) bool { return (f.Mend == "") != (f.Status == doctor.OK) }) {
		return nil, lab.Final(fmt.Errorf("belay doctor printed %s: %w", out, err))
	}
	return got.Findings, nil
}

func doctorText(found []doctor.Finding) string {
	var text strings.Builder
	_ = doctor.Report{Findings: found}.WriteText(&text) // A builder takes all.
	return "\n" + text.String()
}

func doctorAwait(t *testing.T, args []string, wanted ...doctorSays) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), "the doctor's findings", func() error {
		found, err := doctorRun(t.Context(), args...)
		if err != nil {
			return err
		}
		for _, want := range wanted {
			if !slices.ContainsFunc(found, func(f doctor.Finding) bool {
				return f.Check == want.check && f.Status == want.status && strings.Contains(f.Message+" "+f.Mend, want.words)
			}) {
				return fmt.Errorf("%+v is not in %s", want, doctorText(found))
			}
		}
		t.Log(doctorText(found))
		return nil
	}))
}

// doctorAwaitHealth allows for the one warning that depends on the machine's disk.
func doctorAwaitHealth(t *testing.T) {
	t.Helper()
	suite.Check(t, lab.Await(t.Context(), "the doctor to find nothing", func() error {
		found, err := doctorRun(t.Context())
		if slices.ContainsFunc(found, func(f doctor.Finding) bool {
			return f.Status != doctor.OK && (f.Check != "pools" || f.Status != doctor.Warning)
		}) {
			return fmt.Errorf("it finds %s", doctorText(found))
		}
		return err
	}))
}

// doctorBreak runs one script now, and the other when the test ends. $K is kubectl in Belay's namespace.
func doctorBreak(t *testing.T, script, undo string) {
	t.Helper()
	run := func(ctx context.Context, script string) error {
		if out, err := cluster.Command(ctx, "sh", "-ec", "K='kubectl -n "+lab.Namespace+"'; "+script).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", script, err, out)
		}
		return nil
	}
	t.Cleanup(func() { suite.Check(t, run(context.Background(), undo)) })
	suite.Check(t, run(t.Context(), script))
}

// doctorReinstall is the mend that the doctor gives for a changed release.
const doctorReinstall = "helm upgrade belay charts/belay -n " + lab.Namespace + " --reset-then-reuse-values --force-conflicts"

// doctorRestart puts a part back on n1, where the suite's other tests expect it.
func doctorRestart(part string) string {
	return fmt.Sprintf(`kubectl cordon n2; $K scale deployment/belay-%s --replicas=1; $K rollout status deployment/belay-%[1]s --timeout=3m; kubectl uncordon n2`, part)
}

func doctorBundle(t *testing.T, until time.Time) string {
	public, private, err := ed25519.GenerateKey(nil)
	suite.Check(t, err)
	template := &x509.Certificate{DNSNames: []string{"belay-guard." + lab.Namespace + ".svc"}, NotAfter: until}
	der := suite.Must(x509.CreateCertificate(rand.Reader, template, template, public, private))(t)
	return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestDoctorReportsEachBreakage(t *testing.T) {
	suite.BeginAlone(t)
	const ok, unknown, warning, problem = doctor.OK, doctor.Unknown, doctor.Warning, doctor.Problem
	doctorAwaitHealth(t)
	doctorAwait(t, nil, doctorSays{"nodes", ok, "2 of 2"}, doctorSays{"trash", ok, "In force"})

	t.Run("with few rights", func(t *testing.T) {
		doctorAwait(t, []string{"--as", "stranger"}, doctorSays{"api-server", ok, "v1."}, doctorSays{"parts", unknown, "daemonsets"}, doctorSays{"trash", unknown, "forbidden"})
		doctorBreak(t, `$K create role doctor --verb list --resource pods,deployments,daemonsets,leases; $K create rolebinding doctor --role doctor --user stranger`,
			`$K delete role,rolebinding doctor`)
		doctorAwait(t, []string{"--as", "stranger"}, doctorSays{"parts", ok, "belay-node 2/2"}, doctorSays{"parts", ok, "belay-holder 2/2"}, doctorSays{"pools", unknown, "pods/proxy"}, doctorSays{"nodes", unknown, "nodes"})
	})

	t.Run("names and leftovers", func(t *testing.T) {
		class := func(name, parameters string) string {
			return fmt.Sprintf(`echo '{"apiVersion":"storage.k8s.io/v1","kind":"StorageClass","metadata":{"name":%q,"labels":{"doctor":"test"}},"provisioner":"csi.belay.dev","parameters":{%s}}' | kubectl create -f -; `, name, parameters)
		}
		doctorBreak(t, class("no-pool", `"kind":"dir","pool":"gone"`)+class("no-profile", `"profile":"gone"`)+class("no-kind", `"kind":"tape"`)+
			class("no-secret", `"profile":"dummy","csi.storage.k8s.io/node-stage-secret-name":"gone","csi.storage.k8s.io/node-stage-secret-namespace":"default"`),
			`kubectl delete storageclass -l doctor=test`)
		doctorBreak(t, `kubectl create namespace left; kubectl label namespace left belay.dev/drill=x`, `kubectl delete namespace left --wait=false`)
		doctorBreak(t, `kubectl taint node n2 belay.dev/stuck-attachment:NoSchedule node.kubernetes.io/out-of-service:NoSchedule`,
			`kubectl taint node n2 belay.dev/stuck-attachment- node.kubernetes.io/out-of-service-`)
		doctorBreak(t, `kubectl delete validatingadmissionpolicybinding belay-trash; $K delete secret belay-guard; kubectl delete csidriver csi.belay.dev`, doctorReinstall)
		marker := cluster.Shared(lab.PoolDir + "/belay-pool.json")
		suite.Check(t, os.Rename(marker, marker+".away"))
		defer func() { suite.Check(t, os.Rename(marker+".away", marker)) }()
		doctorAwait(t, nil,
			doctorSays{"classes", problem, `no-pool names the pool "gone"`}, doctorSays{"classes", problem, `no-profile names the FuseProfile "gone"`},
			doctorSays{"classes", problem, "no-kind has no valid kind"}, doctorSays{"classes", problem, "the Secret default/gone"},
			doctorSays{"drills", warning, "belay drill clean"},
			doctorSays{"fences", warning, "n2 takes no new pods"}, doctorSays{"fences", problem, "n2 is Ready, and has the out-of-service taint"},
			doctorSays{"trash", problem, "not in force"}, doctorSays{"policies", problem, "belay-trash has no binding"},
			doctorSays{"webhook", problem, "belay-guard is missing"}, doctorSays{"parts", problem, "CSIDriver"},
			doctorSays{"pools", problem, "lab is not at " + lab.PoolDir})
	})

	t.Run("a full pool", func(t *testing.T) {
		// The working directory stays on the real pool.
		suite.Must(cluster.N1.Run(t.Context(), "sh", "-ec", `cd $0; mount -t tmpfs -o size=8m none $0; cp belay-pool.json $0`, lab.PoolDir))(t)
		defer func() { suite.Must(cluster.N1.Run(t.Context(), "umount", "-l", lab.PoolDir))(t) }()
		doctorAwait(t, nil, doctorSays{"pools", problem, "free of 8 MiB"})
	})

	t.Run("without the guard and the controller", func(t *testing.T) {
		ctx := t.Context()
		tenant := suite.Own(t, suite.Must(cluster.NewTenantWithTrash(ctx, "doctor"))(t))
		v := suite.Must(tenant.Provision(ctx, "data", lab.SharedClass, lab.Source{}))(t)
		doctorBreak(t, `:`, `until belay trash purge --yes `+v.PV.Name+`; do [ $((tries += 1)) -lt 60 ]; sleep 2; done`)
		doctorBreak(t, `$K scale deployment/belay-guard --replicas=0; $K wait --for=delete pod -l app.kubernetes.io/component=guard --timeout=3m; kubectl -n `+tenant.Namespace+` delete pvc `+v.Claim,
			doctorRestart("guard"))
		doctorBreak(t, `$K scale deployment/belay-controller --replicas=0; $K wait --for=delete pod -l app.kubernetes.io/component=controller --timeout=3m`,
			doctorRestart("controller"))
		// Nothing is left to lift the fence of a node that has been heard from since.
		suite.Must(cluster.Apply(ctx, `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"belay-fence-n2","labels":{"belay.dev/fence":"true"},
			"annotations":{"belay.dev/attestation":"{\"version\":1,\"node\":\"n2\",\"source\":\"operator\",\"heartbeat\":\"earlier\"}"}}}`, "-n", lab.Namespace))(t)
		doctorAwait(t, nil, doctorSays{"fences", problem, "It is back"}, doctorSays{"pools", unknown, "No controller has measured"})
		for bundle, want := range map[string]doctorSays{
			"": {"webhook", problem, "no certificate"},
			doctorBundle(t, time.Now().AddDate(0, 0, -1)): {"webhook", problem, "expired on"},
			doctorBundle(t, time.Now().AddDate(0, 0, 3)):  {"webhook", warning, "has not been renewed"},
		} {
			suite.Must(cluster.Kubectl(ctx, "patch", "validatingwebhookconfiguration", "belay-guard", "--type=json",
				fmt.Sprintf(`--patch=[{"op":"add","path":"/webhooks/1/clientConfig/caBundle","value":%q}]`, bundle)))(t)
			doctorAwait(t, nil, want, doctorSays{"parts", problem, "belay-guard is scaled to 0"}, doctorSays{"webhook", problem, "leads to no pod"},
				doctorSays{"trash", problem, tenant.Namespace + "/" + v.Claim})
		}
	})

	t.Run("a bad rollout", func(t *testing.T) {
		doctorBreak(t, `$K patch daemonset belay-sentinel -p '{"spec":{"template":{"spec":{"containers":[{"name":"sentinel","image":"belay:absent","imagePullPolicy":"Never"}]}}}}'`, doctorReinstall)
		doctorBreak(t, `kubectl patch csinode n2 --type=json -p '[{"op":"replace","path":"/spec/drivers","value":[]}]'`,
			`$K delete pod -l app.kubernetes.io/component=node --field-selector spec.nodeName=n2`)
		doctorAwait(t, nil, doctorSays{"parts", problem, "ErrImageNeverPull"}, doctorSays{"versions", warning, "belay:absent"},
			doctorSays{"nodes", problem, "not registered with the kubelet of n2"})
	})

	// Each mend above was the doctor's own.
	doctorAwaitHealth(t)
}

// One scenario serves the doctor and the alerts, whose rarest series exist only while it lasts.
func TestDoctorAndAlertsSeeADeadMountAndADeadNode(t *testing.T) {
	ctx := suite.BeginAlone(t)
	tenant := suite.NewTenant(t, "doctor")
	served := alertCatalog{}
	kept := suite.Must(tenant.Dynamic(ctx, "kept", lab.Dummy()))(t)
	bare := suite.Must(tenant.Static(ctx, "bare", lab.Dummy().With("recovery", "none")))(t)
	single := suite.Must(tenant.Provision(ctx, "single", lab.DirClass, lab.Source{Mode: "ReadWriteOnce"}))(t)
	pods := suite.Ready(t, tenant, lab.App{Name: "kept", Node: cluster.N1, Claim: kept.Claim}.Pod(),
		lab.App{Name: "bare", Node: cluster.N2, Claim: bare.Claim}.Pod(), lab.App{Name: "single", Node: cluster.N2, Claim: single.Claim}.Pod())
	doctorAwaitHealth(t)
	// This request goes to the webhook, and changes nothing.
	suite.Must(cluster.Kubectl(ctx, "delete", "namespace", tenant.Namespace, "--dry-run=server"))(t)
	served.await(t, "belay_mount_healthy")

	t.Run("a severed mount", func(t *testing.T) {
		suite.Check(t, cluster.N2.DeletePlugin(ctx))
		doctorAwait(t, nil, doctorSays{"mounts", doctor.Problem, `"severed" for the volume data of the pod ` + tenant.Namespace + "/" + pods[1].Name},
			doctorSays{"mounts", doctor.Problem, bare.PV.Name + " on n2 does not serve"})
		served.await(t, "belay_sentinel_problem")
	})

	t.Run("a relay of another image", func(t *testing.T) {
		pod := suite.Must(cluster.N1.MountPod(ctx, kept))(t)
		annotate := "$K annotate --overwrite pod " + pod.Name + " belay.dev/relay-image="
		doctorBreak(t, annotate+"belay:old", annotate+lab.Image)
		doctorAwait(t, nil, doctorSays{"versions", doctor.Warning, "belay:old (" + kept.PV.Name + ")"})
	})

	t.Run("a dead node", func(t *testing.T) {
		suite.Check(t, cluster.N2.PowerOff(ctx))
		defer func() { suite.Check(t, cluster.N2.Revive(ctx)) }()
		doctorAwait(t, []string{"--timeout", "5s"}, doctorSays{"nodes", doctor.Warning, "Not Ready: n2"}, doctorSays{"parts", doctor.Problem, "belay-node has 1 of 2"},
			doctorSays{"volumes", doctor.Problem, "volume-on-dead-node"})
		served.await(t, "belay_node_stranded_volumes")
		suite.Must(cluster.Belay(ctx, "fence", "n2", "--yes"))(t)
		doctorAwait(t, nil, doctorSays{"fences", doctor.Warning, "n2 was fenced"})
	})

	t.Run("every expression names what is served", func(t *testing.T) { served.checkChart(t) })
}
