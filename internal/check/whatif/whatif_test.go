package whatif

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/volume"
)

const guardPolicies = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: belay-trash, labels: {app.kubernetes.io/instance: RELEASE}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: belay-trash, labels: {app.kubernetes.io/instance: RELEASE}}}
`

const protection = `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: belay-protected}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: belay-protected}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: belay-guard, namespace: belay-system, labels: {app.kubernetes.io/name: belay, app.kubernetes.io/component: guard}}
spec: {selector: {}, template: {metadata: {labels: {app: guard}}, spec: {containers: [{name: guard, image: belay}]}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: jobs, annotations: {belay.dev/trash: 'off', belay.dev/allow: WAIVED}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: jobs, name: vital, labels: {belay.dev/protected: 'true'}}, spec: {accessModes: [ReadWriteOnce], storageClassName: disk}}
`

const heldVolume = `---
apiVersion: v1
kind: PersistentVolume
metadata: {name: v, uid: v, annotations: {belay.dev/claim: '{"version":1,"retention":{"class":"off"}}'}}
spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: jobs, name: CLAIM, uid: c}, csi: {driver: a.example.com, volumeHandle: v}}
status: {phase: Bound}
`

const unattached = `---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: iscsi.csi.k8s.io}, spec: {attachRequired: false}}
`

const node = `---
{apiVersion: v1, kind: Node, metadata: {name: n1}}
`

const plugin = `---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: s3, namespace: kube-system, labels: {app.kubernetes.io/instance: s3}}
spec:
  selector: {}
  template:
    metadata: {labels: {app: s3}}
    spec:
      containers: [{name: plugin, image: s3}]
      volumes: [{name: socket, hostPath: {path: /var/lib/kubelet/plugins/ch.ctrox.csi.s3-driver/}}]
