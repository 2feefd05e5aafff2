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

const setConsolidateAfter = "set consolidateAfter on the pools"

var descriptions = map[Reason]struct {
	title, fix string
	further    bool
}{
	EmptyNodes:     {"Empty nodes", setConsolidateAfter + ", or find out why the autoscaler's scale-down leaves them", false},
	UnderusedNodes: {"Nodes whose pods fit on the others", setConsolidateAfter + ", and nodeweir drains and removes them", false},
	OversizedNodes: {"Oversized nodes", setConsolidateAfter + ", and nodeweir replaces them with smaller or fewer ones", false},
	ExpensivePools: {"Pools that cost more than another that would do", setConsolidateAfter + ", and drop a pool that this leaves empty", false},
	StartupTaints:  {"Nodes that a startup taint keeps idle", "repair whatever should remove the taint, usually a DaemonSet, and delete the nodes", true},
	PinnedNodes:    {"Nodes that cannot be drained", "let the pods be evicted, or gather them in a small pool of their own", true},
	Minimums:       {"Pool minimums", "lower the minimums, unless the spare nodes are meant for bursts", true},
	Maximums:       {"Pool maximums", "raise the maximums of the cheaper pools", true},
	HPAs:           {"HPAs that cannot shrink", "correct the HPAs; nodeweir doctor has the details", true},
	SpreadRules:    {"Rules that keep replicas on separate nodes", "if they may share nodes, spread them over zones instead, or raise maxSkew", true},
	MachineTypes:   {"Machine types worth adding", "add the pools, after checking that your zones offer the types", true},
}

// moveSaving is the saving of one move, with its cause and the objects responsible for that cause.
type moveSaving struct {
	reason Reason
	saving float64
	items  []Item
}

// A constraint keeps consolidation from going further.
type constraint struct {
	// lift removes it, and reports whether it applied at all.
	lift func(*shardForecast) bool
	// attribute describes a move that lifting it has made possible.
	attribute func(*shardForecast, consolidation.Step) moveSaving
}

// constraints are lifted in this order, the easiest first, and stay lifted. So a saving
// that needs two changes counts for the later one.
var constraints = []constraint{
	{(*shardForecast).includeStuckNodes, (*shardForecast).attributeToTaints},
	{(*shardForecast).ignoreDrainBlockers, (*shardForecast).attributeToDrainBlockers},
	{(*shardForecast).liftMinimums, (*shardForecast).attributeToMinimums},
	{(*shardForecast).liftMaximums, (*shardForecast).attributeToMaximums},
	{(*shardForecast).shrinkHPAs, (*shardForecast).attributeToHPAs},
	{(*shardForecast).dropHostnameRules, (*shardForecast).attributeToHostnameRules},
	{(*shardForecast).addMachineTypes, (*shardForecast).attributeToMachineTypes},
}

func (sf *shardForecast) classifyMove(step consolidation.Step) moveSaving {
	// If the new nodes have at least this share of the old capacity, the saving comes from a lower price, not a smaller size.
	const sameSize = 0.9
	var removed, added, cost float64
	for _, n := range step.Remove {
		cost += n.Price.Hourly
		if old := sf.nodes[n.Name]; old != nil {
			removed += price.Estimate(old.Status.Capacity)
		} else {
			removed += price.Estimate(n.Pool.Template.Status.Capacity)
		}
	}
	for _, p := range step.Add {
		added += price.Estimate(p.Template.Status.Capacity)
	}
	f := moveSaving{reason: OversizedNodes, saving: step.Saving}
	switch {
	case len(step.Evicted) == 0:
		f.reason = EmptyNodes
	case len(step.Add) == 0:
		f.reason = UnderusedNodes
	case added >= sameSize*removed:
		f.reason = ExpensivePools
	}
	for _, n := range step.Remove {
		item := Item{Object: "Pool " + sf.poolOf[n.Pool].name, HourlySaving: step.Saving * ratio(n.Price.Hourly, cost)}
		if sf.nodes[n.Name] != nil {
			item.Nodes = 1
		}
		f.items = append(f.items, item)
	}
	return f
}

func (sf *shardForecast) includeStuckNodes() (lifted bool) {
	for _, p := range sf.State.Pools {
		for _, n := range sf.poolOf[p].nodes {
			if n.stuckTaint != "" && sf.nodes[n.Name] != nil {
				n.addTo(p)
				p.MaxRemove, lifted = p.MaxRemove+1, true
			}
		}
	}
	return lifted
}

func (sf *shardForecast) attributeToTaints(step consolidation.Step) moveSaving {
	f := moveSaving{reason: StartupTaints, saving: step.Saving}
	for _, removed := range step.Remove {
		if n := sf.nodes[removed.Name]; n != nil && n.stuckTaint != "" {
			f.items = append(f.items, Item{Object: "Pool " + n.pool.name, Problem: "its nodes still have the taint " + n.stuckTaint})
		}
	}
	return f
}

func (sf *shardForecast) ignoreDrainBlockers() bool {
	sf.drainBlockersIgnored = true
	return slices.ContainsFunc(slices.Collect(maps.Keys(sf.nodes)), func(name string) bool { return len(sf.Blockers[name]) > 0 })
}

