package mountpod

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// fleet is one volume that works on three nodes.
type fleet struct {
	*world
	stop func()
	// failing has the names of the pods whose relays report a failed trial, and delivered what each pod was last sent.
	failing, delivered sync.Map
	edits              int
}

func inFleet(t *testing.T, test func(*fleet)) {
	inWorld(t, func(w *world) {
		f := &fleet{world: w, stop: func() {}}
		defer func() { f.stop() }()
		_, err := w.client.CoreV1().Nodes().Create(w.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n3"}}, metav1.CreateOptions{})
		check(w.t, err)
		f.restart(func(*Config) {})
		check(w.t, errors.Join(w.attach(on("n1")), w.attach(on("n2")), w.attach(on("n3"))))
		for _, pod := range w.want(3, 3) {
			w.start(pod, corev1.ConditionTrue)
		}
		pass(time.Minute)
		test(f)
	})
}

// restart replaces the controller with one that remembers nothing.
func (f *fleet) restart(configure func(*Config)) {
	f.stop()
	config, cluster := f.config, f.cluster
	configure(&config)
	cluster.Exec = func(_ context.Context, in kube.Container, stdin []byte, command ...string) error {
		if slices.Contains(command, "secret") {
			f.delivered.Store(in.Pod, string(stdin))
		} else if _, fails := f.failing.Load(in.Pod); fails {
			return errors.New("exit code 1 belay: " + inpod.TrialFailed + "it cannot list the volume")
		}
		return nil
	}
	next, err := New(config, cluster, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	check(f.t, err)
	ctx, cancel := context.WithCancel(f.t.Context())
	cancel()
	f.reconciling.Run(ctx)
	f.delivering.Run(ctx)
	ctx, cancel = context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { next.Run(ctx) })
	f.Controller, f.stop = next, func() { cancel(); running.Wait() }
	pass(time.Second)
}

func (f *fleet) editSecret(edit func(*corev1.Secret)) {
	secrets := f.client.CoreV1().Secrets("ns")
	secret, err := secrets.Get(f.t.Context(), "keys", metav1.GetOptions{})
	check(f.t, err)
	edit(secret)
	f.edits++
	secret.ResourceVersion = strconv.Itoa(f.edits)
	_, err = secrets.Update(f.t.Context(), secret, metav1.UpdateOptions{})
	check(f.t, err)
}

func (f *fleet) setPassword(password string) {
	f.editSecret(func(secret *corev1.Secret) { secret.Data["password"] = []byte(password) })
}

// unready returns the pods that are not Ready, once there has been time for more.
func (f *fleet) unready(want int) []*corev1.Pod {
	f.t.Helper()
	pass(time.Minute)
	pods, err := f.podsOf(f.t.Context(), "v")
	check(f.t, err)
	if pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return stateOf(pod).ready }); len(pods) != want {
		f.t.Fatalf("%d pods are not Ready, want %d", len(pods), want)
	}
	return pods
}

// complete requires one new pod at a time, lets each work, and returns them.
func (f *fleet) complete(count int) (rolled []*corev1.Pod) {
	f.t.Helper()
	for range count {
		pod := f.unready(1)[0]
		f.start(pod, corev1.ConditionTrue)
		rolled = append(rolled, pod)
	}
	f.unready(0)
	f.want(3, 3)
	return rolled
}

// fail has the one new pod report a failed trial.
func (f *fleet) fail() *corev1.Pod {
	f.t.Helper()
	pod := f.unready(1)[0]
	f.failing.Store(pod.Name, true)
	f.start(pod, corev1.ConditionFalse)
	pass(time.Minute)
	return pod
}

func (f *fleet) wantEvent(words ...string) {
	f.t.Helper()
	told := drain(f.events)
	if !slices.ContainsFunc(told, func(event string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(event, word) })
	}) {
		f.t.Errorf("no Event has %q: %q", words, told)
	}
}

func stampOf(t *testing.T, pod *corev1.Pod) int64 {
	told, err := inpod.ParsePod(pod.Spec.Containers[0].Env[0].Value)
	check(t, err)
	return told.SecretStamp
}

