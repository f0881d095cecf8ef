package whatif

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
)

// Rank plays every single event that the input suggests, and returns those that harm a volume.
// What destroys the most comes first, then what strands, then what severs.
func (w *World) Rank() []Prediction {
	type ranked struct {
		Prediction
		harm []int64
	}
	var all []ranked
	add := func(p Prediction) {
		if !slices.ContainsFunc(p.Volumes, (*Fate).AtRisk) {
			return
		}
		r := ranked{Prediction: p}
		for _, outcome := range Outcomes() {
			volumes, bytes := r.Harm(outcome)
			r.harm = append(r.harm, bytes, int64(volumes))
		}
		all = append(all, r)
	}
	for target, objects := range w.deletable() {
		add(w.delete(objects...).predict(Event{Delete, target}))
	}
	for r, members := range w.releases {
		if r.name != "" {
			add(w.uninstall(r.name, members).predict(Event{Uninstall, r.String()}))
		}
	}
	events := []Event{{Action: Import}}
	for _, node := range w.nodeNames() {
		events = append(events, Event{NodeDown, node}, Event{KubeletRestart, node})
	}
	for _, driver := range w.drivers() {
		events = append(events, Event{DriverRestart, driver})
	}
	for _, event := range events {
		// The only error is that there is nothing to import.
		if p, err := w.Play(event); err == nil {
			add(p)
		}
	}
	slices.SortFunc(all, func(a, b ranked) int {
		return cmp.Or(slices.Compare(b.harm, a.harm), strings.Compare(a.Event, b.Event))
	})
	predictions := make([]Prediction, len(all))
	for i, r := range all {
		predictions[i] = r.Prediction
	}
	return predictions
}

// deletable returns, by target, the volumes, their claims, all that owns or holds those, their nodes, the drivers' plugins and the trash's policy.
func (w *World) deletable() map[string][]*manifest.Object {
	targets, seen := map[string][]*manifest.Object{}, map[*manifest.Object]bool{nil: true}
	queue := []*manifest.Object{w.guard.trash.policy, w.guard.trash.binding}
	for _, s := range w.stores {
		if s.ephemeral {
			continue
		}
		if queue = append(queue, s.claimObject, s.volume.Object, s.owner); s.maker != nil {
			queue = append(queue, s.maker.Object)
		}
		if s.terminating() {
			queue = append(queue, s.objects()...)
		}
	}
	for _, workload := range w.set.Workloads() {
		if workload.Kind == manifest.KindDaemonSet && len(w.driversOf(workload)) > 0 {
			queue = append(queue, workload.Object)
		}
	}
	for _, node := range w.nodes {
		if len(w.byNode[node.Name]) > 0 {
			queue = append(queue, node.Object)
		}
	}
	for i := 0; i < len(queue); i++ {
		if o := queue[i]; !seen[o] {
			seen[o], targets[w.targetOf(o)] = true, append(targets[w.targetOf(o)], o)
			queue = append(queue, w.set.Owners(o)...)
			for _, holder := range w.own.Holders(o) {
				queue = append(queue, holder.Object)
			}
		}
	}
	for _, namespace := range slices.AppendSeq(slices.Collect(maps.Keys(w.byNamespace)), maps.Keys(w.madeIn)) {
		o := cmp.Or(w.set.Get(manifest.Ref{Kind: manifest.KindNamespace, Name: namespace}), standIn(manifest.KindNamespace, namespace))
		targets[w.targetOf(o)] = []*manifest.Object{o}
	}
	return targets
}

// anyNode stands for the node of pods that files do not place.
const anyNode = "any"

func (w *World) nodeNames() []string {
	names := slices.Collect(maps.Keys(w.byNode))
	switch {
	case len(w.unplaced) > 0 && len(w.nodes) > 0:
		names = append(names, w.nodes[0].Name)
	case len(w.unplaced) > 0:
		names = append(names, anyNode)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
