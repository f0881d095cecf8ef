package scene

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/drill/oracle"
	"github.com/belay-storage/belay/internal/drill/wire"
	"github.com/belay-storage/belay/internal/hazard"
	"github.com/belay-storage/belay/internal/kube"
)

// Cleared waits until the node has cleaned up after writers that are gone. What stays mounted is a leak.
func (s *Scene) Cleared(writers ...*Writer) {
	done := false
	s.mends = append(s.mends, func(ctx context.Context) error {
		if done {
			return nil
		}
		// The drill was interrupted, and must still leave no mount.
		traces, err := try(ctx, s, s.agent, wire.Look, wire.Search{PodUIDs: uids(writers), Patience: s.Window()})
		if len(traces.Mounts) > 0 {
			_, err = try(ctx, s, s.agent, wire.Unmount, uids(writers))
		}
		return err
	})
	// A call cannot be taken back, so each is short.
	var traces wire.Traces
	for end := time.Now().Add(s.Patience); !done; done = time.Now().After(end) || len(traces.Mounts)+len(traces.Folders) == 0 {
		traces = s.Traces(5*time.Second, writers...)
	}
	s.leaked(traces)
}

// leaked records mounts, and takes those of the drill's own pods away: somebody's rm -rf would follow them.
func (s *Scene) leaked(traces wire.Traces) {
	for _, path := range traces.Mounts {
		s.Leak(oracle.Leak{Kind: oracle.LeakedMount, Name: path, Node: s.Node})
	}
	ours := slices.DeleteFunc(uids(s.writers), func(uid string) bool {
		return !slices.ContainsFunc(traces.Mounts, func(path string) bool { return uid != "" && strings.Contains(path, uid) })
	})
	if len(ours) > 0 {
		OnNode(s, wire.Unmount, ours)
	}
}

// Leak records one, once.
func (s *Scene) Leak(leak oracle.Leak) {
	if !slices.Contains(s.history.Leaks, leak) {
		s.history.Leaks = append(s.history.Leaks, leak)
	}
}

// Reclaimed waits until volumes whose claims were deleted are gone, unless they are Retain. Any that stays is a leak.
func (s *Scene) Reclaimed(volumes ...*Volume) {
	var left []string
	var err error
	_ = poll(s.ctx, s.Patience, func() error { // The last look is the one that counts.
		left = nil
		err = kube.EachVolume(s.ctx, s.Client, func(pv *corev1.PersistentVolume) {
			if hazard.Reclaims(pv) && slices.ContainsFunc(volumes, func(v *Volume) bool { return v.PV.UID == pv.UID }) {
				left = append(left, pv.Name)
			}
		})
		if err != nil || len(left) > 0 {
			return errors.New("not yet")
		}
		return nil
	})
	s.Check(errors.Join(s.ctx.Err(), err))
	for _, name := range left {
		s.Leak(oracle.Leak{Kind: oracle.LeakedVolume, Name: name})
	}
}

// findLeaks is for when no writer is left. It can see the mounts of the drill's node only.
func (s *Scene) findLeaks() {
	s.Say("looking for mounts and attachments that stay")
	began := time.Now()
	search := wire.Search{PodUIDs: uids(s.writers)}
	var volumes []string
	for _, v := range s.volumes {
		if v.PV == nil {
			continue
		}
		volumes, search.Names = append(volumes, v.PV.Name), append(search.Names, v.PV.Name)
		if v.PV.Spec.CSI != nil {
			// Kubelet names the staging folder so.
			search.Names = append(search.Names, fmt.Sprintf("%x", sha256.Sum256([]byte(v.PV.Spec.CSI.VolumeHandle))))
		}
	}
	_ = poll(s.ctx, s.Patience, func() error { // The last look below is the one that counts.
		if left, err := s.attachments(volumes...); err != nil || len(left) > 0 {
			return errors.New("not yet")
		}
		return nil
	})
	left, err := s.attachments(volumes...)
	s.Check(err)
	for _, a := range left {
		s.Leak(oracle.Leak{Kind: oracle.LeakedAttachment, Name: *a.Spec.Source.PersistentVolumeName, Node: a.Spec.NodeName})
	}
	if s.agent != nil {
		search.Patience = s.Patience - time.Since(began)
		s.leaked(OnNode(s, wire.Look, search))
	}
}
