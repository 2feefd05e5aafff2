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
	"github.com/nodeweir/nodeweir/provider/pool"
)

// maxRemovedTaints limits the size of a record if a taint's key differs from node to node.
const maxRemovedTaints = 16

// learn returns the pool's record, updated from its sample nodes.
func learn(p *pool.Pool, record Record, samples []sampleNode, now time.Time) Record {
	record.MissingSince = time.Time{}
	if record.LaunchConfig != "" && record.LastSeen.IsZero() {
		record = record.migrateUndated(now)
	}
	if len(samples) > 0 {
		record, _ = record.forMachine(p.MachineSpec)
		record.LaunchConfig, record.Type, record.LastSeen = p.MachineSpec.LaunchConfig, p.MachineSpec.Type, now.Truncate(time.Hour).UTC()
		record.learnSizes(p, samples)
		record.Labels = commonLabels(p, samples, record.Labels)
		record.RemovedTaints = removedTaints(p, samples, record.RemovedTaints)
		record.learnStartup(samples)
		record.learnRestrictions(p, samples, now)
	}
	record.NoRecentNode = record.LaunchConfig != "" && now.Sub(record.LastSeen) >= maxTrialBackoff
	record.Restrictions.TrialDue = !record.Restrictions.empty() && !now.Before(record.Restrictions.nextTrialAt())
	return record
}

// migrateUndated upgrades a record that an earlier release stored without LastSeen. That
// release left restrictions out of the template once a trial was due, and may have
// learned them from a node's later life, so they become suspected.
func (rec Record) migrateUndated(now time.Time) Record {
	if rec.LastSeen = now.Truncate(time.Hour).UTC(); rec.Restrictions.TrialDue {
		rec.Restrictions, rec.SuspectedRestrictions = Restrictions{}, rec.Restrictions
	}
	return rec
}

// learnSizes learns from the sample nodes of the template's instance type. If a mixed
// pool has none, it learns only the undeclared devices of the other types.
func (rec *Record) learnSizes(p *pool.Pool, samples []sampleNode) {
	if newest := slices.IndexFunc(samples, sampleNode.isReady); newest >= 0 {
		rec.DaemonSetRequests = &samples[newest].daemonSetRequests
	}
	learnable := func(list corev1.ResourceList) corev1.ResourceList { return list }
	if typed := slices.DeleteFunc(slices.Clone(samples), func(sample sampleNode) bool { return !ofTemplateType(p, sample.Member) }); len(typed) > 0 {
		samples, rec.StaticPodRequests = typed, medianStaticPodRequests(typed)
	} else {
		learnable = func(list corev1.ResourceList) corev1.ResourceList { return undeclaredDevices(list, p.MachineSpec) }
	}
	rec.Capacity = medianSizes(samples, rec.Capacity, p.MachineSpec, func(n *corev1.Node) corev1.ResourceList { return learnable(n.Status.Capacity) })
	rec.Allocatable = medianSizes(samples, rec.Allocatable, p.MachineSpec, func(n *corev1.Node) corev1.ResourceList { return learnable(n.Status.Allocatable) })
}

func undeclaredDevices(list corev1.ResourceList, m *cloud.MachineSpec) corev1.ResourceList {
	devices := maps.Clone(list)
	maps.DeleteFunc(devices, func(name corev1.ResourceName, _ resource.Quantity) bool {
		_, declared := m.Allocatable[name]
		return declared || !cluster.IsDevice(name)
	})
	return devices
}

// medianSizes returns the median of each resource that most sample nodes started with. A
// device that new nodes lack may only be late, so it keeps its last value.
//
// A template that is too small keeps its pool from being offered for larger pods, so no new node
// would correct it. A single node may be unusual, or have a broken GPU. So on its own it lowers
// neither a learned size nor the number of devices that the cloud is sure of.
func medianSizes(samples []sampleNode, last corev1.ResourceList, m *cloud.MachineSpec, resourcesOf func(*corev1.Node) corev1.ResourceList) corev1.ResourceList {
	seen, fromTrusted := map[corev1.ResourceName][]resource.Quantity{}, map[corev1.ResourceName]bool{}
	for _, sample := range samples {
		for name, quantity := range resourcesOf(sample.Initial) {
			if !quantity.IsZero() {
				seen[name], fromTrusted[name] = append(seen[name], quantity), fromTrusted[name] || sample.trusted
			}
		}
	}
	sizes := corev1.ResourceList{}
	maps.Copy(sizes, last)
	for name, quantities := range seen {
		if 2*len(quantities) <= len(samples) || cluster.IsDevice(name) && !fromTrusted[name] {
			continue
		}
		if known, learned := last[name]; len(samples) == 1 && learned {
			quantities = append(quantities, known)
		} else if len(samples) == 1 && cluster.IsDevice(name) {
			quantities = append(quantities, m.LeastAllocatable(name))
		}
		slices.SortFunc(quantities, func(a, b resource.Quantity) int { return a.Cmp(b) })
		// With an even count, this takes the larger of the two middle values.
		sizes[name] = quantities[len(quantities)/2]
	}
	return sizes
}

