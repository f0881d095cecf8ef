package sidecar

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// The simulation runs the real attacher, on a clock of its own, between a Kubernetes that moves one volume about
// and a backend that misbehaves. The seed chooses the moves, the faults and every delay. It does not order the
// goroutines of one instant, so now and then a seed runs differently, and no test may depend on a single one.

// sabotage takes a protection away from outside, so that the attacher needs no switch for it.
type sabotage string

const (
	intact      sabotage = ""
	noIntent    sabotage = "the finalizer is not stored"
	noAudit     sabotage = "the backend's list is not read"
	cachedReads sabotage = "reads come from a cache"
)

type moment[T any] struct {
	at    time.Time
	value T
}

// asOf returns the value at a time.
func asOf[T any](past []moment[T], at time.Time) (value T) {
	for _, m := range past {
		if !m.at.After(at) {
			value = m.value
		}
	}
	return value
}

type simulation struct {
	csi.ControllerClient
	t        *testing.T
	client   *fake.Clientset
	sabotage sabotage
	// punctual backends lie about a change, but make none late and list truly.
	punctual bool
	lag      time.Duration
	late     sync.WaitGroup

	// mu protects the rest.
	mu     sync.Mutex
	random *rand.Rand
	calm   bool
	// attached is the backend's truth. As a pool, it gives the volume to one node only.
	attached string
	truths   []moment[string]
	versions map[string][]moment[*storagev1.VolumeAttachment]
	// asked has the nodes that were sent an attach, and have not since confirmed a detach.
	asked      map[string]bool
	violations []string
}

func (s *simulation) violate(format string, args ...any) {
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

func (s *simulation) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *simulation) upTo(most time.Duration) time.Duration { return time.Duration(s.roll(int(most))) }

func (s *simulation) apply(from, to string) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attached == from {
		s.attached, s.truths = to, append(s.truths, moment[string]{time.Now(), to})
	}
	return s.attached == to || to == ""
}

// call makes a change, or not, and answers, truly or not.
func (s *simulation) call(ctx context.Context, from, to string) error {
	s.mu.Lock()
	fault := s.random.IntN(10)
	if s.calm || (s.punctual && fault == 0) {
		fault = -1
	}
	s.mu.Unlock()
	time.Sleep(s.upTo(300 * time.Millisecond))
	switch fault {
	case 0:
		delay := s.upTo(4 * time.Minute)
		s.late.Go(func() {
			time.Sleep(delay)
			s.apply(from, to)
		})
		<-ctx.Done()
		return status.Error(codes.DeadlineExceeded, "no answer")
	case 1:
		s.apply(from, to)
		return status.Error(codes.Internal, "failed, but it is done")
	case 2:
		return status.Error(codes.Unavailable, "failed")
	case 3:
		return nil
	}
	if !s.apply(from, to) {
		return status.Error(codes.FailedPrecondition, "attached elsewhere")
	}
	return nil
}

func (s *simulation) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest, _ ...grpc.CallOption) (*csi.ControllerPublishVolumeResponse, error) {
	node := r.GetNodeId()
	s.mu.Lock()
	if s.asked[node] = true; len(s.asked) > 1 {
		s.violate("an attach to %s, before a detach from each of %v", node, slices.Sorted(maps.Keys(s.asked)))
	}
	if s.punctual && s.attached != "" && s.attached != node {
		s.violate("an attach to %s, though the backend lists %s", node, s.attached)
	}
	s.mu.Unlock()
	return &csi.ControllerPublishVolumeResponse{}, s.call(ctx, "", node)
}

func (s *simulation) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest, _ ...grpc.CallOption) (*csi.ControllerUnpublishVolumeResponse, error) {
	node := r.GetNodeId()
	current := s.attachment(node)
	s.mu.Lock()
	if current != nil && current.Status.Attached && current.DeletionTimestamp == nil {
		s.violate("a detach from %s, which may have the volume mounted", node)
	}
	s.mu.Unlock()
	err := s.call(ctx, node, "")
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.asked, node)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, err
}

