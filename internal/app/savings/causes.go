package savings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/price"
)

// Reason identifies a cause. It does not change between releases.
type Reason string

// Consolidation alone removes the first four causes. The others need a change from the operator.
const (
	EmptyNodes     Reason = "EmptyNodes"
	UnderusedNodes Reason = "UnderusedNodes"
	OversizedNodes Reason = "OversizedNodes"
	ExpensivePools Reason = "ExpensivePools"

	StartupTaints Reason = "StartupTaints"
	PinnedNodes   Reason = "PinnedNodes"
	Minimums      Reason = "Minimums"
	Maximums      Reason = "Maximums"
	HPAs          Reason = "HPAs"
	SpreadRules   Reason = "SpreadRules"
	MachineTypes  Reason = "MachineTypes"
)

const turnOn = "set consolidateAfter on the pools"

var descriptions = map[Reason]struct {
	title, fix string
	further    bool
}{
	EmptyNodes:     {"Empty nodes", turnOn + ", or find out why the autoscaler's scale-down leaves them", false},
	UnderusedNodes: {"Nodes whose pods fit on the others", turnOn + ", and nodeweir drains and removes them", false},
	OversizedNodes: {"Oversized nodes", turnOn + ", and nodeweir replaces them with smaller or fewer ones", false},
	ExpensivePools: {"Pools that cost more than another that would do", turnOn + ", and drop a pool that this leaves empty", false},
	StartupTaints:  {"Nodes that a startup taint keeps idle", "repair whatever should remove the taint, usually a DaemonSet, and delete the nodes", true},
	PinnedNodes:    {"Nodes that cannot be drained", "let the pods be evicted, or gather them in a small pool of their own", true},
	Minimums:       {"Pool minimums", "lower the minimums, unless the spare nodes are meant for bursts", true},
	Maximums:       {"Pool maximums", "raise the maximums of the cheaper pools", true},
	HPAs:           {"HPAs that cannot shrink", "correct the HPAs; nodeweir doctor has the details", true},
	SpreadRules:    {"Rules that keep replicas on separate nodes", "if they may share nodes, spread them over zones instead, or raise maxSkew", true},
	MachineTypes:   {"Machine types worth adding", "add the pools, after checking that your zones offer the types", true},
}

// finding is the saving of one move, with its cause and the objects behind that.
type finding struct {
	reason Reason
	saving float64
	items  []Item
}

// A constraint keeps consolidation from going further.
type constraint struct {
	// lift removes it, and reports whether it applied at all.
	lift func(*trial) bool
	// blame describes a move that lifting it has made possible.
	blame func(*trial, consolidation.Step) finding
}

// constraints are lifted in this order, the easiest first, and stay lifted. So a saving
// that needs two changes counts for the later one.
var constraints = []constraint{
	{(*trial).admitStuckNodes, (*trial).blameTaints},
	{(*trial).unblock, (*trial).blameBlockers},
	{(*trial).liftMinimums, (*trial).blameMinimums},
	{(*trial).liftMaximums, (*trial).blameMaximums},
	{(*trial).shrinkHPAs, (*trial).blameHPAs},
	{(*trial).dropHostRules, (*trial).blameHostRules},
	{(*trial).addMachineTypes, (*trial).blameMachineTypes},
}

func (t *trial) blameShape(step consolidation.Step) finding {
	// A replacement that keeps this much of the capacity saves by its price, not by its size.
	const sameSize = 0.9
	var removed, added, cost float64
	for _, n := range step.Remove {
		cost += n.Price.Hourly
		if old := t.nodes[n.Name]; old != nil {
			removed += price.Estimate(old.Status.Capacity)
		} else {
			removed += price.Estimate(n.Pool.Template.Status.Capacity)
		}
	}
	for _, p := range step.Add {
		added += price.Estimate(p.Template.Status.Capacity)
	}
	f := finding{reason: OversizedNodes, saving: step.Saving}
	switch {
	case len(step.Evicted) == 0:
		f.reason = EmptyNodes
	case len(step.Add) == 0:
		f.reason = UnderusedNodes
	case added >= sameSize*removed:
		f.reason = ExpensivePools
	}
	for _, n := range step.Remove {
		item := Item{Object: "Pool " + t.poolOf[n.Pool].name, HourlySaving: step.Saving * ratio(n.Price.Hourly, cost)}
		if t.nodes[n.Name] != nil {
			item.Nodes = 1
		}
		f.items = append(f.items, item)
	}
	return f
}

