package scene

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

const (
	annexSuffix = "-app"

	// What a drill writes on its namespace.
	nameAnnotation    = "belay.dev/drill-name"
	journalAnnotation = "belay.dev/drill-undo"
	beatAnnotation    = "belay.dev/drill-beat"
	foundAnnotation   = "belay.dev/drill-found"
	// CleaningLabel says that the drill is over.
	CleaningLabel = "belay.dev/drill-cleaning"

	journalVersion = 1
	beatEvery      = 3 * time.Second
)

// finding is what a drill's first writer saw on its volume. Only after foundEmpty is a class's Retain overridden.
type finding string

const (
	foundEmpty finding = "empty"
	foundFiles finding = "files"
)

type harmKind string

const (
	powerOff  harmKind = "power"
	partition harmKind = "partition"
	staleAPI  harmKind = "stale-api"
	cordon    harmKind = "cordon"
	// unlisted is storage whose PersistentVolume the drill has deleted, and means to make again.
	unlisted harmKind = "unlisted"
)

// harm is something that outlasts a drill unless it is undone. It holds no command: those come from whoever cleans.
type harm struct {
	Kind    harmKind `json:"kind"`
	Node    string   `json:"node,omitempty"`
	Storage string   `json:"storage,omitempty"`
}

type journal struct {
	Version int    `json:"version"`
	Harms   []harm `json:"harms"`
}

func readJournal(namespace *corev1.Namespace) (journal, error) {
	j := journal{Version: journalVersion}
	text := namespace.Annotations[journalAnnotation]
	if text != "" && (json.Unmarshal([]byte(text), &j) != nil || j.Version != journalVersion) {
		return j, fmt.Errorf("the annotation %s of %s is damaged or from a later Belay, so the namespace is left as it is", journalAnnotation, namespace.Name)
	}
	return j, nil
}

// amended returns the harms without h, or with h as the last.
func amended(harms []harm, h harm, present bool) []harm {
	if harms = slices.DeleteFunc(harms, func(other harm) bool { return other == h }); present {
		harms = append(harms, h)
	}
	return harms
}

// note adds a harm to the drill's journal, or strikes it. The scene and its witness have copies, for when the
// API server is out of reach: the fault may be the cause.
func (s *Scene) note(ctx context.Context, h harm, present bool) error {
	if present {
		if err := s.amend(ctx, s.home.Name, h, true); err != nil {
			return err
		}
	}
	s.harms = amended(s.harms, h, present)
	if s.Commands.Witness != nil {
		_ = json.NewEncoder(s.Commands.Witness).Encode(journal{Version: journalVersion, Harms: s.harms}) // It may have died.
	}
	if present {
		return nil
	}
	return s.amend(ctx, s.home.Name, h, false)
}

// UndoWitnessed undoes the faults that stood when a witness last heard from its drill.
func (c Cluster) UndoWitnessed(ctx context.Context, heard []byte) (failures error) {
	var j journal
	for line := range bytes.Lines(heard) {
		if next := (journal{}); json.Unmarshal(line, &next) == nil {
			j = next
		}
	}
	for _, h := range slices.Backward(j.Harms) {
		if h.Kind != unlisted {
			failures = errors.Join(failures, c.undo(ctx, h))
		}
	}
	return failures
}

func (c Cluster) amend(ctx context.Context, name string, h harm, present bool) error {
	namespaces := c.Client.CoreV1().Namespaces()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		namespace, err := namespaces.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		j, err := readJournal(namespace)
		if err != nil {
			return err
		}
		j.Harms = amended(j.Harms, h, present)
		text, err := json.Marshal(j)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, journalAnnotation, string(text))
		_, err = namespaces.Update(ctx, namespace, metav1.UpdateOptions{})
		return err
	})
}

// beat shows that a drill is alive, so that `belay drill clean` leaves it alone.
func (c Cluster) beat(ctx context.Context, namespace string) {
	for ctx.Err() == nil {
		time.Sleep(beatEvery)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, beatAnnotation, time.Now().UTC().Format(time.RFC3339))
		_, _ = c.Client.CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{}) // There is another soon.
	}
}
