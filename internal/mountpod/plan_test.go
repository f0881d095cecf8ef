package mountpod

import (
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

// situationOf names the pods by their place, and makes them up to date unless they say otherwise.
func situationOf(pods ...podState) situation {
	s := situation{now: now(), record: &record{Daemon: &daemon{}, Tries: 1}}
	s.wanted, s.record.Made, s.record.Proven = s.record.Daemon.revision(), s.now, s.record.Daemon
	for i, pod := range pods {
		pod.name, pod.uid, pod.generation = strconv.Itoa(i), types.UID(strconv.Itoa(i)), int64(i)
		if pod.terminating {
			pod.lastCall = s.now.Add(time.Hour)
		}
		if pod.revision == "" {
			pod.revision = s.wanted
		}
		s.pods = append(s.pods, pod)
	}
	return s
}

func TestPlans(t *testing.T) {
	var (
		serving  = podState{life: running, ready: true}
		outdated = podState{life: running, ready: true, revision: "old"}
		waiting  = podState{life: running}
		crashed  = podState{life: crashing}
		deleted  = podState{life: running, ready: true, terminating: true}
		evicted  = podState{life: running, ready: true, terminating: true, evicted: true}
	)
	cordon := func(s *situation) { s.cordoned = true }
	// The wanted daemon is on trial, and the pods that are out of date have the proven one.
	trial := func(s *situation) {
		s.record.Proven = &daemon{Image: "old"}
		for i, pod := range s.pods {
			if pod.revision == "old" {
				s.pods[i].revision = s.record.Proven.revision()
			}
		}
	}
	stuck := podState{life: running, obstacle: "no such image"}
	for name, c := range map[string]struct {
		pods    []podState
		change  func(*situation)
		create  cause
		deletes string
		again   time.Duration
		forgive bool
	}{
		"a pod serves":                     {pods: []podState{serving}},
		"a pod waits for stage":            {pods: []podState{waiting}},
		"kubelet restarts it at once":      {pods: []podState{{life: restarting}}},
		"it is gone":                       {create: causeLost},
		"it is gone from a cordon":         {change: cordon, create: causeLost},
		"it is deleted on a cordon":        {pods: []podState{deleted}, change: cordon, create: causeLost},
		"it has failed":                    {pods: []podState{{life: ended}}, create: causeLost},
		"it is evicted":                    {pods: []podState{evicted}, create: causeLost},
		"a drain waits for it":             {pods: []podState{evicted}, change: cordon, again: cordonPoll},
		"it dies during a drain":           {pods: []podState{{life: restarting, terminating: true, evicted: true}}, change: cordon, create: causeLost},
		"a drain outlasts its grace":       {pods: []podState{evicted}, change: func(s *situation) { cordon(s); s.now = s.now.Add(time.Hour) }, create: causeLost},
		"a drain meets a trial":            {pods: []podState{{life: running, ready: true, terminating: true, evicted: true, revision: "old"}, stuck}, change: func(s *situation) { cordon(s); trial(s) }, again: cordonPoll},
		"a trial fails beside the old pod": {pods: []podState{outdated, stuck}, change: trial},
		"a trial fails alone":              {pods: []podState{stuck}, change: trial, create: causeFallback},
		"a trial may yet work":             {pods: []podState{waiting}, change: trial, again: trialTime},
		"a trial takes too long":           {pods: []podState{waiting}, change: func(s *situation) { trial(s); s.now = s.now.Add(trialTime) }, create: causeFallback},
		"all is lost in a trial":           {change: trial, create: causeFallback},
		"the fallback is refused":          {change: func(s *situation) { trial(s); s.record.FellBack = true }, create: causeLost},
		"the fallback has yet to start":    {pods: []podState{{revision: "old"}, stuck}, change: trial},
		"no daemon has ever worked":        {pods: []podState{stuck}, change: func(s *situation) { s.record.Proven = nil }},
		"it crashes":                       {pods: []podState{crashed}, create: causeCrashing},
		"every successor crashes":          {pods: []podState{crashed, crashed, crashed}},
		"the profile has changed":          {pods: []podState{outdated}, create: causeProfile},
		"the new pod is not ready":         {pods: []podState{outdated, waiting}},
		"the new pod is ready":             {pods: []podState{outdated, serving}, deletes: "0"},
		"the new pod is leaving":           {pods: []podState{outdated, deleted}, create: causeLost},
		"the pods between hold nothing":    {pods: []podState{outdated, {}, {life: ended}, waiting}, deletes: "12"},
		"relays are to be rolled":          {pods: []podState{serving}, change: func(s *situation) { s.relayImage = "new" }, create: causeRelay},
		"pods keep failing":                {change: func(s *situation) { s.record.Tries = 4 }, again: 4 * time.Second},
		"pods have failed for long":        {change: func(s *situation) { s.record.Tries = 1000 }, again: maxBackoff},
		"the back-off is over":             {change: func(s *situation) { s.record.Tries, s.now = 4, s.now.Add(4*time.Second) }, create: causeLost},
		"the clock has gone back":          {change: func(s *situation) { s.record.Tries, s.now = 4, s.now.Add(-time.Hour) }, create: causeLost},
		"a new profile may be the cure":    {change: func(s *situation) { s.record.Tries, s.wanted = 9, "new" }, create: causeLost},
		"a pod works after many did not":   {pods: []podState{serving}, change: func(s *situation) { s.record.Tries = 9 }, forgive: true},
	} {
		s := situationOf(c.pods...)
		if c.change != nil {
			c.change(&s)
		}
		p, deletes := s.plan(), ""
		for _, pod := range p.delete {
			deletes += pod.name
		}
		if p.create != c.create || deletes != c.deletes || p.again != c.again || p.forgive != c.forgive {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestAnySituationEndsInOnePodAndNeverRisksTheMount(t *testing.T) {
	anyPod := rapid.Custom(func(t *rapid.T) podState {
		pod := podState{
			life: life(rapid.IntRange(int(unstarted), int(ended)).Draw(t, "life")), terminating: rapid.Bool().Draw(t, "terminating"),
			evicted: rapid.Bool().Draw(t, "evicted"), revision: rapid.SampledFrom([]revision{"", "old"}).Draw(t, "revision"),
		}
		pod.ready = pod.life == running && rapid.Bool().Draw(t, "ready")
		return pod
	})
	rapid.Check(t, func(t *rapid.T) {
		s := situationOf(rapid.SliceOfN(anyPod, 0, 5).Draw(t, "pods")...)
		s.record.Tries, s.cordoned = rapid.IntRange(0, 99).Draw(t, "tries"), rapid.Bool().Draw(t, "cordoned")
		for range 5 {
			p := s.plan()
			for _, pod := range p.delete {
				replaced := slices.ContainsFunc(s.pods, func(other podState) bool {
					return other.generation > pod.generation && other.ready && !other.terminating
				})
				if !replaced && pod.life != unstarted && pod.life != ended {
					t.Fatalf("%+v is deleted, and may have the mount", pod)
				}
			}
			// The cluster does its part: pods end, time passes, and the newest starts.
			s.pods = slices.DeleteFunc(s.pods, func(pod podState) bool { return pod.terminating || slices.Contains(p.delete, pod) })
			s.now = s.now.Add(p.again)
			if p.create != "" {
				s.record = s.record.next(s.record.Daemon, s.pods, s.now)
				s.pods = append(s.pods, podState{generation: s.record.Generation, revision: s.wanted})
			}
			if n := len(s.pods) - 1; n >= 0 && s.pods[n].life != ended {
				s.pods[n].life, s.pods[n].ready = running, true
			}
			if p.forgive {
				s.record.Tries = 0
			}
		}
		if len(s.pods) != 1 || s.pods[0].revision != s.wanted || !s.pods[0].serves() || !s.plan().idle() {
			t.Fatalf("it ends with %+v, and the plan %+v", s.pods, s.plan())
		}
	})
}

func TestTheLastCallLeavesMostOfTheGracePeriod(t *testing.T) {
	for period, want := range map[time.Duration]time.Duration{grace: handOver, time.Minute: 15 * time.Second} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: new(int64(period.Seconds()))}}
		if got := pod.DeletionTimestamp.Sub(stateOf(&pod).lastCall); got != want {
			t.Errorf("of %v, %v are left", period, got)
		}
	}
}

func TestAPodsStatusIsRead(t *testing.T) {
	for status, want := range map[string]podState{
		`{phase: Pending}`: {},
		`{phase: Failed, reason: OutOfcpu, message: full, conditions: [{type: Ready, status: "True"}]}`: {life: ended, obstacle: "OutOfcpu: full"},

		`containerStatuses: [{name: relay, state: {waiting: {reason: ContainerCreating}}}]`:               {},
		`containerStatuses: [{name: relay, state: {running: {}}}]`:                                        {life: running, relayRuns: true},
		`containerStatuses: [{name: relay, state: {terminated: {}}}]`:                                     {life: restarting},
		`containerStatuses: [{name: relay, state: {waiting: {}}, lastState: {terminated: {}}}]`:           {life: restarting},
		`containerStatuses: [{name: daemon, state: {terminated: {}}, restartCount: 1}]`:                   {life: crashing},
		`containerStatuses: [{name: daemon, state: {waiting: {reason: CrashLoopBackOff}}}]`:               {life: crashing},
		`containerStatuses: [{name: proxy, state: {waiting: {reason: CrashLoopBackOff}}}]`:                {},
		`containerStatuses: [{name: daemon, image: i, state: {waiting: {reason: ErrImage, message: m}}}]`: {obstacle: "the container daemon, of the image i, has ErrImage: m"},

		`conditions: [{type: DisruptionTarget, status: "True", reason: EvictionByEvictionAPI}]`: {evicted: true},
		`conditions: [{type: DisruptionTarget, status: "True", reason: PreemptionByScheduler}]`: {},
	} {
		var pod corev1.Pod
		check(t, yaml.UnmarshalStrict([]byte(status), &pod.Status))
		if got := stateOf(&pod); got != want {
			t.Errorf("%s is read as %+v", status, got)
		}
	}
}

func TestASecretIsOfferedLessAndLessOften(t *testing.T) {
	var schedule delivery
	var offers []int
	for second := range 50 {
		var due bool
		if schedule, due = schedule.advance("pod", time.Unix(int64(second), 0)); due {
			offers = append(offers, second)
		}
	}
	if want := []int{2, 3, 5, 9, 17, 32, 47}; !slices.Equal(offers, want) {
		t.Errorf("offered at %v, want %v", offers, want)
	}
}
