package template

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// A restriction outlives the nodes that showed it by lapseAfter as a reason
	// not to buy a node, and by forgetAfter as a reason not to count on one.
	lapseAfter  = time.Hour
	forgetAfter = 30 * 24 * time.Hour
	// seenPrecision keeps a restriction that holds from being saved every second.
	seenPrecision = 10 * time.Minute
)

// learn returns the pool's shape, given the last one and today's witnesses. It
// reports false while nothing is known of the launch configuration.
func learn(p *pool.Pool, last Shape, all []witness, now time.Time) (Shape, bool) {
	if last.LaunchConfig != p.Machine.LaunchConfig {
		last = Shape{}
	}
	shape := last
	shape.MissingSince = time.Time{}
	if age := now.Sub(shape.Restrictions.Seen); age > forgetAfter {
		shape.Restrictions = Restrictions{}
	} else {
		shape.Restrictions.Lapsed = age > lapseAfter
	}
	if len(all) == 0 {
		return shape, shape.LaunchConfig != ""
	}

	shape.LaunchConfig = p.Machine.LaunchConfig
	shape.Capacity = sizes(all, last.Capacity, p.Machine.Capacity, func(w witness) corev1.ResourceList { return w.Status.Capacity })
	shape.Allocatable = sizes(all, last.Allocatable, p.Machine.Allocatable, func(w witness) corev1.ResourceList { return w.Status.Allocatable })
	shape.Static = staticUse(all)
	shape.Labels = commonLabels(p, all, last.Labels)
	shape.Restrictions = shape.Restrictions.upheldBy(all)

	if proven := provenOf(all); len(proven) >= 2 {
		shape.forgetWhatNoneHas(all)
		shape.LiftedTaints = slices.DeleteFunc(slices.Clone(p.Machine.Taints), func(taint corev1.Taint) bool {
			return slices.ContainsFunc(proven, func(w witness) bool { return cluster.Carries(w.Node, taint) })
		})
		shape.Restrictions = restrictions(fromMachine(p.Machine), proven[0], now).upheldBy(all)
	}
	return shape, true
}

// sizes takes the median of each resource that most witnesses have. A device
// that they lack may be merely late, so it keeps its last value.
//
// A template that is too small hides its pool from the very pods whose node would
// mend it. So one witness alone lowers neither a size that was learned nor the
// number of devices that the cloud declares: it may be odd, or have a sick GPU.
func sizes(all []witness, last, declared corev1.ResourceList, of func(witness) corev1.ResourceList) corev1.ResourceList {
	seen := map[corev1.ResourceName][]resource.Quantity{}
	for _, w := range all {
		for name, quantity := range of(w) {
			if !quantity.IsZero() {
				seen[name] = append(seen[name], quantity)
			}
		}
	}
	sizes := corev1.ResourceList{}
	maps.Copy(sizes, last)
	for name, quantities := range seen {
		if 2*len(quantities) <= len(all) {
			continue
		}
		if known, learned := last[name]; len(all) == 1 && learned {
			quantities = append(quantities, known)
		} else if len(all) == 1 && IsDevice(name) {
			quantities = append(quantities, declared[name])
		}
		slices.SortFunc(quantities, func(a, b resource.Quantity) int { return a.Cmp(b) })
		// Of two, the larger.
		sizes[name] = quantities[len(quantities)/2]
	}
	return sizes
}

// staticUse is the lesser median, by CPU, of what static pods take.
func staticUse(all []witness) corev1.ResourceList {
	sorted := slices.SortedStableFunc(slices.Values(all), func(a, b witness) int {
		return cmp.Or(a.static.Cpu().Cmp(*b.static.Cpu()), a.static.Memory().Cmp(*b.static.Memory()))
	})
	return sorted[(len(sorted)-1)/2].static
}

// commonLabels adds those that most witnesses share. One node alone cannot tell
// its pool's labels from its own, or from those that someone gave it.
func commonLabels(p *pool.Pool, all []witness, last map[string]string) map[string]string {
	votes := map[[2]string]int{}
	for _, w := range all {
		for key, value := range w.Labels {
			votes[[2]string{key, value}]++
		}
	}
	labels := map[string]string{}
	maps.Copy(labels, last)
	for label, count := range votes {
		if count >= 2 && 2*count > len(all) && (len(p.Machine.Zones) == 1 || !NamesZone(label[0])) {
			labels[label[0]] = label[1]
		}
	}
	// What the cloud declares needs no remembering, and may be declared anew on an empty pool.
	maps.DeleteFunc(labels, func(key, value string) bool {
		declared, has := p.Machine.Labels[key]
		return has && declared == value
	})
	return labels
}

func (s *Shape) forgetWhatNoneHas(all []witness) {
	maps.DeleteFunc(s.Labels, func(key, value string) bool {
		return !slices.ContainsFunc(all, func(w witness) bool { return w.Labels[key] == value })
	})
	gone := func(name corev1.ResourceName, _ resource.Quantity) bool { return !anyOffers(all, name) }
	maps.DeleteFunc(s.Capacity, gone)
	maps.DeleteFunc(s.Allocatable, gone)
}

// restrictions lists every way in which nodes could fall short of the computed
// template, for upheldBy to whittle down.
func restrictions(computed *corev1.Node, example witness, now time.Time) Restrictions {
	r := Restrictions{Seen: now.Truncate(seenPrecision).UTC(), MissingLabels: slices.Sorted(maps.Keys(computed.Labels))}
	for _, taint := range example.Spec.Taints {
		if !cluster.Passing(taint) {
			r.Taints = append(r.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	r.MissingResources = slices.DeleteFunc(slices.Sorted(maps.Keys(computed.Status.Allocatable)), func(name corev1.ResourceName) bool { return !IsDevice(name) })
	return r
}

// upheldBy drops each restriction that a single witness contradicts.
func (r Restrictions) upheldBy(all []witness) Restrictions {
	r.Taints = slices.DeleteFunc(slices.Clone(r.Taints), func(taint corev1.Taint) bool {
		return slices.ContainsFunc(all, func(w witness) bool { return !cluster.Carries(w.Node, taint) })
	})
	r.MissingLabels = slices.DeleteFunc(slices.Clone(r.MissingLabels), func(key string) bool {
		return key == corev1.LabelHostname || slices.ContainsFunc(all, func(w witness) bool { return metav1.HasLabel(w.ObjectMeta, key) })
	})
	r.MissingResources = slices.DeleteFunc(slices.Clone(r.MissingResources), func(name corev1.ResourceName) bool { return anyOffers(all, name) })
	if r.empty() {
		return Restrictions{}
	}
	return r
}

func anyOffers(all []witness, name corev1.ResourceName) bool {
	return slices.ContainsFunc(all, func(w witness) bool { return Offers(w.Node, name) })
}