func (t *trial) admitStuckNodes() (lifted bool) {
	for _, p := range t.State.Pools {
		for _, n := range t.poolOf[p].nodes {
			if n.stuck != "" && t.nodes[n.Name] != nil {
				n.addTo(p)
				p.MaxRemove, lifted = p.MaxRemove+1, true
			}
		}
	}
	return lifted
}

func (t *trial) blameTaints(step consolidation.Step) finding {
	f := finding{reason: StartupTaints, saving: step.Saving}
	for _, removed := range step.Remove {
		if n := t.nodes[removed.Name]; n != nil && n.stuck != "" {
			f.items = append(f.items, Item{Object: "Pool " + n.pool.name, Problem: "its nodes still have the taint " + n.stuck})
		}
	}
	return f
}

func (t *trial) unblock() bool {
	t.unblocked = true
	return slices.ContainsFunc(slices.Collect(maps.Keys(t.nodes)), func(name string) bool { return len(t.Blockers[name]) > 0 })
}

func (t *trial) blameBlockers(step consolidation.Step) finding {
	f := finding{reason: PinnedNodes, saving: step.Saving}
	for _, n := range step.Remove {
		for _, b := range t.Blockers[n.Name] {
			item := Item{Object: b.Object, Problem: b.Problem, Fix: b.Fix}
			// A pod with no controller is its own workload, and is named once.
			if rest, repeats := strings.CutPrefix(b.Problem, strings.ToLower(b.Object)+" "); repeats {
				item.Problem = "it " + rest
			}
			f.items = append(f.items, item)
		}
	}
	return f
}

func (t *trial) liftMinimums() (lifted bool) {
	for _, p := range t.State.Pools {
		lifted = lifted || p.MaxRemove < len(p.Nodes)
		p.MaxRemove = len(p.Nodes)
	}
	return lifted
}

func (t *trial) blameMinimums(step consolidation.Step) finding {
	f := finding{reason: Minimums, saving: step.Saving}
	for _, p := range t.poolsLeft(step) {
		if p.min == 0 {
			continue
		}
		problem := "it must keep " + phrase.Count(p.min, "node")
		if p.minSetBy != "" {
			problem += ", because of " + p.minSetBy
		}
		f.items = append(f.items, Item{Object: "Pool " + p.name, Problem: problem})
	}
	return f
}

func (t *trial) liftMaximums() (lifted bool) {
	for _, p := range t.State.Pools {
		// A maximum of zero turns a pool off.
		if p.MaxAdd <= 0 && t.poolOf[p].max > 0 && p.Template != nil {
			p.MaxAdd, lifted = inferredMax, true
			t.atMaximum = append(t.atMaximum, p)
		}
	}
	return lifted
}

func (t *trial) blameMaximums(step consolidation.Step) finding {
	f := finding{reason: Maximums, saving: step.Saving}
	for _, p := range step.Add {
		if slices.Contains(t.atMaximum, p) {
			f.items = append(f.items, Item{Object: "Pool " + p.Name, Problem: "it may have at most " + phrase.Count(t.poolOf[p].max, "node")})
		}
	}
	return f
}

// shrinkHPAs deletes the same share of a workload's pods in every shard.
func (t *trial) shrinkHPAs() bool {
	if len(t.Excess.HPAs) == 0 {
		return false
	}
	replicas := map[string]int32{}
	for _, pod := range t.Objects.Pods {
		replicas[doctor.Workload(pod)]++
	}
	seen := map[string]int32{}
	return t.EditPods(func(pod *corev1.Pod) *corev1.Pod {
		workload := doctor.Workload(pod)
		hpa, found := t.Excess.HPAs[workload]
		if !found {
			return pod
		}
		due := func() int32 {
			return (seen[workload]*hpa.ExcessReplicas.Replicas + replicas[workload]/2) / replicas[workload]
		}
		before := due()
		if seen[workload]++; due() == before {
			return pod
		}
		t.shrunk = append(t.shrunk, Item{Object: hpa.Object, Problem: "it keeps " + hpa.ExcessReplicas.String() + " beyond its load", Fix: hpa.Fix})
		return nil
	})
}