func (sf *shardForecast) attributeToDrainBlockers(step consolidation.Step) moveSaving {
	f := moveSaving{reason: PinnedNodes, saving: step.Saving}
	for _, n := range step.Remove {
		for _, b := range sf.Blockers[n.Name] {
			item := Item{Object: b.Object, Problem: b.Problem, Fix: b.Fix}
			// A pod with no controller is its own workload. Say "it", so that the pod's name is not printed twice.
			if rest, repeats := strings.CutPrefix(b.Problem, strings.ToLower(b.Object)+" "); repeats {
				item.Problem = "it " + rest
			}
			f.items = append(f.items, item)
		}
	}
	return f
}

func (sf *shardForecast) liftMinimums() (lifted bool) {
	for _, p := range sf.State.Pools {
		lifted = lifted || p.MaxRemove < len(p.Nodes)
		p.MaxRemove = len(p.Nodes)
	}
	return lifted
}

func (sf *shardForecast) attributeToMinimums(step consolidation.Step) moveSaving {
	f := moveSaving{reason: Minimums, saving: step.Saving}
	for _, p := range sf.poolsLosingNodes(step) {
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

func (sf *shardForecast) liftMaximums() (lifted bool) {
	for _, p := range sf.State.Pools {
		// A maximum of zero turns a pool off.
		if p.MaxAdd <= 0 && sf.poolOf[p].max > 0 && p.Template != nil {
			p.MaxAdd, lifted = unlimitedMax, true
			sf.atMaximum = append(sf.atMaximum, p)
		}
	}
	return lifted
}

func (sf *shardForecast) attributeToMaximums(step consolidation.Step) moveSaving {
	f := moveSaving{reason: Maximums, saving: step.Saving}
	for _, p := range step.Add {
		if slices.Contains(sf.atMaximum, p) {
			f.items = append(f.items, Item{Object: "Pool " + p.Name, Problem: "it may have at most " + phrase.Count(sf.poolOf[p].max, "node")})
		}
	}
	return f
}

// shrinkHPAs deletes the excess replicas that HPAs keep. Every shard deletes the same share of a workload's pods.
func (sf *shardForecast) shrinkHPAs() bool {
	if len(sf.Excess.HPAs) == 0 {
		return false
	}
	replicas := map[string]int32{}
	for _, pod := range sf.Objects.Pods {
		replicas[doctor.Workload(pod)]++
	}
	seen := map[string]int32{}
	return sf.EditPods(func(pod *corev1.Pod) *corev1.Pod {
		workload := doctor.Workload(pod)
		hpa, found := sf.Excess.HPAs[workload]
		if !found {
			return pod
		}
		deletionsSoFar := func() int32 {
			return (seen[workload]*hpa.ExcessReplicas.Replicas + replicas[workload]/2) / replicas[workload]
		}
		before := deletionsSoFar()
		if seen[workload]++; deletionsSoFar() == before {
			return pod
		}
		sf.shrunkHPAs = append(sf.shrunkHPAs, Item{Object: hpa.Object, Problem: "it keeps " + hpa.ExcessReplicas.String() + " beyond its load", Fix: hpa.Fix})
		return nil
	})
}

// attributeToHPAs names every HPA, since the replicas of any may have made the room.
func (sf *shardForecast) attributeToHPAs(step consolidation.Step) moveSaving {
	return moveSaving{reason: HPAs, saving: step.Saving, items: sf.shrunkHPAs}
}

func (sf *shardForecast) dropHostnameRules() bool {
	return sf.EditPods(func(pod *corev1.Pod) *corev1.Pod {
		relaxed := withoutHostnameRules(pod)
		if relaxed != pod {
			sf.relaxedWorkloads[doctor.Workload(pod)] = true
		}
		return relaxed
	})
}

// withoutHostnameRules returns the pod itself if it has no spread or anti-affinity over nodes.
func withoutHostnameRules(pod *corev1.Pod) *corev1.Pod {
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

func (sf *shardForecast) attributeToHostnameRules(step consolidation.Step) moveSaving {
	f := moveSaving{reason: SpreadRules, saving: step.Saving}
	for _, pod := range step.Evicted {
		if workload := doctor.Workload(pod); sf.relaxedWorkloads[workload] {
			f.items = append(f.items, Item{Object: workload})
		}
	}
	return f
}

// addMachineTypes offers other instance types beside the pools that still cost the most.
func (sf *shardForecast) addMachineTypes() (lifted bool) {
	const mostPools = 3
	cost := func(p *consolidation.Pool) float64 { return p.Price.Hourly * float64(len(p.Nodes)) }
	pools := slices.DeleteFunc(slices.Clone(sf.State.Pools), func(p *consolidation.Pool) bool { return cost(p) == 0 || sf.poolOf[p].template == nil })
	slices.SortStableFunc(pools, func(a, b *consolidation.Pool) int { return cmp.Compare(cost(b), cost(a)) })
	for _, p := range pools[:min(len(pools), mostPools)] {
		for _, other := range sf.poolOf[p].otherTypes() {
			if other.instanceType != other.copiedFrom.instanceType {
				described := sf.toConsolidationPool(other, 0, unlimitedMax)
				sf.poolOf[described], sf.State.Pools, lifted = other, append(sf.State.Pools, described), true
			}
		}
	}
	return lifted
}

func (sf *shardForecast) attributeToMachineTypes(step consolidation.Step) moveSaving {
	f := moveSaving{reason: MachineTypes, saving: step.Saving}
	for _, added := range step.Add {
		if p := sf.poolOf[added]; p.copiedFrom != nil {
			f.items = append(f.items, Item{Object: p.instanceType, Fix: fmt.Sprintf("add a pool like %s with this type, at about $%.3f a node-hour", p.copiedFrom.name, p.price.Hourly)})
		}
	}
	return f
}
