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

// spread is what the HPA controller multiplies a metric's ratio by.
type spread int

const (
	readyPods spread = iota
	runningPods
	allReplicas
)

// A reading is one metric of an HPA: its target, and the controller's last
// measure of it. Taking that from the HPA's status needs no metrics API, and
// is the very number that the controller acted on.
type reading struct {
	name string
	over spread
	// fromPods is set if each pod is measured, so that one without a measure matters.
	fromPods bool
	// need is set for a target that is a share of the pods' requests. The
	// values are then whole percents, and otherwise thousandths.
	need            *need
	current, target int64
	format          resource.Format
	known           bool
}

func readingsOf(h *autoscalingv2.HorizontalPodAutoscaler) []reading {
	readings := make([]reading, 0, len(h.Spec.Metrics))
	for i, spec := range h.Spec.Metrics {
		// The controller keeps the order, and leaves the entry of a failed metric empty.
		var measured autoscalingv2.MetricStatus
		if len(h.Status.CurrentMetrics) == len(h.Spec.Metrics) {
			measured = h.Status.CurrentMetrics[i]
		}
		readings = append(readings, readingOf(spec, measured))
	}
	return readings
}

func readingOf(spec autoscalingv2.MetricSpec, measured autoscalingv2.MetricStatus) reading {
	switch {
	case spec.Resource != nil:
		status := cmp.Or(measured.Resource, &autoscalingv2.ResourceMetricStatus{})
		return resourceReading(need{resource: spec.Resource.Name}, spec.Resource.Target, status.Name, status.Current)
	case spec.ContainerResource != nil:
		status := cmp.Or(measured.ContainerResource, &autoscalingv2.ContainerResourceMetricStatus{})
		return resourceReading(need{spec.ContainerResource.Name, spec.ContainerResource.Container}, spec.ContainerResource.Target, status.Name, status.Current)
	case spec.Pods != nil:
		r := reading{name: spec.Pods.Metric.Name, over: runningPods, fromPods: true}
		return r.withValues(spec.Pods.Target.AverageValue, cmp.Or(measured.Pods, &autoscalingv2.PodsMetricStatus{}).Current.AverageValue)
	case spec.Object != nil:
		return totalReading(spec.Object.Metric.Name, spec.Object.Target, cmp.Or(measured.Object, &autoscalingv2.ObjectMetricStatus{}).Current)
	case spec.External != nil:
		return totalReading(spec.External.Metric.Name, spec.External.Target, cmp.Or(measured.External, &autoscalingv2.ExternalMetricStatus{}).Current)
	}
	return reading{over: allReplicas}
}

func resourceReading(of need, target autoscalingv2.MetricTarget, measured corev1.ResourceName, current autoscalingv2.MetricValueStatus) reading {
	r := reading{name: string(of.resource) + " use", over: runningPods, fromPods: true}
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
	r.need, r.target = &of, int64(*target.AverageUtilization)
	if current.AverageUtilization != nil {
		r.current, r.known = int64(*current.AverageUtilization), r.target > 0
	}
	return r
}

// totalReading is of a metric that is measured once, for the whole workload.
func totalReading(name string, target autoscalingv2.MetricTarget, current autoscalingv2.MetricValueStatus) reading {
	if target.AverageValue != nil {
		return reading{name: name, over: allReplicas}.withValues(target.AverageValue, current.AverageValue)
	}
	return reading{name: name, over: readyPods}.withValues(target.Value, current.Value)
}

func (r reading) withValues(target, current *resource.Quantity) reading {
	if target != nil && current != nil {
		r.target, r.current, r.format = target.MilliValue(), current.MilliValue(), target.Format
		r.known = r.target > 0 && r.current >= 0
	}
	return r
}

func (r reading) ratio() float64 { return float64(r.current) / float64(r.target) }

// proposal is the controller's arithmetic, in its floating point: at a threshold,
// the last bit decides.
func (r reading) proposal(pods int32) int32 {
	return int32(min(math.Ceil(r.ratio()*float64(pods)), math.MaxInt32))
}

func (r reading) shrinks(replicas int32, tolerance float64) bool {
	return r.ratio() < 1-tolerance && r.proposal(replicas) < replicas
}

// thresholds are the highest value at which the HPA would shrink, and the lowest
// target at which it would. The reading must be of at least two replicas, under
// its target by more than the tolerance.
func (r reading) thresholds(replicas int32, tolerance float64) (current, target int64) {
	current = int64(sort.Search(int(r.current)+1, func(value int) bool {
		return !reading{current: int64(value), target: r.target}.shrinks(replicas, tolerance)
	})) - 1
	// Twice the target makes the ratio less than a half, which is enough for any count.
	target = r.target + int64(sort.Search(int(r.target), func(raise int) bool {
		return reading{current: r.current, target: r.target + int64(raise)}.shrinks(replicas, tolerance)
	}))
	return current, target
}

// show writes a value in the target's unit. A large one is moved to a round
// figure by round, which lets a threshold stay on its safe side.
func (r reading) show(value int64, round func(float64) float64) string {
	const mebibyte = 1000 << 20
	switch {
	case r.need != nil:
		return fmt.Sprintf("%d%%", value)
	case r.format == resource.BinarySI && value >= mebibyte:
		return fmt.Sprintf("%.0fMi", round(float64(value)/mebibyte))
	}
	return resource.NewMilliQuantity(value, resource.DecimalSI).String()
}

func (r reading) String() string {
	return fmt.Sprintf("%s is %s against a target of %s", r.name, r.show(r.current, math.Round), r.show(r.target, math.Round))
}