`

// wrappable is that plugin with all that a wrap needs.
const wrappable = `---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: s3, namespace: kube-system, labels: {belay.dev/wrap: 'WRAP'}}
spec:
  selector: {}
  template:
    spec:
      containers:
        - name: plugin
          image: s3
          securityContext: {privileged: true}
          volumeMounts: [{name: socket, mountPath: /csi}, {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}]
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/ch.ctrox.csi.s3-driver/}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
`

// shop returns the sample with more documents, and with each old text of the pairs replaced by the new.
func shop(t *testing.T, more string, pairs ...string) *World {
	t.Helper()
	data, err := os.ReadFile("testdata/shop.yaml")
	if err != nil {
		t.Fatal(err)
	}
	set := manifest.Reader{}.Parse("shop.yaml", []byte(strings.NewReplacer(pairs...).Replace(string(data)+more)))
	if len(set.Problems) > 0 {
		t.Fatal(set.Problems)
	}
	return New(Input{Files: set, Knowledge: check.BuiltinKnowledge()})
}

func play(w *World, text string) (Prediction, error) {
	event, err := Parse(text)
	if err != nil {
		return Prediction{}, err
	}
	return w.Play(event)
}

// brief has a question mark for each fate that rests on a guess.
func brief(p Prediction) string {
	var words []string
	for _, f := range p.Volumes {
		word := strings.TrimSuffix(f.Claim+"="+string(f.Outcome)+":"+string(f.ProtectedBy), ":")
		words = append(words, word+strings.Repeat("?", min(1, len(f.Assumptions))))
	}
	return strings.Join(words, " ")
}

func TestEventsOnFiles(t *testing.T) {
	deletes := []string{"replicas: 2", "replicas: 1\n  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"}
	for _, c := range []struct {
		event, more string
		changes     []string
		want        string
	}{
		{"delete=ns/shop", "", nil, "shop/data-db-0=destroyed shop/data-db-1=destroyed shop/photos=safe:retain"},
		{"delete=ns/shop", guardPolicies, nil, "shop/photos=safe:retain shop/data-db-0=safe:trash? shop/data-db-1=safe:trash?"},
		{"delete=ns/shop", guardPolicies, []string{"{name: disk}", "{name: disk, annotations: {belay.dev/trash: 'off'}}"}, "shop/data-db-0=destroyed? shop/data-db-1=destroyed? shop/photos=safe:retain"},
		{"delete=ns/shop", "", []string{"replicas: 2", "replicas: 2000000000"}, "shop/data-db-*=destroyed shop/photos=safe:retain"},
		{"delete=statefulsets.apps/db", "", nil, "shop/data-db-0=safe shop/data-db-1=safe"},
		{"delete=sts/shop/db", "", deletes, "shop/data-db-0=destroyed"},
		{"delete=Deployment/web", "", nil, "shop/photos=safe"},
		{"delete=Deployment/web", "", []string{"Retain", "Delete", "name: photos\n", "name: photos\n  deletionTimestamp: '2026-01-05T11:00:00Z'\n"}, "shop/photos=destroyed"},
		{"delete=broker/main", "", nil, "jobs/queue=destroyed?"},
		{"delete=crd/brokers.example.com", "", nil, "jobs/queue=destroyed?"},
		{"delete=pvc/queue", "", []string{"kind: Broker, name: main, uid: broker", "kind: PersistentVolumeClaim, name: queue"}, "jobs/queue=destroyed?"},
		{"delete=ns/jobs", guardPolicies + protection, nil, "jobs/queue=safe:admission jobs/vital=safe:admission"},
		{"delete=ns/jobs", guardPolicies + protection, []string{"WAIVED", "protected"}, "jobs/queue=destroyed? jobs/vital=safe:trash"},
		{"delete=pvc/queue", guardPolicies + heldVolume, []string{"CLAIM", "queue"}, "jobs/queue=destroyed"},
		{"uninstall=belay", guardPolicies + heldVolume, []string{"RELEASE", "belay", "CLAIM", "gone"}, "jobs/gone=safe:trash?"},
		{"delete=validatingadmissionpolicy/belay-trash", guardPolicies + heldVolume, []string{"CLAIM", "gone"}, "jobs/gone=destroyed"},
		{"delete=node/n1", node, nil, "shop/photos=safe? shop/data-db-0=safe? shop/data-db-1=safe?"},
		{"delete=node/n1", node + unattached, []string{"ebs.csi.aws.com", "iscsi.csi.k8s.io"}, "shop/data-db-0=destroyed? shop/data-db-1=destroyed? shop/photos=safe?"},
		{"delete=node/n1", node, []string{"ebs.csi.aws.com", volume.Driver}, "shop/data-db-0=stranded? shop/data-db-1=stranded? shop/photos=safe?"},
		{"node-down=n1", unattached, []string{"replicas: 2", "replicas: 0", "ch.ctrox.csi.s3-driver", "iscsi.csi.k8s.io", "ReadWriteMany", "ReadWriteOnce"}, "shop/photos=destroyed?"},
		{"delete=sc/disk", "", nil, ""},
		{"delete=ds/s3", plugin, nil, "shop/photos=stranded"},
		{"uninstall=shop", "", nil, "shop/photos=safe:retain shop/data-db-0=safe shop/data-db-1=safe"},
		{"uninstall=shop", guardPolicies, append(deletes, "RELEASE", "belay"), "shop/photos=safe:retain shop/data-db-0=safe:trash?"},
		{"uninstall=shop", guardPolicies, append(deletes, "RELEASE", "shop"), "shop/data-db-0=destroyed shop/photos=safe:retain"},
		{"node-down=n1", "", nil, "shop/data-db-0=stranded? shop/data-db-1=stranded? shop/photos=safe?"},
		{"kubelet-restart=n1", "", deletes, "shop/photos=safe? shop/data-db-0=safe?"},
		{"driver-restart=ch.ctrox.csi.s3-driver", "", nil, "shop/photos=severed"},
		{"driver-restart=ch.ctrox.csi.s3-driver", wrappable, []string{"WRAP", "false"}, "shop/photos=severed"},
		{"driver-restart=ch.ctrox.csi.s3-driver", wrappable, []string{"WRAP", "true"}, "shop/photos=safe?"},
		{"delete=ds/s3", wrappable, []string{"WRAP", "true"}, "shop/photos=stranded?"},
		{"driver-restart=ebs.csi.aws.com", "", deletes, "shop/data-db-0=safe"},
		{"driver-restart=new.example.com", "", []string{"ch.ctrox.csi.s3-driver", "new.example.com"}, "shop/photos=safe?"},
		{"import", "", nil, "jobs/queue=stranded shop/photos=safe"},
	} {
		p, err := play(shop(t, c.more, c.changes...), c.event)
		if got := brief(p); err != nil || got != c.want {
			t.Errorf("%s with %q: got %q, %v\nwant %q", c.event, c.changes, got, err, c.want)
		}
	}
}

func TestASeveredVolumeIsToldOfTheWrap(t *testing.T) {
	p, err := play(shop(t, wrappable), "driver-restart=ch.ctrox.csi.s3-driver")
	if err != nil {
		t.Fatal(err)
	}
	if story := strings.Join(p.Volumes[0].Steps, " "); !strings.Contains(story, "`belay wrap -n kube-system daemonset/s3`") {
		t.Errorf("the story is %q", story)
	}
}

func TestASlipIsAnErrorAndNeverSafe(t *testing.T) {
	w := shop(t, node, "name: queue", "name: photos")
	for event, want := range map[string]string{
		"delete=ns/shpo": "is not in the files", "delete=pvc/photos": "may mean", "uninstall=shpo": "no workload", "node-down=n2": "no node n2",
		"driver-restart=ebs": "ebs.csi.aws.com", "delete=shop": "not an event", "import=x": "not an event", "node-down": "not an event", "": "not an event",
	} {
		if _, err := play(w, event); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", event, err, want)
		}
	}
}

func TestTheRankingIsByDataAtRiskAndEachEventCanBePlayed(t *testing.T) {
	w := shop(t, plugin)
	var events []string
	for _, ranked := range w.Rank() {
		events = append(events, ranked.Event)
		if again, err := play(w, ranked.Event); err != nil || brief(again) != brief(ranked) {
			t.Errorf("%s alone gives %q, %v, and in the ranking %q", ranked.Event, brief(again), err, brief(ranked))
		}
	}
	if diff := cmp.Diff([]string{
		"delete=Namespace/shop", "delete=Broker/jobs/main", "delete=Namespace/jobs", "delete=PersistentVolumeClaim/jobs/queue", "uninstall=jobs",
		"delete=DaemonSet/kube-system/s3", "delete=Namespace/kube-system", "uninstall=s3", "node-down=any", "import", "driver-restart=ch.ctrox.csi.s3-driver",
	}, events); diff != "" {
		t.Error(diff)
	}
}

func TestTheTextTellsEachStepAndKeepsNamesAsText(t *testing.T) {
	p, err := play(shop(t, "", "name: queue", `name: "queue\e[2J"`), "delete=broker/main")
	var text strings.Builder
	if err != nil || p.WriteText(&text) != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(`What if delete=broker/main