// medianStaticPodRequests returns the lower median, by CPU, of the static pods' requests.
func medianStaticPodRequests(samples []sampleNode) corev1.ResourceList {
	sorted := slices.SortedStableFunc(slices.Values(samples), func(a, b sampleNode) int {
		return cmp.Or(a.staticPodRequests.Cpu().Cmp(*b.staticPodRequests.Cpu()), a.staticPodRequests.Memory().Cmp(*b.staticPodRequests.Memory()))
	})
	return sorted[(len(sorted)-1)/2].staticPodRequests
}

// commonLabels returns the labels that some node started with and that most nodes have.
// Like the autoscaler, it trusts a single node until others outnumber it.
func commonLabels(p *pool.Pool, samples []sampleNode, last map[string]string) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, last)
	for _, sample := range samples {
		if !sample.trusted {
			continue
		}
		for key, value := range sample.Initial.Labels {
			if labels[key] != value && mostHave(samples, key, value) {
				labels[key] = value
			}
		}
	}
	anyTrusted := slices.ContainsFunc(samples, func(sample sampleNode) bool { return sample.trusted })
	maps.DeleteFunc(labels, func(key, value string) bool {
		// A label that the cloud declares is not recorded, because the declaration may
		// change while the pool is empty.
		declared, has := p.MachineSpec.Labels[key]
		nodeSpecific := key == corev1.LabelHostname || len(p.MachineSpec.Zones) > 1 && cluster.IsZoneLabel(key) ||
			p.MachineSpec.Mixed && (key == corev1.LabelInstanceTypeStable || key == corev1.LabelInstanceType)
		return has && declared == value || nodeSpecific || anyTrusted && !mostHave(samples, key, value)
	})
	return labels
}

// mostHave reports whether most sample nodes have a label. A node in its warm-up that
// lacks the key may still get it, so it is not counted.
func mostHave(samples []sampleNode, key, value string) bool {
	have, lack := 0, 0
	for _, sample := range samples {
		initial, had := sample.Initial.Labels[key]
		current, has := sample.Node.Labels[key]
		if had && initial == value || has && current == value {
			have++
		} else if had || sample.PastWarmUp || sample.MissedDeadline {
			lack++
		}
	}
	return have > lack || lack == 0
}

// removedTaints returns the taints that nodes lose as they start, or never have although
// the cloud declares them.
func removedTaints(p *pool.Pool, samples []sampleNode, last []corev1.Taint) []corev1.Taint {
	removed := slices.Clone(last)
	add := func(taint corev1.Taint) {
		if !cluster.HasTaint(removed, taint) && len(removed) < maxRemovedTaints {
			removed = append(removed, withoutTimeAdded(taint))
		}
	}
	for _, sample := range samples {
		for _, taint := range sample.RemovedTaints {
			add(taint)
		}
		for _, taint := range p.MachineSpec.Taints {
			if sample.trusted && sample.PastWarmUp && !cluster.HasTaint(sample.Initial.Spec.Taints, taint) {
				add(taint)
			}
		}
	}
	return slices.DeleteFunc(removed, func(taint corev1.Taint) bool {
		return slices.ContainsFunc(samples, func(sample sampleNode) bool {
			return sample.PastWarmUp && !sample.MissedDeadline && cluster.HasTaint(sample.Initial.Spec.Taints, taint)
		})
	})
}

// learnStartup learns from the newest node whose start was observed from the beginning.
func (rec *Record) learnStartup(samples []sampleNode) {
	for _, sample := range samples {
		if started := !sample.StartedAt.IsZero() && !sample.BrokeWhileStarting; sample.SeenRegistering && (started || sample.Slow) {
			rec.Slow, rec.StartupObserved = sample.Slow, rec.StartupObserved || started && !sample.MissedDeadline
			return
		}
	}
}

// withoutTimeAdded clears the one field of a taint that differs from node to node.
func withoutTimeAdded(taint corev1.Taint) corev1.Taint {
	taint.TimeAdded = nil
	return taint
}
