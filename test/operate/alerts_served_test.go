package operate_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

// alertCatalog has, for each metric that a pod has served, the values of each label as Prometheus would store it.
type alertCatalog map[string]map[string][]string

func (c alertCatalog) add(metric string, sets ...map[string]string) {
	if c[metric] == nil {
		c[metric] = map[string][]string{}
	}
	for _, labels := range sets {
		for name, value := range labels {
			if !slices.Contains(c[metric][name], value) {
				c[metric][name] = append(c[metric][name], value)
			}
		}
	}
}

// await scrapes every Ready pod until one has served a metric.
func (c alertCatalog) await(t *testing.T, metric string) {
	t.Helper()
	ctx := t.Context()
	suite.Check(t, lab.Await(ctx, "the metric "+metric, func() error {
		pods, err := cluster.Client.CoreV1().Pods(lab.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component in (node,controller,holder,guard,sentinel)"})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if !lab.IsReady(&pod) || cluster.Node(pod.Spec.NodeName).IsOff() {
				continue
			}
			families, err := lab.Scrape(ctx, &pod)
			if err != nil {
				return err
			}
			target := alertTarget(&pod)
			c.add("up", target)
			for name, family := range families {
				for _, series := range family.GetMetric() {
					own := map[string]string{}
					for _, pair := range series.GetLabel() {
						own[pair.GetName()] = pair.GetValue()
					}
					if series.GetHistogram() == nil {
						c.add(name, target, own)
						continue
					}
					c.add(name+"_bucket", target, own, map[string]string{"le": "+Inf"})
					c.add(name+"_count", target, own)
					c.add(name+"_sum", target, own)
				}
			}
		}
		if c[metric] == nil {
			return errors.New("no pod serves it")
		}
		return nil
	}))
}

// check returns what an expression names that is not served. Its syntax is promtool's to judge.
// Shown are the labels that a legend or an annotation takes from its result.
func (c alertCatalog) check(expression string, shown ...string) (err error) {
	var (
		token   = regexp.MustCompile(`\[[^\]]*\]|\b(?:by|without|on|ignoring) *\(([^)]*)\)|\w+ *\(|\b(?:and|or|unless|bool)\b|\b\d[\w.]*|(\w+)(?:\{([^}]*)\})?`)
		matcher = regexp.MustCompile(`(\w+) *(=~|!~|!=|=) *"([^"]*)"`)
	)
	var metrics []string
	labels := slices.Clone(shown)
	for _, found := range token.FindAllStringSubmatch(strings.ReplaceAll(expression, " by (", "( by ("), -1) {
		grouping, metric, matchers := strings.Fields(strings.ReplaceAll(found[1], ",", " ")), found[2], found[3]
		labels = append(labels, grouping...)
		for _, label := range shown {
			if len(grouping) > 0 && !slices.Contains(grouping, label) {
				err = errors.Join(err, fmt.Errorf("the result has no label %s", label))
			}
		}
		if metric == "" {
			continue
		} else if c[metric] == nil {
			return fmt.Errorf("no pod serves %s", metric)
		}
		metrics = append(metrics, metric)
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			values := c[metric][m[1]]
			// A problem's gauge exists only while it lasts, and its counter has every kind from the start.
			if metric == "belay_sentinel_problem" && m[1] == "problem" && values != nil {
				values = c["belay_sentinel_problems_total"]["problem"]
			}
			for value := range strings.SplitSeq(m[3], "|") {
				if values == nil || value != "$node" && !slices.Contains(values, value) {
					err = errors.Join(err, fmt.Errorf("%s has no series with %s=%q", metric, m[1], value))
				}
			}
		}
	}
	if len(metrics) == 0 {
		return errors.New("it names no metric")
	}
	for _, metric := range metrics {
		for _, label := range labels {
			if c[metric][label] == nil {
				err = errors.Join(err, fmt.Errorf("%s has no label %s", metric, label))
			}
		}
	}
	return err
}

// alertQuery is one of the dashboard's.
type alertQuery struct{ Expr, LegendFormat string }

func alertDashboard(t *testing.T) (queries []alertQuery) {
	var dashboard struct {
		Panels     []struct{ Targets []alertQuery }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	suite.Check(t, json.Unmarshal(suite.Must(cluster.Shipped("charts/belay/files/dashboard.json"))(t), &dashboard))
	for _, panel := range dashboard.Panels {
		queries = append(queries, panel.Targets...)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
		if parts == nil {
			t.Fatalf("the variable %q is not understood", variable.Query)
		}
		queries = append(queries, alertQuery{parts[1], "{{" + parts[2] + "}}"})
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no query")
	}
	return queries
}

// alertShown returns the labels in a legend or an annotation.
func alertShown(text string) (labels []string) {
	for _, found := range regexp.MustCompile(`\$labels\.(\w+)|\{\{(\w+)\}\}`).FindAllStringSubmatch(text, -1) {
		labels = append(labels, found[1]+found[2])
	}
	return labels
}

func (c alertCatalog) checkChart(t *testing.T) {
	// These exist only under a wrapped driver, which this lab lacks. So their names and labels are taken on trust.
	for _, metric := range []string{"belay_wrapped_plugin_up", "belay_wrapped_mounts", "belay_wrapped_unkept_mounts"} {
		c.add(metric, map[string]string{"driver": "any", "node": "any"})
	}
	want := func(expression, text string) {
		if err := c.check(expression, alertShown(text)...); err != nil {
			t.Errorf("%s: %v", expression, err)
		}
	}
	for _, rule := range alertRules(t) {
		want(rule.Expr, strings.Join(slices.Collect(maps.Values(rule.Annotations)), " "))
	}
	for _, query := range alertDashboard(t) {
		want(query.Expr, query.LegendFormat)
	}
	for _, wrong := range []string{
		`belay_mount_health == 0`, `belay_mount_healthy{pool="lab"}`, `belay_trash_volumes{state="hold"}`, `up or rate(belay_mount_restarts[5m])`,
		`sum by (pool) (rate(belay_csi_operations_total[5m]))`, `belay_sentinel_problem{problem=~"severed|torn"}`,
	} {
		if c.check(wrong) == nil {
			t.Errorf("%s passes the check", wrong)
		}
	}
}
