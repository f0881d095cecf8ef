package trash

import (
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// memorySpan is how long a deleted object's last state is kept, at least.
const memorySpan = 10 * time.Minute

// tracker knows objects by UID, also for a while after they have gone. An informer's store would
// not do: it drops an object before the handlers hear of its last state.
type tracker[T metav1.Object] struct {
	mutex sync.Mutex
	alive map[types.UID]T
	// The deleted are kept in two generations, and the older is dropped whole.
	young, old map[types.UID]T
	turned     time.Time
}

// follow calls changed after each change that it has taken in.
func (t *tracker[T]) follow(informer cache.SharedInformer, changed func(T)) (cache.InformerSynced, error) {
	t.alive = map[types.UID]T{}
	set := func(object any, alive bool) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			// What the watch saw last need not be the state in which the object went.
			if typed, ok := missed.Obj.(T); ok {
				t.lose(typed)
				changed(typed)
			}
		} else if typed, ok := object.(T); ok {
			t.set(typed, alive)
			changed(typed)
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { set(object, true) },
		DeleteFunc: func(object any) { set(object, false) },
		UpdateFunc: func(old, current any) {
			// After a gap in the watch, an object that was deleted and made again arrives as an update.
			before, was := old.(T)
			if after, is := current.(T); was && is && before.GetUID() != after.GetUID() {
				set(cache.DeletedFinalStateUnknown{Obj: old}, false)
			}
			set(current, true)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("watch for changes: %w", err)
	}
	return registration.HasSynced, nil
}

func (t *tracker[T]) lose(object T) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.alive, object.GetUID())
}

func (t *tracker[T]) set(object T, alive bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if alive {
		t.alive[object.GetUID()] = object
		return
	}
	if time.Since(t.turned) > memorySpan {
		t.turned, t.young, t.old = time.Now(), map[types.UID]T{}, t.young
	}
	delete(t.alive, object.GetUID())
	t.young[object.GetUID()] = object
}

// get returns nil for an object that it has not seen, or whose deletion it missed.
func (t *tracker[T]) get(uid types.UID) (object T, alive bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if object, alive = t.alive[uid]; alive {
		return object, true
	}
	if object, recent := t.young[uid]; recent {
		return object, false
	}
	return t.old[uid], false
}
