package kube

import (
	"bytes"
	"context"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
)

// MetricsPort is where each of Belay's pods serves its metrics.
const MetricsPort = "9808"

// Scrape reads the metrics of one of Belay's pods, through the API server's proxy.
func Scrape(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) (map[string]*dto.MetricFamily, error) {
	// DoRaw would drop the server's reason for a refusal.
	result := client.CoreV1().RESTClient().Get().Namespace(pod.Namespace).Resource("pods").
		Name(pod.Name+":"+MetricsPort).SubResource("proxy").Suffix("metrics").SetHeader("Accept", "text/plain, application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	text, _ := result.Raw()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}