// eachChange runs a test for each subject of a roll. Each call of change makes another.
func eachChange(t *testing.T, test func(f *fleet, change func())) {
	for name, change := range map[string]func(*fleet, int){
		"Secret": func(f *fleet, n int) { f.setPassword(fmt.Sprint("rotated", n)) },
		"profile": func(f *fleet, n int) {
			f.setProfile(fmt.Sprintf(`{image: "new:%d", secret: [{key: password}], cache: {mountPath: /cache}}`, n))
		},
		"relay": func(f *fleet, n int) {
			f.restart(func(c *Config) { c.RollRelays, c.Image = true, fmt.Sprint("new:", n) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			count := 0
			inFleet(t, func(f *fleet) { test(f, func() { count++; change(f, count) }) })
		})
	}
}

func TestAChangeReachesOneNodeAtATime(t *testing.T) {
	eachChange(t, func(f *fleet, change func()) {
		change()
		f.complete(3)
		if told := drain(f.events); len(told) > 0 {
			f.t.Errorf("the Events are %q", told)
		}
	})
}

func TestAFailureStopsARollThroughARestartUntilItIsMended(t *testing.T) {
	eachChange(t, func(f *fleet, change func()) {
		change()
		failed := f.fail()
		f.wantEvent(reasonRollStopped, failed.Spec.NodeName, "cannot list the volume")
		f.failing.Clear() // As after a restart of that relay.
		f.restart(func(*Config) {})
		pass(time.Hour)
		f.unready(1)

		change()
		for _, pod := range f.unready(2) {
			if pod.Spec.NodeName != failed.Spec.NodeName {
				f.t.Fatalf("the mended change goes to %s first", pod.Spec.NodeName)
			} else if pod.Name != failed.Name {
				f.start(pod, corev1.ConditionTrue)
			}
		}
		f.complete(2)
	})
}

func TestADeadOrSlowNodeIsPassedOver(t *testing.T) {
	eachChange(t, func(f *fleet, change func()) {
		change()
		dead := f.unready(1)[0]
		_, err := f.client.CoreV1().Nodes().UpdateStatus(f.t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: dead.Spec.NodeName},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}},
		}, metav1.UpdateOptions{})
		check(f.t, err)
		for _, pod := range f.unready(2) {
			if pod.Name != dead.Name {
				f.start(pod, corev1.ConditionFalse)
			}
		}
		f.wantEvent(reasonRollPassedOver, "does not answer")
		f.unready(2)
		pass(rollPatience)
		f.unready(3)
		f.wantEvent(reasonRollPassedOver, "has not taken over")
	})
}

func TestAFailureCanBeSkipped(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.setPassword("rotated")
		stored, err := f.records.Get(f.t.Context(), string(on(f.fail().Spec.NodeName).name()), metav1.GetOptions{})
		check(f.t, err)
		stored.Annotations[annotationRoll] = "skip"
		_, err = f.records.Update(f.t.Context(), stored, metav1.UpdateOptions{})
		check(f.t, err)
		f.unready(2)
	})
}

func TestAWrongSecretStopsNoProfile(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.setPassword("mistyped")
		failed := f.fail()
		f.setProfile(`{image: new, secret: [{key: password}], cache: {mountPath: /cache}}`)
		pass(time.Minute)
		// Another node gets the profile before the failed one tries again, or after that has failed too.
		pods, err := f.podsOf(f.t.Context(), "v")
		check(f.t, err)
		for _, pod := range pods {
			if pod.Spec.NodeName == failed.Spec.NodeName && !stateOf(pod).ready {
				f.failing.Store(pod.Name, true)
				f.start(pod, corev1.ConditionFalse)
			}
		}
		others := slices.DeleteFunc(f.unready(3), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == failed.Spec.NodeName })
		if len(others) != 1 || stampOf(f.t, others[0]) != 0 {
			f.t.Errorf("want one other node with the new profile and the old key, got %v", others)
		}
	})
}

func TestARotationNeedsNoProfile(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.setProfile("")
		f.setPassword("rotated")
		for _, pod := range f.complete(3) {
			if stampOf(f.t, pod) == 0 {
				f.t.Errorf("%s is not for the new Secret", pod.Name)
			}
		}
	})
}

func TestOnlyNewValuesOfASecretRollItsVolumes(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.editSecret(func(secret *corev1.Secret) { secret.Labels = map[string]string{"team": "shop"} })
		f.unready(0)
		f.restart(func(*Config) {})
		f.unready(0)
		f.editSecret(func(secret *corev1.Secret) { delete(secret.Data, "password") })
		f.unready(0)
		f.wantEvent(reasonSecretUnavailable, `lacks the key "password"`)

		f.stop()
		f.setPassword("rotated")
		f.restart(func(*Config) {})
		pod := f.unready(1)[0]
		f.start(pod, corev1.ConditionFalse)
		if got, _ := f.delivered.Load(pod.Name); got != `{"password":"cm90YXRlZA=="}` {
			f.t.Errorf("the new pod got %v", got)
		}
		records, err := f.records.List(f.t.Context(), metav1.ListOptions{})
		check(f.t, err)
		if kept := string(encode(records)) + string(encode(pod)); strings.Contains(kept, "rotated") || strings.Contains(kept, "cm90YXRlZA") {
			f.t.Error("the Secret is in a record or a pod")
		}
	})
}

