package mountpod

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/util/exec"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/volume"
)

// sharedWorld has a Placer, and the claim ns/data on the shared volume pv.
type sharedWorld struct {
	*world
	// says is the node's answer.
	says atomic.Int64
	// cutOff ends each exec before its status has come, which Kubernetes reports as a success.
	cutOff atomic.Bool
}

func sharedVolume() *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
		ClaimRef:    &corev1.ObjectReference{Namespace: "ns", Name: "data"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: volume.SharedDriver, VolumeHandle: "v", VolumeAttributes: map[string]string{volume.AttributeProfile: "p"},
			NodeStageSecretRef: &corev1.SecretReference{Namespace: "ns", Name: "keys"},
		}},
	}}
}

func inSharedWorld(t *testing.T, test func(*sharedWorld)) {
	inWorld(t, func(plain *world) {
		w := &sharedWorld{world: plain}
		w.cluster.Exec = func(_ context.Context, _ kube.Container, _ []byte, command ...string) error {
			switch said := answer(w.says.Load()); {
			case command[2] != "unmounted", w.cutOff.Load():
				return nil
			case said == unmounted:
				return exec.CodeExitError{Err: errors.New("unmounted"), Code: inpod.ExitUnmounted}
			case said == stillMounted:
				return exec.CodeExitError{Err: errors.New("mounted"), Code: inpod.ExitMounted}
			}
			return errors.New("no route to the node")
		}
		w.setVolume(sharedVolume())
		w.claim("ns")
		caches := informers.NewSharedInformerFactory(w.client, 0)
		placer, err := NewPlacer(w.Controller, caches.Core().V1().PersistentVolumeClaims().Informer(), caches.Core().V1().PersistentVolumes().Informer())
		check(w.t, err)
		caches.Start(w.t.Context().Done())
		var running sync.WaitGroup
		running.Go(func() { placer.Run(w.t.Context()) })
		w.t.Cleanup(func() { running.Wait(); caches.Shutdown() })
		w.run()
		test(w)
	})
}

func (w *sharedWorld) setVolume(pv *corev1.PersistentVolume) {
	_, err := w.client.CoreV1().PersistentVolumes().Update(w.t.Context(), pv, metav1.UpdateOptions{})
	check(w.t, err)
}

func (w *sharedWorld) claim(namespace string) {
	_, err := w.client.CoreV1().PersistentVolumeClaims(namespace).Create(w.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"},
		Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound},
	}, metav1.CreateOptions{})
	check(w.t, err)
}

func (w *sharedWorld) come(namespace, name, node string) {
	_, err := w.client.CoreV1().Pods(namespace).Create(w.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: node,
		Volumes:  []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}},
	}}, metav1.CreateOptions{})
	check(w.t, err)
	pass(time.Millisecond)
}

func (w *sharedWorld) goAway(name string) {
	check(w.t, w.client.CoreV1().Pods("ns").Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	pass(time.Millisecond)
}

// used leaves a volume that has served a pod on n1, and whose mount pod is no longer Ready.
func (w *sharedWorld) used(said answer) {
	w.says.Store(int64(said))
	w.come("ns", "app", "n1")
	w.start(w.want(1, 1)[0], corev1.ConditionTrue)
	w.goAway("app")
	w.start(w.want(1, 1)[0], corev1.ConditionFalse)
}

func (w *sharedWorld) wantLostPodReplacedUntilUnmounted() {
	w.lose(w.want(1, 1)[0])
	pass(time.Minute)
	w.start(w.want(1, 1)[0], corev1.ConditionFalse)
	w.says.Store(int64(unmounted))
	pass(askEvery)
	w.want(0, 0)
}

func TestASharedVolumeFollowsItsPods(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.says.Store(int64(unmounted))
		_, err := PublishContext(w.t.Context(), w.client, w.config.Namespace, "v", "n1")
		if !errors.Is(err, ErrNotPlaced) {
			w.t.Fatalf("a node without a pod gets %v", err)
		}
		w.come("ns", "one", "n1")
		w.come("ns", "two", "n1")
		w.want(1, 1)
		published, err := PublishContext(w.t.Context(), w.client, w.config.Namespace, "v", "n1")
		check(w.t, err)
		if published[volume.ContextVolumeName] != "pv" || published[volume.ContextSecret] != "ns/keys" || published[volume.ContextAttachment] == "" {
			w.t.Errorf("the node learns %v", published)
		}
		if nodes, err := w.Nodes(w.t.Context(), "v"); err != nil || len(nodes) > 0 {
			w.t.Errorf("the attacher's audit would detach %v (%v)", nodes, err)
		}
		w.come("ns", "three", "n2")
		w.want(2, 2)
		w.goAway("one")
		w.goAway("three")
		pass(time.Hour)
		if node := w.want(1, 1)[0].Spec.NodeName; node != "n1" {
			w.t.Errorf("the mount pod is on %s", node)
		}
		w.goAway("two")
		w.want(0, 0)

		// The cache of the last stay must not be taken for this one's.
		w.come("ns", "one", "n1")
		again, err := PublishContext(w.t.Context(), w.client, w.config.Namespace, "v", "n1")
		if err != nil || again[volume.ContextAttachment] == published[volume.ContextAttachment] {
			w.t.Errorf("the second stay is %v (%v), and the first was %v", again, err, published)
		}
	})
}

