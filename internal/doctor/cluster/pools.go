package cluster

import (
	"context"
	"fmt"
	"strings"

	"github.com/belay-storage/belay/internal/doctor"
)

// A pool is short of room below this share, as in the chart's alert, and full below this many bytes.
const (
	poolShort = 0.1
	poolFull  = 16 << 20
)

// poolNames are those that the controller was given.
func (r rollout) poolNames() (names []string) {
	for _, value := range r.arguments("pool") {
		name, _, _ := strings.Cut(value, "=")
		names = append(names, name)
	}
	return names
}

func (e *exam) pools(context.Context) (found doctor.Findings) {
	if err := e.partsHidden(); err != nil {
		return unseen("the pools", err)
	}
	r, _ := e.rolloutOf(controller)
	if len(r.poolNames()) == 0 {
		return doctor.Well("There is no pool, and so no dir or block volume.")
	} else if e.pods.err != nil {
		return unseen("the pools", e.pods.err)
	}
	for _, name := range r.poolNames() {
		path, node := "its path", ""
		for _, v := range r.template.Volumes {
			if v.Name == "pool-"+name && v.HostPath != nil {
				path = v.HostPath.Path
			}
		}
		figure := func(metric string) float64 {
			for _, s := range e.scrapes {
				for _, one := range s.series(metric) {
					if one.labels["pool"] == name {
						node = s.pod.Spec.NodeName
						return one.value
					}
				}
			}
			return 0
		}
		present, size, free := figure("belay_pool_present"), figure("belay_pool_size_bytes"), figure("belay_pool_free_bytes")
		room := fmt.Sprintf("The pool %s has %s free of %s.", name, doctor.Size(int64(free)), doctor.Size(int64(size)))
		const makeRoom = "Grow its storage, or free what `belay trash list` shows with `belay trash purge`."
		switch hidden := e.unscraped("the pool "+name, controller); {
		case node == "" && hidden != nil:
			found = append(found, hidden...)
		case node == "":
			found.Add(doctor.Unknown, "No controller has measured the pool "+name+": none leads, or the pool hangs.", "See "+e.kubectl("logs deployment/%s", controller.name())+".")
		case present == 0:
			found.Add(doctor.Problem, fmt.Sprintf("The pool %s is not at %s on the node %s, so its volumes cannot be made, attached or deleted.", name, path, node),
				"Mount its storage there, on every node. Only for a new pool, run `belay pool init "+doctor.Quote(path)+"`.")
		case free < poolFull:
			found.Add(doctor.Problem, room+" Writes to its dir volumes fail, and so may an attach.", makeRoom)
		case free < size*poolShort:
			found.Add(doctor.Warning, room, makeRoom)
		default:
			found.Add(doctor.OK, room, "")
		}
	}
	return found
}