func TestAKeyCanBeRenamedInTheProfileAndTheSecretTogether(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.editSecret(func(secret *corev1.Secret) { secret.Data = map[string][]byte{"token": []byte("rotated")} })
		f.setProfile(`{secret: [{key: token}], cache: {mountPath: /cache}}`)
		pod := f.unready(1)[0]
		f.start(pod, corev1.ConditionFalse)
		if got, _ := f.delivered.Load(pod.Name); got != `{"token":"cm90YXRlZA=="}` {
			f.t.Errorf("the new pod got %v", got)
		}
	})
}

func TestASecretThatKeepsChangingDoesNotFillANodeWithPods(t *testing.T) {
	inFleet(t, func(f *fleet) {
		f.setPassword("wrong")
		newest := f.fail()
		for i := range 20 {
			f.setPassword(fmt.Sprint("wrong", i))
			pass(time.Minute)
			pods, err := f.podsOf(f.t.Context(), "v")
			check(f.t, err)
			for _, pod := range pods {
				if stampOf(f.t, pod) > stampOf(f.t, newest) {
					newest = pod
					f.failing.Store(pod.Name, true)
					f.start(pod, corev1.ConditionFalse)
				}
			}
		}
		f.setPassword("rotated")
		f.unready(4)
		f.wantEvent(reasonSecretUnavailable, "has 5 mount pods")
		if got, _ := f.delivered.Load(newest.Name); got != `{"password":"cm90YXRlZA=="}` {
			f.t.Errorf("the newest pod got %v", got)
		}
		f.start(newest, corev1.ConditionTrue)
		f.complete(3)
	})
}

func TestALostPodIsNotMadeWithAStaleKey(t *testing.T) {
	inFleet(t, func(f *fleet) {
		pods := f.want(3, 3)
		f.setPassword("rotated")
		f.lose(pods[0]) // No poll has seen the change,
		f.lose(pods[1]) // and by now another node has the turn.
		all, err := f.podsOf(f.t.Context(), "v")
		check(f.t, err)
		if stale := slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool { return stampOf(f.t, pod) != 0 }); len(stale) != 1 || len(all) < 3 {
			f.t.Errorf("of %d pods, %d would start with the old key", len(all), len(stale))
		}
	})
}

func TestARecordWithoutANoteRollsOnlyForASecretThatIsYounger(t *testing.T) {
	r := &record{stored: &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Unix(100, 0)}}}
	for written, want := range map[int64]bool{99: false, 101: true} {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{}, {Time: new(metav1.Unix(written, 0))}}}}
		if got := r.secretHasChanged(sighting{}, new(secretWatch).see(SecretName{}, secret)); got != want {
			t.Errorf("a Secret that was written at %d has changed: %t", written, got)
		}
	}
}

// Volumes that share profiles and Secrets in any way take their turns in any order. Some trials fail, and are mended later.
func TestRollsNeverShareATurnBetweenNodesAndAllEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records []*record
		due := map[*record]changes{}
		for i := range rapid.IntRange(1, 8).Draw(t, "volumes") {
			one := func(label string) string { return strconv.Itoa(rapid.IntRange(0, 2).Draw(t, label)) }
			r := &record{Proven: &daemon{}, Attachment: on(one("node"))}
			r.Volume, r.Source.Profile, r.Source.Secret.Name = volume.ID(strconv.Itoa(i)), one("profile"), one("secret")
			records, due[r] = append(records, r), changes{rapid.Bool().Draw(t, "p"), rapid.Bool().Draw(t, "s"), rapid.Bool().Draw(t, "r")}
		}
		advance := func(r *record) {
			if r.Roll != nil {
				r.Roll = nil
				return
			}
			granted := turnOf(r, due[r], true, records).granted
			for _, s := range granted.subjects(r.Source) {
				for _, other := range records {
					if other.Roll != nil && slices.Contains(other.Roll.Subjects, s) && (other.Node != r.Node || other.Roll.State == rollFailed) {
						t.Fatalf("%s gets %s beside %+v on %s", r.Node, s, other.Roll, other.Node)
					}
				}
			}
			if was := due[r]; granted != (changes{}) {
				r.Roll = r.beginRoll(granted, "", now())
				due[r] = changes{was.profile && !granted.profile, was.secret && !granted.secret, was.relay && !granted.relay}
			}
		}
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(records)-1), 0, 30).Draw(t, "order") {
			if r := records[i]; r.Roll != nil && rapid.Bool().Draw(t, "fails") {
				r.Roll.State = rollFailed
			} else {
				advance(r)
			}
		}
		for range 6 * len(records) {
			for _, r := range records {
				advance(r)
			}
		}
		for _, r := range records {
			if r.Roll != nil || due[r] != (changes{}) {
				t.Fatalf("%s is left with %+v and %+v", r.Volume, r.Roll, due[r])
			}
		}
	})
}
