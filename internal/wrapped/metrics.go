package wrapped

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/keep/inplugin"
	"github.com/belay-storage/belay/internal/node"
	"github.com/belay-storage/belay/internal/volume"
)

// Collectors report on a holder's drivers and their volumes, as they are at each scrape.
func Collectors(drivers func() []inplugin.Driver) []prometheus.Collector {
	gauge := func(name, help string, value func(inplugin.Driver) int) prometheus.Collector {
		description := prometheus.NewDesc(name, help, []string{"driver"}, nil)
		return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			for _, d := range drivers() {
				out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value(d)), d.Name)
			}
		})
	}
	return []prometheus.Collector{
		gauge("belay_wrapped_plugin_up", "1 if the driver's wrapper is connected, and 0 while its mounts wait for the next.", func(d inplugin.Driver) int {
			if d.Up {
				return 1
			}
			return 0
		}),
		gauge("belay_wrapped_mounts", "The driver's FUSE mounts that are kept.", func(d inplugin.Driver) int { return len(d.Mounts) }),
		gauge("belay_wrapped_unkept_mounts", "The driver's volumes with a FUSE mount that is not kept.", func(d inplugin.Driver) int { return d.Unkept }),
		driver.MountCollector(func() []node.Status { return volumesOf(drivers()) }),
	}
}

// volumesOf adds up the mounts of each volume, of which some drivers make one for each pod.
func volumesOf(drivers []inplugin.Driver) (volumes []node.Status) {
	for _, d := range drivers {
		for _, m := range d.Mounts {
			name, one := cmp.Or(m.Name, string(volume.ID(m.Path).Key())), statusOf(m)
			at := slices.IndexFunc(volumes, func(s node.Status) bool { return s.Name == name })
			if at < 0 {
				volumes = append(volumes, node.Status{Name: name, Status: one})
				continue
			}
			sum := &volumes[at].Status
			sum.Serving, sum.GaveUp, sum.Unprotected = sum.Serving && one.Serving, sum.GaveUp || one.GaveUp, cmp.Or(sum.Unprotected, one.Unprotected)
			sum.Restarts, sum.Pause, sum.LastPause = sum.Restarts+one.Restarts, sum.Pause+one.Pause, max(sum.LastPause, one.LastPause)
			sum.UndurableBytes += one.UndurableBytes
			sum.Losses.Count, sum.Losses.Damage = sum.Losses.Count+one.Losses.Count, cmp.Or(sum.Losses.Damage, one.Losses.Damage)
		}
	}
	return volumes
}
