package scene

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/drill/oracle"
)

// pause returns the wait between two looks at something that was first looked at some time ago.
func pause(since time.Time) time.Duration {
	return min(max(time.Since(since)/10, 100*time.Millisecond), time.Second)
}

// poll returns nil as soon as check does, and otherwise its last error.
func poll(ctx context.Context, patience time.Duration, check func() error) error {
	for began := time.Now(); ; {
		err := check()
		if err == nil || time.Since(began) > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause(began)):
		}
	}
}

// Await waits for something that the drill needs in order to go on, and that no promise covers.
func (s *Scene) Await(what string, check func() error) {
	if err := poll(s.ctx, s.Patience, check); err != nil {
		s.Check(fmt.Errorf("waited %v until %s: %w", s.Patience, what, s.explained(err)))
	}
}

// Expect waits for something that is promised. Before the first fault it is Await.
func (s *Scene) Expect(what string, check func() error) { s.ExpectWithin(s.Patience, what, check) }

// ExpectWithin is Expect with a time of its own.
func (s *Scene) ExpectWithin(patience time.Duration, what string, check func() error) {
	if len(s.history.Faults) == 0 {
		s.Await(what, check)
		return
	}
	wait := oracle.Wait{What: what, From: time.Now()}
	err := poll(s.ctx, patience, check)
	s.Check(s.ctx.Err())
	wait.Took = time.Since(wait.From)
	if err != nil {
		// Without the API server, the drill cannot tell what happened.
		_, blind := s.Client.CoreV1().Namespaces().Get(s.ctx, s.home.Name, metav1.GetOptions{})
		s.Check(blind)
		wait.Missed = s.explained(err).Error()
	}
	s.history.Waits = append(s.history.Waits, wait)
	if err != nil {
		s.Check(errMissed)
	}
}

// explained adds the latest warning about a pod or claim of the drill's.
func (s *Scene) explained(err error) error {
	if s.home == nil || s.ctx.Err() != nil {
		return err
	}
	var latest *corev1.Event
	when := func(e *corev1.Event) time.Time {
		if e.Series != nil {
			return e.Series.LastObservedTime.Time
		}
		return slices.MaxFunc([]time.Time{e.EventTime.Time, e.LastTimestamp.Time}, time.Time.Compare)
	}
	for _, namespace := range []string{s.home.Name, s.home.Name + annexSuffix} {
		list, listErr := s.Client.CoreV1().Events(namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning})
		for i := 0; listErr == nil && i < len(list.Items); i++ {
			if latest == nil || !when(&list.Items[i]).Before(when(latest)) {
				latest = &list.Items[i]
			}
		}
	}
	if latest == nil {
		return err
	}
	return fmt.Errorf("%w (the last warning, on %s: %s)", err, latest.InvolvedObject.Name, latest.Message)
}

// Sleep lets time pass.
func (s *Scene) Sleep(d time.Duration) {
	select {
	case <-s.ctx.Done():
		s.Check(s.ctx.Err())
	case <-time.After(d):
	}
}
