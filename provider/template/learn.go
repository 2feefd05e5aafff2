package template

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// maxLiftedTaints bounds a stored shape, should a taint's key differ from node to node.
const maxLiftedTaints = 16

// learn returns the pool's shape, given the last one and today's witnesses.
func learn(p *pool.Pool, shape Record, all []witness, now time.Time) Record {
	shape.MissingSince = time.Time{}
	if shape.LaunchConfig != "" && shape.Seen.IsZero() {
		shape = shape.undated(now)
	}
	if len(all) > 0 {
		shape, _ = shape.of(p.Machine)
		shape.LaunchConfig, shape.Type, shape.Seen = p.Machine.LaunchConfig, p.Machine.Type, now.Truncate(time.Hour).UTC()
		shape.learnSizes(p, all)
		shape.Labels = commonLabels(p, all, shape.Labels)
		shape.LiftedTaints = liftedTaints(p, all, shape.LiftedTaints)
		shape.learnStart(all)
		shape.learnRestrictions(p, all, now)
	}
	shape.Lapsed = shape.LaunchConfig != "" && now.Sub(shape.Seen) >= longestBackoff
	shape.Restrictions.Lapsed = !shape.Restrictions.empty() && !now.Before(shape.Restrictions.retryAt())
	return shape
}

// undated takes in a shape that was stored with no time of its last node. Its lapsed
// restrictions were out of the template, and may stem from a node's later life.
func (s Record) undated(now time.Time) Record {
	if s.Seen = now.Truncate(time.Hour).UTC(); s.Restrictions.Lapsed {
		s.Restrictions, s.Suspected = Restrictions{}, s.Restrictions
	}
	return s
}

func (s *Record) learnSizes(p *pool.Pool, all []witness) {
	if newest := slices.IndexFunc(all, func(w witness) bool { return w.Phase == lifecycle.Ready }); newest >= 0 {
		s.Daemons = &all[newest].daemons
	}
	learnable := func(list corev1.ResourceList) corev1.ResourceList { return list }
	if typed := slices.DeleteFunc(slices.Clone(all), func(w witness) bool { return !ofTemplateType(p, w.Member) }); len(typed) > 0 {
		all, s.Static = typed, staticUse(typed)
	} else {
		learnable = func(list corev1.ResourceList) corev1.ResourceList { return undeclaredDevices(list, p.Machine) }
	}
	s.Capacity = sizes(all, s.Capacity, p.Machine.Capacity, func(n *corev1.Node) corev1.ResourceList { return learnable(n.Status.Capacity) })
	s.Allocatable = sizes(all, s.Allocatable, p.Machine.Allocatable, func(n *corev1.Node) corev1.ResourceList { return learnable(n.Status.Allocatable) })
}

func undeclaredDevices(list corev1.ResourceList, m *cloud.MachineSpec) corev1.ResourceList {
	devices := maps.Clone(list)
	maps.DeleteFunc(devices, func(name corev1.ResourceName, _ resource.Quantity) bool {
		_, declared := m.Allocatable[name]
		return declared || !cluster.IsDevice(name)
	})
	return devices
}

// sizes takes the median of each resource that most witnesses came up with. A
// device that young ones lack may be merely late, so it keeps its last value.
//
// A template that is too small hides its pool from the very pods whose node would
// mend it. So one witness alone lowers neither a size that was learned nor the
// number of devices that the cloud declares: it may be odd, or have a sick GPU.
func sizes(all []witness, last, declared corev1.ResourceList, of func(*corev1.Node) corev1.ResourceList) corev1.ResourceList {
	seen, taught := map[corev1.ResourceName][]resource.Quantity{}, map[corev1.ResourceName]bool{}
	for _, w := range all {
		for name, quantity := range of(w.Initial) {
			if !quantity.IsZero() {
				seen[name], taught[name] = append(seen[name], quantity), taught[name] || w.teaches
			}
		}
	}
	sizes := corev1.ResourceList{}
	maps.Copy(sizes, last)
	for name, quantities := range seen {
		if 2*len(quantities) <= len(all) || cluster.IsDevice(name) && !taught[name] {
			continue
		}
		if known, learned := last[name]; len(all) == 1 && learned {
			quantities = append(quantities, known)
		} else if len(all) == 1 && cluster.IsDevice(name) {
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

// commonLabels are those that some node came up with, and that most nodes have.
// A lone node is believed, as the autoscaler would believe it, until others outvote it.
func commonLabels(p *pool.Pool, all []witness, last map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, last)
	for _, w := range all {
		if !w.teaches {
			continue
		}
		for key, value := range w.Initial.Labels {
			if labels[key] != value && mostHave(all, key, value) {
				labels[key] = value
			}
		}
	}
	decided := slices.ContainsFunc(all, func(w witness) bool { return w.teaches })
	maps.DeleteFunc(labels, func(key, value string) bool {
		// What the cloud declares needs no remembering, and may be declared anew on an empty pool.
		declared, has := p.Machine.Labels[key]
		ownToNode := key == corev1.LabelHostname || len(p.Machine.Zones) > 1 && cluster.IsZoneLabel(key) ||
			p.Machine.Mixed && (key == corev1.LabelInstanceTypeStable || key == corev1.LabelInstanceType)
		return has && declared == value || ownToNode || decided && !mostHave(all, key, value)
	})
	return labels
}

// mostHave takes a vote on a label. A young node that lacks the key may yet get it, and abstains.
func mostHave(all []witness, key, value string) bool {
	ayes, noes := 0, 0
	for _, w := range all {
		initial, had := w.Initial.Labels[key]
		current, has := w.Node.Labels[key]
		if had && initial == value || has && current == value {
			ayes++
		} else if had || w.Mature || w.Failed {
			noes++
		}
	}
	return ayes > noes || noes == 0
}

// liftedTaints are those that nodes lose as they start, or never have although
// the cloud declares them.
func liftedTaints(p *pool.Pool, all []witness, last []corev1.Taint) []corev1.Taint {
	lifted := slices.Clone(last)
	add := func(taint corev1.Taint) {
		if !cluster.HasTaint(lifted, taint) && len(lifted) < maxLiftedTaints {
			lifted = append(lifted, bare(taint))
		}
	}
	for _, w := range all {
		for _, taint := range w.LiftedTaints {
			add(taint)
		}
		for _, taint := range p.Machine.Taints {
			if w.teaches && w.Mature && !cluster.HasTaint(w.Initial.Spec.Taints, taint) {
				add(taint)
			}
		}
	}
	return slices.DeleteFunc(lifted, func(taint corev1.Taint) bool {
		return slices.ContainsFunc(all, func(w witness) bool { return w.Mature && !w.Failed && cluster.HasTaint(w.Initial.Spec.Taints, taint) })
	})
}

// learnStart goes by the newest node whose start was seen from its beginning.
func (s *Record) learnStart(all []witness) {
	for _, w := range all {
		if started := !w.StartedAt.IsZero(); w.SeenJoining && (started || w.Slow) {
			s.Slow, s.StartSeen = w.Slow, s.StartSeen || started && !w.Failed
			return
		}
	}
}

// bare drops the time at which one node got a taint.
func bare(taint corev1.Taint) corev1.Taint {
	taint.TimeAdded = nil
	return taint
}
