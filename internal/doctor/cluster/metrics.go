package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/belay-storage/belay/internal/doctor"
	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
)

const scrapesAtOnce = 32

// scrape is what a Ready pod says of itself, through the API server's proxy.
type scrape struct {
	pod      *corev1.Pod
	families map[string]*dto.MetricFamily
	err      error
}

type series struct {
	labels map[string]string
	value  float64
}

// series returns those of a gauge.
func (s scrape) series(name string) (all []series) {
	for _, metric := range s.families[name].GetMetric() {
		one := series{labels: map[string]string{}, value: metric.GetGauge().GetValue()}
		for _, pair := range metric.GetLabel() {
			one.labels[pair.GetName()] = pair.GetValue()
		}
		all = append(all, one)
	}
	return all
}

// scrapeAll does not take a timeout for the API server's silence: it may be the node's.
func (e *exam) scrapeAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.Patience)
	defer cancel()
	for _, c := range []component{controller, guard, plugin, holder, sentinel} {
		for _, pod := range e.podsOf(c) {
			if isReady(pod) && pod.DeletionTimestamp == nil {
				e.scrapes = append(e.scrapes, scrape{pod: pod})
			}
		}
	}
	var group errgroup.Group
	group.SetLimit(scrapesAtOnce)
	for i := range e.scrapes {
		group.Go(func() error {
			s := &e.scrapes[i]
			s.families, s.err = kube.Scrape(ctx, e.Client, s.pod)
			return nil
		})
	}
	_ = group.Wait() // Each has its own error.
}

// unscraped is the finding for the components' pods that gave no metrics, if there are any.
func (e *exam) unscraped(what string, components ...component) doctor.Findings {
	var names []string
	var first error
	for _, s := range e.scrapes {
		if s.err != nil && slices.Contains(components, component(s.pod.Labels[labelComponent])) {
			names, first = append(names, s.pod.Name), cmp.Or(first, s.err)
		}
	}
	switch {
	case first == nil:
		return nil
	case apierrors.IsForbidden(first):
		return unseen(what, first)
	}
	return doctor.One(doctor.Unknown, fmt.Sprintf("Cannot see %s, for no metrics came from %s: %v.", what, report.Enumerate(names), first),
		"Let the API server reach port "+kube.MetricsPort+" of Belay's pods. In a large cluster, raise --timeout.")
}