func (s *simulation) ControllerGetVolume(context.Context, *csi.ControllerGetVolumeRequest, ...grpc.CallOption) (*csi.ControllerGetVolumeResponse, error) {
	if s.sabotage == noAudit {
		return &csi.ControllerGetVolumeResponse{}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	node := s.attached
	if !s.calm && !s.punctual && s.random.IntN(3) == 0 {
		node = asOf(s.truths, time.Now().Add(-time.Duration(s.random.Int64N(int64(3*time.Minute)))))
	}
	listed := &csi.ControllerGetVolumeResponse_VolumeStatus{}
	if node != "" {
		listed.PublishedNodeIds = []string{node}
	}
	return &csi.ControllerGetVolumeResponse{Status: listed}, nil
}

func (s *simulation) attachment(node string) *storagev1.VolumeAttachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	return asOf(s.versions[node], time.Now()).DeepCopy()
}

// store does what the API server does, and the fake does not: an object that is being deleted goes with its last finalizer.
func (s *simulation) store(attachment *storagev1.VolumeAttachment) {
	tracker, resource, name := s.client.Tracker(), storagev1.SchemeGroupVersion.WithResource("volumeattachments"), attachment.Name
	switch {
	case attachment.DeletionTimestamp != nil && len(attachment.Finalizers) == 0:
		check(s.t, tracker.Delete(resource, "", name))
		attachment = nil
	case s.attachment(name) == nil:
		check(s.t, tracker.Add(attachment))
	default:
		check(s.t, tracker.Update(resource, attachment, ""))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.versions[name] = append(s.versions[name], moment[*storagev1.VolumeAttachment]{time.Now(), attachment})
}

func (s *simulation) serveAPI() {
	s.client.PrependReactor("patch", "volumeattachments", func(action clienttesting.Action) (bool, runtime.Object, error) {
		change, _ := action.(clienttesting.PatchAction)
		current := s.attachment(change.GetName())
		patched, err := applyPatch(current, change.GetPatch())
		if err != nil {
			return true, nil, err
		}
		if s.sabotage == noIntent {
			patched.Finalizers = nil
		}
		s.store(patched)
		return true, patched, nil
	})
	s.client.PrependReactor("get", "volumeattachments", func(action clienttesting.Action) (bool, runtime.Object, error) {
		get, _ := action.(clienttesting.GetAction)
		s.mu.Lock()
		defer s.mu.Unlock()
		old := asOf(s.versions[get.GetName()], time.Now().Add(-s.lag))
		return s.sabotage == cachedReads && old != nil, old.DeepCopy(), nil
	})
	s.client.PrependWatchReactor("volumeattachments", func(action clienttesting.Action) (bool, watch.Interface, error) {
		source, err := s.client.Tracker().Watch(action.GetResource(), "")
		return true, delayed(source, s.lag), err
	})
}

// delayed keeps an informer's cache behind. Each event gets an instant of its own, since the clock moves only when all
// is at rest. Of two in one instant, the second would race with the work that the first starts.
func delayed(source watch.Interface, lag time.Duration) watch.Interface {
	out, waiting := make(chan watch.Event), make(chan moment[watch.Event], 1000)
	proxy := watch.NewProxyWatcher(out)
	go func() {
		defer close(waiting)
		for event := range source.ResultChan() {
			waiting <- moment[watch.Event]{time.Now().Add(lag), event}
		}
	}()
	go func() {
		<-proxy.StopChan()
		source.Stop()
	}()
	go func() {
		for m := range waiting {
			select {
			case <-time.After(max(time.Until(m.at), time.Nanosecond)):
			case <-proxy.StopChan():
			}
			select {
			case out <- m.value:
			case <-proxy.StopChan():
			}
		}
	}()
	return proxy
}

// lead starts an attacher that remembers nothing.
func (s *simulation) lead() (crash func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	caches := informers.NewSharedInformerFactory(s.client, 0)
	a, err := newAttacher(configOf(s.client, caches), s)
	check(s.t, err)
	caches.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { a.run(ctx) })
	synctest.Wait()
	return func() {
		cancel()
		running.Wait()
		caches.Shutdown()
	}
}

func simulatedNodes() []string { return []string{"a", "b", "c"} }