destroyed: jobs/queue\x1b[2J (1Gi, shop.yaml:51)
  1. Broker/jobs/main is deleted.
  2. The garbage collector deletes PersistentVolumeClaim/jobs/queue\x1b[2J with its owner.
  3. The volume becomes Released, and its reclaim policy is Delete.
  4. Its provisioner deletes the data.
  Assumed: Neither the claim's volume nor its class is in the input. The policy is taken to be Delete, the default of a class.

1 destroyed.
1 object may own volumes and was not judged: Broker/jobs/main (its kind is not known).
`, text.String()); diff != "" {
		t.Error(diff)
	}
}

func FuzzAnyEventOnAnyFiles(f *testing.F) {
	data, err := os.ReadFile("testdata/shop.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add("delete=ns/shop", append(data, plugin+guardPolicies...))
	f.Fuzz(func(t *testing.T, event string, data []byte) {
		w := New(Input{Files: manifest.Reader{}.Parse("fuzz", data), Knowledge: &check.Knowledge{}})
		asked, _ := play(w, event)
		for _, p := range append(w.Rank(), asked) {
			for _, fate := range p.Volumes {
				if fate.Outcome.rank() < 0 || len(fate.Steps) == 0 || fate.Bytes < 0 {
					t.Fatalf("%s gives %+v", p.Event, fate)
				}
			}
		}
	})
}
