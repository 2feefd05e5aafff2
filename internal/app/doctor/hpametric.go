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
	name string
	over podCount
	// fromPods is set if each pod is measured, so a pod without metrics affects the result.
	fromPods bool
	// request is set for a target that is a share of the pods' requests. The
	// values are then whole percents, and otherwise thousandths.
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
		r := metric{name: spec.Pods.Metric.Name, over: runningPods, fromPods: true}
		return r.withValues(spec.Pods.Target.AverageValue, cmp.Or(measured.Pods, &autoscalingv2.PodsMetricStatus{}).Current.AverageValue)
	case spec.Object != nil:
		return totalMetric(spec.Object.Metric.Name, spec.Object.Target, cmp.Or(measured.Object, &autoscalingv2.ObjectMetricStatus{}).Current)
	case spec.External != nil:
		return totalMetric(spec.External.Metric.Name, spec.External.Target, cmp.Or(measured.External, &autoscalingv2.ExternalMetricStatus{}).Current)
	}
	return metric{over: allReplicas}
}

func resourceMetric(of requestKey, target autoscalingv2.MetricTarget, measured corev1.ResourceName, current autoscalingv2.MetricValueStatus) metric {
	r := metric{name: string(of.resource) + " use", over: runningPods, fromPods: true}
	if of.container != "" {
		r.name += " of container " + of.container
	}
	if of.resource == corev1.ResourceCPU {
		r.over = readyPods
	}
	if measured != of.resource {
		current = autoscalingv2.MetricValueStatus{}
	}
	if target.AverageValue != nil || target.AverageUtilization == nil {
		return r.withValues(target.AverageValue, current.AverageValue)
	}
	r.request, r.target = &of, int64(*target.AverageUtilization)
	if current.AverageUtilization != nil {
		r.current, r.known = int64(*current.AverageUtilization), r.target > 0
	}
	return r
}

// totalMetric returns a metric that is measured once, for the whole workload.
func totalMetric(name string, target autoscalingv2.MetricTarget, current autoscalingv2.MetricValueStatus) metric {
	if target.AverageValue != nil {
		return metric{name: name, over: allReplicas}.withValues(target.AverageValue, current.AverageValue)
	}
	return metric{name: name, over: readyPods}.withValues(target.Value, current.Value)
}

func (r metric) withValues(target, current *resource.Quantity) metric {
	if target != nil && current != nil {
		r.target, r.current, r.format = target.MilliValue(), current.MilliValue(), target.Format
		r.known = r.target > 0 && r.current >= 0
	}
	return r
}

func (r metric) ratio() float64 { return float64(r.current) / float64(r.target) }

// proposal returns the replicas that the controller would propose. It uses the same
// floating-point steps, because rounding decides the result at a threshold.
func (r metric) proposal(pods int32) int32 {
	return int32(min(math.Ceil(r.ratio()*float64(pods)), math.MaxInt32))
}

func (r metric) shrinks(replicas int32, tolerance float64) bool {
	return r.ratio() < 1-tolerance && r.proposal(replicas) < replicas
}

// thresholds are the highest value at which the HPA would shrink, and the lowest
// target at which it would. There must be at least two replicas, and the metric must be
// under its target by more than the tolerance.
func (r metric) thresholds(replicas int32, tolerance float64) (current, target int64) {
	current = int64(sort.Search(int(r.current)+1, func(value int) bool {
		return !metric{current: int64(value), target: r.target}.shrinks(replicas, tolerance)
	})) - 1
	// Twice the target makes the ratio less than a half, which is enough for any count.
	target = r.target + int64(sort.Search(int(r.target), func(raise int) bool {
		return metric{current: r.current, target: r.target + int64(raise)}.shrinks(replicas, tolerance)
	}))
	return current, target
}

// show writes a value in the target's unit. A large one is moved to a round
// figure by round, which lets a threshold stay on its safe side.
func (r metric) show(value int64, round func(float64) float64) string {
	const mebibyte = 1000 << 20
	switch {
	case r.request != nil:
		return fmt.Sprintf("%d%%", value)
	case r.format == resource.BinarySI && value >= mebibyte:
		return fmt.Sprintf("%.0fMi", round(float64(value)/mebibyte))
	}
	return resource.NewMilliQuantity(value, resource.DecimalSI).String()
}

func (r metric) String() string {
	return fmt.Sprintf("%s is %s against a target of %s", r.name, r.show(r.current, math.Round), r.show(r.target, math.Round))
}
