package sentinel

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	problem                      *prometheus.GaugeVec
	found                        *prometheus.CounterVec
	evictions, stops             prometheus.Counter
	mounts, runtimeUp, lastRound prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) (*metrics, error) {
	const prefix = "belay_sentinel_"
	gauge := func(name, help string) prometheus.Gauge {
		return prometheus.NewGauge(prometheus.GaugeOpts{Name: prefix + name, Help: help})
	}
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	m := &metrics{
		problem:   prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: prefix + "problem", Help: "1 for each problem while it lasts."}, []string{"problem", "namespace", "pod", "uid", "volume"}),
		found:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + "problems_total", Help: "Problems found."}, []string{"problem"}),
		evictions: counter("evictions_total", "Pods evicted to heal their mounts."),
		stops:     counter("stops_total", "Revived pods stopped."),
		mounts:    gauge("mounts", "Mounts that the last round looked at."),
		runtimeUp: gauge("runtime_up", "1 if the container runtime answered in the last round."),
		lastRound: gauge("last_round_timestamp_seconds", "When the last round ended."),
	}
	for kind := range reasons() {
		m.found.WithLabelValues(string(kind))
	}
	var err error
	for _, collector := range []prometheus.Collector{m.problem, m.found, m.evictions, m.stops, m.mounts, m.runtimeUp, m.lastRound} {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}