func TestASharedVolumeKeepsItsMountPodsUntilItsUploadsAreDone(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.used(stillMounted)
		pass(2 * silencePatience)
		w.wantLostPodReplacedUntilUnmounted()
	})
}

func TestASharedVolumeStaysWhenAMountPodIsLostBeforeItWasSeenReady(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.says.Store(int64(stillMounted))
		w.come("ns", "app", "n1")
		w.start(w.want(1, 1)[0], corev1.ConditionFalse)
		w.goAway("app")
		w.wantLostPodReplacedUntilUnmounted()
	})
}

func TestASecondPodShowsThatARecordIsOutOfDate(t *testing.T) {
	r := &record{Tries: 1, Generation: 7}
	if first, second := r.neverRan([]podState{{generation: 7}}), r.neverRan([]podState{{generation: 8}}); !first || second {
		t.Errorf("neverRan is %t beside the first pod and %t beside the second, want true and false", first, second)
	}
}

func TestAQuestionThatIsCutOffDoesNotEndASharedVolume(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.cutOff.Store(true)
		w.used(stillMounted)
		pass(silencePatience / 2)
		w.want(1, 1)
	})
}

func TestASharedVolumeLeavesASilentNodeOnlyAfterALongWait(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.used(noAnswer)
		pass(silencePatience - time.Second)
		w.want(1, 1)
		pass(time.Second + askEvery)
		w.want(0, 0)
	})
	inSharedWorld(t, func(w *sharedWorld) {
		w.used(noAnswer)
		check(w.t, w.client.CoreV1().Nodes().Delete(w.t.Context(), "n1", metav1.DeleteOptions{}))
		pass(askEvery)
		w.want(0, 0)
	})
}

func TestASharedVolumeThatIsMadeAgainGetsANewMountPod(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.used(stillMounted)
		pv := sharedVolume()
		pv.Spec.CSI.NodeStageSecretRef.Name = "other"
		_, err := w.client.CoreV1().Secrets("ns").Create(w.t.Context(),
			&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "other"}, Data: map[string][]byte{"password": nil}}, metav1.CreateOptions{})
		check(w.t, err)
		w.setVolume(pv)
		w.come("ns", "next", "n1")
		w.says.Store(int64(unmounted))
		pass(time.Minute)
		records, err := w.recordsOf(w.t.Context(), "v")
		if err != nil || len(records) != 1 || records[0].Source.Secret.Name != "other" {
			w.t.Errorf("the records are %+v (%v)", records, err)
		}
	})
}

func TestAClaimThatOnlyAsksForASharedVolumeDoesNotGetIt(t *testing.T) {
	inSharedWorld(t, func(w *sharedWorld) {
		w.claim("stranger")
		w.come("stranger", "app", "n1")
		w.want(0, 0)
	})
}

func TestWhatCannotBeSharedIsRefusedOnItsPod(t *testing.T) {
	for want, spoil := range map[string]func(*corev1.PersistentVolume){
		"cannot hold a ReadWriteOnce volume": func(pv *corev1.PersistentVolume) { pv.Spec.AccessModes[0] = corev1.ReadWriteOnce },
		"has only FUSE volumes":              func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeHandle = string(volume.ScratchID("v")) },
		"FuseProfile q does not exist":       func(pv *corev1.PersistentVolume) { pv.Spec.CSI.VolumeAttributes[volume.AttributeProfile] = "q" },
	} {
		inSharedWorld(t, func(w *sharedWorld) {
			pv := sharedVolume()
			spoil(pv)
			w.setVolume(pv)
			pass(time.Millisecond)
			w.come("ns", "app", "n1")
			w.want(0, 0)
			if told := strings.Join(drain(w.events), "\n"); !strings.Contains(told, reasonNotPlaced) || !strings.Contains(told, want) {
				w.t.Errorf("the pod hears %q, want %q", told, want)
			}
		})
	}
}
