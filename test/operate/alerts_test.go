package operate_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/belay-storage/belay/test/harness"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

type alertRule struct {
	Alert, Expr string
	Annotations map[string]string
}

type alertGroups struct {
	Groups []struct{ Rules []alertRule }
}

func (g alertGroups) rules() (all []alertRule) {
	for _, group := range g.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

func alertRules(t *testing.T) []alertRule {
	var file alertGroups
	suite.Check(t, yaml.Unmarshal(suite.Must(cluster.Shipped("charts/belay/files/alerts.yaml"))(t), &file))
	return file.rules()
}

// alertTarget is the labels that a scrape adds to a pod's series.
func alertTarget(pod *corev1.Pod) map[string]string {
	return map[string]string{"job": "belay", "component": pod.Labels["app.kubernetes.io/component"], "node": pod.Spec.NodeName, "namespace": pod.Namespace, "pod": pod.Name}
}

// alertPromtool runs promtool in a new folder with the files.
func alertPromtool(t *testing.T, files map[string]string, args ...string) []byte {
	t.Helper()
	path, err := cluster.Command(t.Context(), "hack/promtool.sh").Output()
	if err != nil {
		harness.Skip(t, "needs promtool, which hack/promtool.sh gets")
	}
	cmd := exec.CommandContext(t.Context(), strings.TrimSpace(string(path)), args...)
	var complaint strings.Builder
	cmd.Dir, cmd.Stderr = t.TempDir(), &complaint
	for name, text := range files {
		suite.Check(t, os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o600))
	}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("promtool %q: %v\n%s%s", args, err, out, &complaint)
	}
	return out
}

func TestAlertsFireAndStayQuiet(t *testing.T) {
	suite.BeginAlone(t)
	files := map[string]string{"alerts.yaml": string(suite.Must(cluster.Shipped("charts/belay/files/alerts.yaml"))(t)), "dashboard.yaml": "groups:\n- name: all\n  rules:\n"}
	for i, query := range alertDashboard(t) {
		files["dashboard.yaml"] += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.NewReplacer("$__rate_interval", "5m", "$node", "n1").Replace(query.Expr))
	}
	alertPromtool(t, files, "check", "rules", "--lint-fatal", "alerts.yaml", "dashboard.yaml")

	// The cases say, for each alert, which series make it fire after how long, and which come close and do not.
	var cases map[string]struct {
		At           string
		Fires, Quiet map[string]string
	}
	suite.Check(t, yaml.UnmarshalStrict(suite.Must(cluster.Shipped("test/operate/testdata/alerts.yaml"))(t), &cases))
	tests := "rule_files: [alerts.yaml]\ntests:\n"
	add := func(name, at, selector string, series map[string]string, count int) {
		tests += fmt.Sprintf("- name: %s\n  interval: 1m\n  input_series:\n", name)
		for labels, values := range series {
			tests += fmt.Sprintf("  - {series: %q, values: %q}\n", labels, values)
		}
		tests += fmt.Sprintf("  promql_expr_test:\n  - {eval_time: %s, expr: %q, exp_samples: [{value: %d}]}\n", at, "count(ALERTS{"+selector+"}) or vector(0)", count)
	}
	rules := alertRules(t)
	for _, rule := range rules {
		c := cases[rule.Alert]
		if c.At == "" || len(c.Fires) == 0 || len(c.Quiet) == 0 {
			t.Fatalf("%s lacks a case", rule.Alert)
		}
		firing := fmt.Sprintf(`alertname=%q, alertstate="firing"`, rule.Alert)
		add(rule.Alert+" is quiet", c.At, firing, c.Quiet, 0)
		for _, label := range alertShown(rule.Annotations["summary"] + rule.Annotations["description"]) {
			firing += ", " + label + `!=""`
		}
		add(rule.Alert+" fires", c.At, firing, c.Fires, 1)
	}
	if len(cases) != len(rules) {
		t.Errorf("there are %d cases for %d alerts", len(cases), len(rules))
	}
	files["tests.yaml"] = tests
	alertPromtool(t, files, "test", "rules", "tests.yaml")
}