// blameHPAs names every HPA, since the replicas of any may have made the room.
func (t *trial) blameHPAs(step consolidation.Step) finding {
	return finding{reason: HPAs, saving: step.Saving, items: t.shrunk}
}

func (t *trial) dropHostRules() bool {
	return t.EditPods(func(pod *corev1.Pod) *corev1.Pod {
		relaxed := withoutHostRules(pod)
		if relaxed != pod {
			t.spread[doctor.Workload(pod)] = true
		}
		return relaxed
	})
}

// withoutHostRules returns the pod itself if it has no spread or anti-affinity over nodes.
func withoutHostRules(pod *corev1.Pod) *corev1.Pod {
	if len(pod.Spec.TopologySpreadConstraints) == 0 && (pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil) {
		return pod
	}
	relaxed, dropped := pod.DeepCopy(), false
	drop := func(key string) bool {
		dropped = dropped || key == corev1.LabelHostname
		return key == corev1.LabelHostname
	}
	spec := &relaxed.Spec
	spec.TopologySpreadConstraints = slices.DeleteFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule && drop(c.TopologyKey)
	})
	if anti := cmp.Or(spec.Affinity, &corev1.Affinity{}).PodAntiAffinity; anti != nil {
		required, preferred := &anti.RequiredDuringSchedulingIgnoredDuringExecution, &anti.PreferredDuringSchedulingIgnoredDuringExecution
		*required = slices.DeleteFunc(*required, func(term corev1.PodAffinityTerm) bool { return drop(term.TopologyKey) })
		*preferred = slices.DeleteFunc(*preferred, func(term corev1.WeightedPodAffinityTerm) bool { return drop(term.PodAffinityTerm.TopologyKey) })
	}
	if !dropped {
		return pod
	}
	return relaxed
}

func (t *trial) blameHostRules(step consolidation.Step) finding {
	f := finding{reason: SpreadRules, saving: step.Saving}
	for _, pod := range step.Evicted {
		if workload := doctor.Workload(pod); t.spread[workload] {
			f.items = append(f.items, Item{Object: workload})
		}
	}
	return f
}

// addMachineTypes offers other instance types beside the pools that still cost the most.
func (t *trial) addMachineTypes() (lifted bool) {
	const mostPools = 3
	cost := func(p *consolidation.Pool) float64 { return p.Price.Hourly * float64(len(p.Nodes)) }
	pools := slices.DeleteFunc(slices.Clone(t.State.Pools), func(p *consolidation.Pool) bool { return cost(p) == 0 || t.poolOf[p].template == nil })
	slices.SortStableFunc(pools, func(a, b *consolidation.Pool) int { return cmp.Compare(cost(b), cost(a)) })
	for _, p := range pools[:min(len(pools), mostPools)] {
		for _, other := range t.poolOf[p].otherTypes() {
			if other.instanceType != other.copiedFrom.instanceType {
				described := t.forSearch(other, 0, inferredMax)
				t.poolOf[described], t.State.Pools, lifted = other, append(t.State.Pools, described), true
			}
		}
	}
	return lifted
}

func (t *trial) blameMachineTypes(step consolidation.Step) finding {
	f := finding{reason: MachineTypes, saving: step.Saving}
	for _, added := range step.Add {
		if p := t.poolOf[added]; p.copiedFrom != nil {
			f.items = append(f.items, Item{Object: p.instanceType, Fix: fmt.Sprintf("add a pool like %s with this type, at about $%.3f a node-hour", p.copiedFrom.name, p.price.Hourly)})
		}
	}
	return f
}
