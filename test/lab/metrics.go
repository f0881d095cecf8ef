package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
)

const metricsPort = "9808"

// Metrics is what one of Belay's pods reported, by name.
type Metrics map[string]*dto.MetricFamily

// Labels selects series.
type Labels map[string]string

// Scrape reads the metrics of a node plugin or a controller.
func Scrape(ctx context.Context, pod *corev1.Pod) (Metrics, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	url := "http://" + net.JoinHostPort(pod.Status.PodIP, metricsPort) + "/metrics"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(response.Body)
}

// Sum adds up the series that have the labels. A histogram counts its observations.
// It is an error if there is no such series.
func (m Metrics) Sum(name string, labels Labels) (float64, error) {
	sum, found := 0.0, false
	for _, series := range m[name].GetMetric() {
		if labels.match(series) {
			found = true
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	if !found {
		return 0, fmt.Errorf("there is no series %s with the labels %v", name, labels)
	}
	return sum, nil
}

func (l Labels) match(series *dto.Metric) bool {
	for name, value := range l {
		if !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool {
			return pair.GetName() == name && pair.GetValue() == value
		}) {
			return false
		}
	}
	return true
}

// AwaitMetric waits until a sum of the node plugin's series satisfies check.
func (n Node) AwaitMetric(ctx context.Context, name string, labels Labels, check func(float64) bool) error {
	plugin, err := n.Plugin(ctx)
	if err != nil {
		return err
	}
	return Await(ctx, "the metric "+name, func() error {
		metrics, err := Scrape(ctx, plugin)
		if err != nil {
			return err
		}
		sum, err := metrics.Sum(name, labels)
		if err == nil && !check(sum) {
			return fmt.Errorf("it is %g", sum)
		}
		return err
	})
}