// The two kinds take anything here: the operator's own definitions are not at hand.
const alertDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: %[1]s, kind: %[2]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func TestAlertsAreAddedOnlyByAsking(t *testing.T) {
	ctx := suite.BeginAlone(t)
	for plural, kind := range map[string]string{"podmonitors": "PodMonitor", "prometheusrules": "PrometheusRule"} {
		suite.Must(cluster.Apply(ctx, fmt.Sprintf(alertDefinition, plural, kind)))(t)
		suite.Must(cluster.Kubectl(ctx, "wait", "--for=condition=Established", "crd/"+plural+".monitoring.coreos.com"))(t)
	}
	borrowRelease(t)
	installed := func() string {
		return suite.Must(cluster.Kubectl(ctx, "-n", lab.Namespace, "get", "podmonitors,prometheusrules,configmaps", "-l", "app.kubernetes.io/component=monitoring", "-o", "name"))(t)
	}
	suite.Check(t, cluster.Upgrade(ctx))
	if got := strings.TrimSpace(installed()); got != "" {
		t.Fatalf("the upgrade has installed %q", got)
	}

	suite.Check(t, cluster.Upgrade(ctx, "monitoring.alerts=true", "monitoring.podMonitor=true", "monitoring.dashboard=true", "monitoring.labels.release=main"))
	get := func(kind, path string) []byte {
		return []byte(suite.Must(cluster.Kubectl(ctx, "-n", lab.Namespace, "get", kind, "-l", "release=main", "-o", "jsonpath={.items[0]"+path+"}"))(t))
	}
	var live alertGroups
	suite.Check(t, json.Unmarshal(get("prometheusrules", ".spec"), &live))
	if got, want := fmt.Sprint(live.rules()), fmt.Sprint(alertRules(t)); got != want {
		t.Errorf("the PrometheusRule has %s, want %s", got, want)
	}
	if got := get("configmaps", `.data.belay\.json`); strings.TrimSpace(string(got)) != strings.TrimSpace(string(suite.Must(cluster.Shipped("charts/belay/files/dashboard.json"))(t))) {
		t.Errorf("the dashboard is %s", got)
	}
	t.Run("both ways to scrape label the pods alike", func(t *testing.T) { alertCheckScrapes(t, get("podmonitors", ".spec")) })

	rendered := suite.Must(cluster.Helm(ctx, "template", "charts/belay", "--kube-version", "1.34.0", "--set", "monitoring.alerts=true,guard.enabled=false,monitoring.disabledAlerts={BelayPoolFull}"))(t)
	if strings.Contains(rendered, "BelayGuardAbsent") || strings.Contains(rendered, "BelayPoolFull") || !strings.Contains(rendered, "BelayPoolFilling") {
		t.Errorf("without the guard and one alert, the chart gives %s", rendered)
	}
	if err := cluster.Upgrade(ctx, "monitoring.disabledAlerts={BelayPoolFul}"); err == nil || !strings.Contains(err.Error(), "no such alert") {
		t.Errorf("a misspelt alert gives %v", err)
	}
}

// alertCheckScrapes has promtool relabel the lab's pods. It is handed what discovery would say of them,
// because Debian builds it without Kubernetes.
func alertCheckScrapes(t *testing.T, podMonitor []byte) {
	var monitor struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct {
			Port        string
			Relabelings json.RawMessage
		}
	}
	var plain struct {
		Jobs []struct {
			Relabelings json.RawMessage `json:"relabel_configs"`
			Discovery   []struct {
				Selectors []struct{ Label string }
			} `json:"kubernetes_sd_configs"`
		} `json:"scrape_configs"`
	}
	suite.Check(t, json.Unmarshal(podMonitor, &monitor))
	suite.Check(t, yaml.Unmarshal(suite.Must(cluster.Shipped("charts/belay/files/scrape.yaml"))(t), &plain))
	endpoint := monitor.PodMetricsEndpoints[0]
	// The operator sets namespace and pod by itself.
	byOperator := strings.NewReplacer("targetLabel", "target_label", "sourceLabels", "source_labels").Replace(string(endpoint.Relabelings))
	for _, way := range []struct {
		job, selector, relabelings string
		sets                       []string
	}{
		{"podMonitor/belay", metav1.FormatLabelSelector(&monitor.Selector), byOperator, []string{"job", "component", "node"}},
		{"belay", plain.Jobs[0].Discovery[0].Selectors[0].Label, string(plain.Jobs[0].Relabelings), slices.Collect(maps.Keys(alertTarget(&corev1.Pod{})))},
	} {
		pods := suite.Must(cluster.Client.CoreV1().Pods(lab.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: way.selector}))(t).Items
		var targets []string
		wanted := map[string]map[string]string{}
		for _, pod := range pods {
			port := pod.Spec.Containers[0].Ports[0]
			if port.Name != endpoint.Port {
				t.Errorf("%s has the port %s", pod.Name, port.Name)
			}
			meta := map[string]string{"__meta_kubernetes_namespace": pod.Namespace}
			for name, value := range map[string]string{"name": pod.Name, "node_name": pod.Spec.NodeName, "phase": string(pod.Status.Phase), "container_port_name": port.Name} {
				meta["__meta_kubernetes_pod_"+name] = value
			}
			for name, value := range pod.Labels {
				meta["__meta_kubernetes_pod_label_"+regexp.MustCompile(`\W`).ReplaceAllString(name, "_")] = value
			}
			address := fmt.Sprintf("%s:%d", pod.Status.PodIP, port.ContainerPort)
			wanted[address] = alertTarget(&pod)
			targets = append(targets, fmt.Sprintf(`{"targets": [%q], "labels": %s}`, address, suite.Must(json.Marshal(meta))(t)))
		}
		config := fmt.Sprintf(`{"scrape_configs": [{"job_name": %q, "static_configs": [%s], "relabel_configs": %s}]}`, way.job, strings.Join(targets, ","), way.relabelings)
		var got []struct{ Labels map[string]string }
		suite.Check(t, json.Unmarshal(alertPromtool(t, map[string]string{"config": config}, "check", "service-discovery", "--timeout=5s", "config", way.job), &got))
		// A plugin, a holder and a sentinel on each node, the controller and the guard.
		if want := 3*len(cluster.Nodes()) + 2; len(got) != want {
			t.Errorf("%s has %d targets, want %d", way.job, len(got), want)
		}
		for _, target := range got {
			for _, name := range way.sets {
				if want := wanted[target.Labels["instance"]][name]; want == "" || target.Labels[name] != want {
					t.Errorf("%s gives %v, want %s=%q", way.job, target.Labels, name, want)
				}
			}
		}
	}
}
