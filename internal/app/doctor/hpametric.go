package doctor

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// podCount says which count the HPA controller multiplies a metric's usage ratio
// by. See ReplicaCalculator in Kubernetes' pkg/controller/podautoscaler.
type podCount int

const (
	readyPods podCount = iota
	runningPods
	allReplicas
)

// A metric is one metric of an HPA, with its target and its last measured value.
// That value comes from the HPA's status, so it needs no metrics API and is
// exactly what the controller acted on.
type metric struct {
	name         string
	multipliedBy podCount
	// perPod is set if each pod is measured, so a pod without metrics affects the result.
	perPod bool
	// request is set for a Utilization target, which is a share of the pods' requests. If it is
	// set, current and target are whole percents. Otherwise they are thousandths.
	request         *requestKey
	current, target int64
	format          resource.Format
	known           bool
}

func metricsOf(h *autoscalingv2.HorizontalPodAutoscaler) []metric {
	metrics := make([]metric, 0, len(h.Spec.Metrics))
	for i, spec := range h.Spec.Metrics {
		// The controller keeps the order, and leaves the entry of a failed metric empty.
		var measured autoscalingv2.MetricStatus
		if len(h.Status.CurrentMetrics) == len(h.Spec.Metrics) {
			measured = h.Status.CurrentMetrics[i]
		}
		metrics = append(metrics, metricOf(spec, measured))
	}
	return metrics
}

func metricOf(spec autoscalingv2.MetricSpec, measured autoscalingv2.MetricStatus) metric {
	switch {
	case spec.Resource != nil:
		status := cmp.Or(measured.Resource, &autoscalingv2.ResourceMetricStatus{})
		return resourceMetric(requestKey{resource: spec.Resource.Name}, spec.Resource.Target, status.Name, status.Current)
	case spec.ContainerResource != nil:
		status := cmp.Or(measured.ContainerResource, &autoscalingv2.ContainerResourceMetricStatus{})
		return resourceMetric(requestKey{spec.ContainerResource.Name, spec.ContainerResource.Container}, spec.ContainerResource.Target, status.Name, status.Current)
	case spec.Pods != nil:
		m := metric{name: spec.Pods.Metric.Name, multipliedBy: runningPods, perPod: true}
		return m.withValues(spec.Pods.Target.AverageValue, cmp.Or(measured.Pods, &autoscalingv2.PodsMetricStatus{}).Current.AverageValue)
	case spec.Object != nil:
		return objectOrExternalMetric(spec.Object.Metric.Name, spec.Object.Target, cmp.Or(measured.Object, &autoscalingv2.ObjectMetricStatus{}).Current)
	case spec.External != nil:
		return objectOrExternalMetric(spec.External.Metric.Name, spec.External.Target, cmp.Or(measured.External, &autoscalingv2.ExternalMetricStatus{}).Current)
	}
	return metric{multipliedBy: allReplicas}
}

func resourceMetric(of requestKey, target autoscalingv2.MetricTarget, measured corev1.ResourceName, current autoscalingv2.MetricValueStatus) metric {
	m := metric{name: string(of.resource) + " use", multipliedBy: runningPods, perPod: true}
	if of.container != "" {
		m.name += " of container " + of.container
	}
	if of.resource == corev1.ResourceCPU {
		m.multipliedBy = readyPods
	}
	if measured != of.resource {
		current = autoscalingv2.MetricValueStatus{}
	}
	if target.AverageValue != nil || target.AverageUtilization == nil {
		return m.withValues(target.AverageValue, current.AverageValue)
	}
	m.request, m.target = &of, int64(*target.AverageUtilization)
	if current.AverageUtilization != nil {
		m.current, m.known = int64(*current.AverageUtilization), m.target > 0
	}
	return m
}

// objectOrExternalMetric returns a metric that is measured once, for the whole workload.
func objectOrExternalMetric(name string, target autoscalingv2.MetricTarget, current autoscalingv2.MetricValueStatus) metric {
	if target.AverageValue != nil {
		return metric{name: name, multipliedBy: allReplicas}.withValues(target.AverageValue, current.AverageValue)
	}
	return metric{name: name, multipliedBy: readyPods}.withValues(target.Value, current.Value)
}

func (m metric) withValues(target, current *resource.Quantity) metric {
	if target != nil && current != nil {
		m.target, m.current, m.format = target.MilliValue(), current.MilliValue(), target.Format
		m.known = m.target > 0 && m.current >= 0
	}
	return m
}

func (m metric) ratio() float64 { return float64(m.current) / float64(m.target) }

// proposal returns the replicas that the controller would propose. It uses the same
// floating-point steps, because rounding decides the result at a threshold.
func (m metric) proposal(pods int32) int32 {
	return int32(min(math.Ceil(m.ratio()*float64(pods)), math.MaxInt32))
}

func (m metric) shrinks(replicas int32, tolerance float64) bool {
	return m.ratio() < 1-tolerance && m.proposal(replicas) < replicas
}

// thresholds are the highest value at which the HPA would shrink, and the lowest
// target at which it would. There must be at least two replicas, and the metric must be
// under its target by more than the tolerance.
func (m metric) thresholds(replicas int32, tolerance float64) (current, target int64) {
	current = int64(sort.Search(int(m.current)+1, func(value int) bool {
		return !metric{current: int64(value), target: m.target}.shrinks(replicas, tolerance)
	})) - 1
	// Twice the target makes the ratio less than a half, which is enough for any count.
	target = m.target + int64(sort.Search(int(m.target), func(raise int) bool {
		return metric{current: m.current, target: m.target + int64(raise)}.shrinks(replicas, tolerance)
	}))
	return current, target
}

// formatValue formats a value in the target's unit. A large binary quantity is rounded to whole Mi
// with round. The caller picks the direction, so that the HPA still shrinks at a rounded threshold.
func (m metric) formatValue(value int64, round func(float64) float64) string {
	const mebibyte = 1000 << 20
	switch {
	case m.request != nil:
		return fmt.Sprintf("%d%%", value)
	case m.format == resource.BinarySI && value >= mebibyte:
		return fmt.Sprintf("%.0fMi", round(float64(value)/mebibyte))
	}
	return resource.NewMilliQuantity(value, resource.DecimalSI).String()
}

func (m metric) String() string {
	return fmt.Sprintf("%s is %s against a target of %s", m.name, m.formatValue(m.current, math.Round), m.formatValue(m.target, math.Round))
}