// want is a Kubernetes in a hurry, which asks for the next attach without waiting for the detach, or for two at once.
func (s *simulation) want(wanted ...string) {
	synctest.Wait()
	for _, node := range simulatedNodes() {
		switch attachment := s.attachment(node); {
		case slices.Contains(wanted, node) && attachment == nil:
			attachment = newAttachment()
			attachment.Name, attachment.Spec.NodeName, attachment.UID = node, node, types.UID(fmt.Sprint(node, time.Now().UnixNano()))
			s.store(attachment)
		case !slices.Contains(wanted, node) && attachment != nil && attachment.DeletionTimestamp == nil:
			attachment.DeletionTimestamp = new(metav1.Now())
			s.store(attachment)
		}
	}
}

// settle ends the faults, and expects the backend and Kubernetes to agree on one node, or on none.
func (s *simulation) settle(wanted string) {
	s.mu.Lock()
	s.calm = true
	s.mu.Unlock()
	for range 2 {
		s.want(wanted)
		time.Sleep(rarestAudit + time.Minute)
	}
	for _, node := range simulatedNodes() {
		attachment := s.attachment(node)
		s.mu.Lock()
		if (attachment != nil) != (node == wanted) || (attachment != nil && !attachment.Status.Attached) || s.attached != wanted {
			s.violate("at rest %q is wanted, the backend has %q, and Kubernetes has for %s: %v", wanted, s.attached, node, attachment)
		}
		s.mu.Unlock()
	}
}

func simulate(t *testing.T, seed uint64, without sabotage) (violations []string) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{
			t: t, sabotage: without, punctual: seed%4 == 3, random: rand.New(rand.NewPCG(seed, 0)),
			asked: map[string]bool{}, versions: map[string][]moment[*storagev1.VolumeAttachment]{},
		}
		s.lag = s.upTo(5 * time.Second)
		pv := newPV()
		pv.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		s.client = fake.NewSimpleClientset(pv)
		for _, node := range simulatedNodes() {
			check(t, s.client.Tracker().Add(&storagev1.CSINode{
				ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: pv.Spec.CSI.Driver, NodeID: node}}},
			}))
		}
		s.serveAPI()
		crash := s.lead()
		places := append(simulatedNodes(), "")
		for range 25 {
			wanted := []string{places[s.roll(len(places))], places[s.roll(len(places))]}
			s.want(wanted[:1+s.roll(2)]...)
			time.Sleep(s.upTo([]time.Duration{time.Second, 10 * time.Second, time.Minute}[s.roll(3)]))
			if s.roll(12) == 0 {
				crash()
				crash = s.lead()
			}
		}
		s.settle(places[s.roll(len(places))])
		// The volume and the nodes go first.
		check(t, s.client.CoreV1().PersistentVolumes().Delete(t.Context(), pv.Name, metav1.DeleteOptions{}))
		for _, node := range simulatedNodes() {
			check(t, s.client.StorageV1().CSINodes().Delete(t.Context(), node, metav1.DeleteOptions{}))
		}
		s.settle("")
		crash()
		s.late.Wait()
		violations = s.violations
	})
	return violations
}

func TestTheAttacherSurvivesABackendThatAnswersLateWronglyOrBackwards(t *testing.T) {
	seeds := uint64(60)
	if os.Getenv("BELAY_SOAK") != "" {
		seeds = 2000
	}
	for seed := range seeds {
		if violations := simulate(t, seed, intact); len(violations) > 0 {
			t.Fatalf("seed %d: %s", seed, violations[0])
		}
	}
}

func TestTheSimulationNoticesEachMissingProtection(t *testing.T) {
	// The hardest to notice shows on a third of the seeds.
	const seeds, enough = 100, 5
	for _, without := range []sabotage{noIntent, noAudit, cachedReads} {
		noticed := 0
		for seed := uint64(0); seed < seeds && noticed < enough; seed++ {
			if len(simulate(t, seed, without)) > 0 {
				noticed++
			}
		}
		if noticed < enough {
			t.Errorf("when %s, only %d of %d seeds went wrong", without, noticed, seeds)
		}
	}
}
