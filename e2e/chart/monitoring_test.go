package chart

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
)

const monitoringPage = "../../docs/monitoring.md"

type alert struct {
	Alert       string            `json:"alert"`
	Expr        string            `json:"expr"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
}

func (m manifest) alerts(t *testing.T) []alert {
	t.Helper()
	var rule struct {
		Spec struct{ Groups []struct{ Rules []alert } }
	}
	text, err := m.find("PrometheusRule", "nodeweir").MarshalJSON()
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &rule))
	return rule.Spec.Groups[0].Rules
}

// queries are those of the alerts and the dashboard, each followed by the text that shows its labels.
func (m manifest) queries(t *testing.T) []string {
	t.Helper()
	var queries []string
	for _, a := range m.alerts(t) {
		queries = append(queries, a.Expr+" "+a.Annotations["summary"])
	}
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(m.file(t, "nodeweir-dashboard", "nodeweir.json")), &dashboard))
	for _, variable := range dashboard.Templating.List[1:] {
		queries = append(queries, variable.Query)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
		}
	}
	return queries
}

// labelsOf are the labels that a metric is exposed with.
func labelsOf(m nodeweir.Metrics, name string) []string {
	var names []string
	for _, label := range m[name].GetMetric()[0].GetLabel() {
		names = append(names, label.GetName())
	}
	return names
}

var (
	metricName = regexp.MustCompile(`\b(?:nodeweir|process|go)_\w+`)
	// labelUse finds labels in a matcher, a grouping, an alert's text and a legend.
	labelUse = regexp.MustCompile(`(\w+)(?:=~?|!=|!~)"|\b(?:by|without|on) \(([^)]*)\)|\$labels\.(\w+)|\{\{(\w+)\}\}`)
)

// checkMonitoring takes a nodeweir that has scaled a pool with a policy, and so has every metric.
func checkMonitoring(t *testing.T, s *sandbox) {
	var live nodeweir.Metrics
	require.Until(t, "rotation to take its Lease", func() bool {
		live = s.scrape(t)
		return live["nodeweir_rotation_overdue_nodes"] != nil
	})
	for _, query := range render(t, withPools, withMonitoring).queries(t) {
		checkQuery(t, live, query)
	}

	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(nodeweir_\\w+)` \\|([^|]*)\\|").FindAllStringSubmatch(read(t, monitoringPage), -1) {
		documented[row[1]] = strings.TrimSpace(strings.ReplaceAll(row[2], "`", ""))
	}
	for _, name := range slices.Sorted(maps.Keys(live)) {
		got, listed := documented[name]
		if want := strings.Join(labelsOf(live, name), ", "); strings.HasPrefix(name, "nodeweir_") && (!listed || got != want) {
			t.Errorf("the docs need a row for %s, with the labels %q", name, want)
		}
		delete(documented, name)
	}
	if len(documented) > 0 {
		t.Errorf("the docs list metrics that do not exist: %v", documented)
	}
}

func checkQuery(t *testing.T, live nodeweir.Metrics, query string) {
	// Prometheus adds these.
	known := sets.New("job", "instance", "namespace", "pod", "le")
	names := metricName.FindAllString(query, -1)
	if len(names) == 0 {
		t.Errorf("found no metric in %s", query)
	}
	for _, name := range names {
		if histogram := strings.TrimSuffix(name, "_bucket"); live[histogram].GetMetric() != nil && live[histogram].GetMetric()[0].Histogram != nil {
			name = histogram
		}
		if live[name] == nil {
			t.Errorf("there is no metric %s, for %s", name, query)
			return
		}
		known.Insert(labelsOf(live, name)...)
	}
	for _, use := range labelUse.FindAllStringSubmatch(query, -1) {
		if used := strings.Split(strings.Join(use[1:], ""), ", "); !known.HasAll(used...) {
			t.Errorf("there is no label %v, for %s", sets.List(sets.New(used...).Difference(known)), query)
		}
	}
}

func TestEveryAlertHasARunbook(t *testing.T) {
	t.Parallel()
	page := read(t, monitoringPage)
	alerts := render(t, withPools, withMonitoring).alerts(t)
	for _, a := range alerts {
		if a.Annotations["summary"] == "" || a.Annotations["runbook"] == "" {
			t.Errorf("%s needs a summary and a runbook line", a.Alert)
		}
		if row := fmt.Sprintf("| `%s` | %s |", a.Alert, a.Labels["severity"]); !strings.Contains(page, row) {
			t.Errorf("the docs have no row %s", row)
		}
	}
	if rows := strings.Count(page, "\n| `Nodeweir"); rows != len(alerts) || rows == 0 {
		t.Errorf("the docs have %d alerts, and the chart %d", rows, len(alerts))
	}
}

func TestTheServiceMonitorReachesBothContainers(t *testing.T) {
	t.Parallel()
	if render(t, withPools).find("ServiceMonitor", "nodeweir") != nil {
		t.Error("the default needs the Prometheus Operator")
	}
	objects := render(t, withPools, withMonitoring, "monitoring: {serviceMonitor: {labels: {release: prometheus}}}")
	monitor, service, pod := objects.find("ServiceMonitor", "nodeweir"), typed[corev1.Service](t, objects, "Service", "nodeweir"), objects.pod(t)
	selector, _, err := unstructured.NestedStringMap(monitor.Object, "spec", "selector", "matchLabels")
	require.NoError(t, err)
	selects := func(selector, target labels.Set) bool {
		return len(selector) > 0 && selector.AsSelector().Matches(target)
	}
	if monitor.GetLabels()["release"] != "prometheus" || !selects(selector, service.Labels) || !selects(service.Spec.Selector, pod.Labels) {
		t.Errorf("the labels do not lead from %v to the pod", monitor)
	}
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		port := service.Spec.Ports[i]
		if port.Port != container.LivenessProbe.HTTPGet.Port.IntVal || !strings.Contains(fmt.Sprint(monitor.Object["spec"]), "port:"+port.Name) {
			t.Errorf("%s is not scraped", container.Name)
		}
	}
}
