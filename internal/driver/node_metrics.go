package driver

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/belay-storage/belay/internal/node"
)

// mountMetric is a figure that each staged volume has.
type mountMetric struct {
	name, help string
	kind       prometheus.ValueType
	value      func(node.Status) float64
}

func mountMetrics() []mountMetric {
	return []mountMetric{
		{
			"belay_mount_restarts_total", "Starts of the volume's daemon after the first, but for checkpoints.",
			prometheus.CounterValue, func(s node.Status) float64 { return float64(s.Restarts) },
		},
		{
			"belay_mount_pause_seconds_total", "How long those restarts paused the volume.",
			prometheus.CounterValue, func(s node.Status) float64 { return s.Pause.Seconds() },
		},
		{
			"belay_mount_last_pause_seconds", "How long the last restart paused the volume.",
			prometheus.GaugeValue, func(s node.Status) float64 { return s.LastPause.Seconds() },
		},
		{
			"belay_mount_undurable_bytes", "Bytes written that the daemon is not known to have stored.",
			prometheus.GaugeValue, func(s node.Status) float64 { return float64(s.UndurableBytes) },
		},
		{
			"belay_mount_lost_files", "Files whose last changes are lost, until they are replaced, removed or acknowledged.",
			prometheus.GaugeValue, func(s node.Status) float64 { return float64(s.Losses.Count) },
		},
		{
			"belay_mount_healthy", "1 if the volume's daemon serves and every write is protected, else 0.",
			prometheus.GaugeValue, func(s node.Status) float64 {
				if len(ailments(s.Status)) > 0 {
					return 0
				}
				return 1
			},
		},
	}
}

// MountCollector reports on a node's volumes, as they are at each scrape.
func MountCollector(statuses func() []node.Status) prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		// One series twice would fail the whole scrape, and a PersistentVolume's name can be used again.
		byName := map[string]node.Status{}
		for _, status := range statuses() {
			if _, taken := byName[status.Name]; !taken || status.Serving {
				byName[status.Name] = status
			}
		}
		for _, metric := range mountMetrics() {
			description := prometheus.NewDesc(metric.name, metric.help, []string{"volume"}, nil)
			for name, status := range byName {
				if sample, err := prometheus.NewConstMetric(description, metric.kind, metric.value(status), name); err == nil {
					out <- sample
				}
			}
		}
	})
}
