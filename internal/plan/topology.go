package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// The model knows nothing of spread rules, affinities, host ports or volume limits.
// The functions here turn those into numbers, by running the real filters on nodes
// of unlimited size.

func isHostname(topologyKey string) bool { return topologyKey == corev1.LabelHostname }

func isWiderThanHost(topologyKey string) bool { return !isHostname(topologyKey) }

// domain is the nodes that have the same values for a pod's topology keys other than
// the hostname: as a rule, a zone. A nil domain is all nodes.
type domain struct {
	keys   []string
	values string
	// example is one of its nodes that the pod may use, and existing are those with
	// room that are not in the model.
	example  *scheduling.Node
	existing *scheduling.NodeSet
	// spreadOrder has an entry for each pod that goes to the domain, as in model.spreadOrder.
	spreadOrder []int
	// lastResort is set if the pod spreads and the domain has no node yet. A node there would
	// lower the spread's minimum to zero, and so draw all the pods.
	lastResort bool
}

func labelValues(node *scheduling.Node, keys []string) string {
	if len(keys) == 1 {
		return node.Labels[keys[0]]
	}
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = node.Labels[key]
	}
	return strings.Join(values, "\n")
}

// narrow returns fits without the node types outside the domain.
func (d *domain) narrow(m *model, fits []bool) []bool {
	if d == nil {
		return fits
	}
	narrowed := make([]bool, len(fits))
	for i, nt := range m.nodeTypes {
		narrowed[i] = fits[i] && d.example != nil && labelValues(nt.example, d.keys) == d.values
	}
	return narrowed
}

// chooseDomains returns, by pod, the domain that its rules send it to, and the
// existing node there that has room for it, if any.
//
// A spread is met by a set of nodes and not by each in turn: one more node in one zone
// takes a single pod. So the pods are spread over one unlimited node in each domain.
func (s *solver) chooseDomains(m *model, classes []*podClass, fits map[*podClass][]bool) ([]*domain, []*scheduling.Node) {
	chosen, assigned := make([]*domain, len(s.Pods)), make([]*scheduling.Node, len(s.Pods))
	domains, zonalPods := map[*podClass][]*domain{}, map[*podClass]*scheduling.Pod{}
	classes = slices.DeleteFunc(slices.Clone(classes), func(class *podClass) bool {
		return !slices.ContainsFunc(class.pod.TopologyKeys(), isWiderThanHost)
	})
	for _, class := range classes {
		zonalPods[class] = class.pod.WithRules(isWiderThanHost)
		domains[class] = s.domainsFor(m, class, zonalPods[class].TopologyKeys(), fits[class])
	}
	s.snapshot.Fork(func() {
		unlimited, left := map[*scheduling.Node]*scheduling.NodeSet{}, map[*podClass]int{}
		for _, class := range classes {
			left[class] = len(class.unplaced)
		}
		for progressed := true; progressed; {
			progressed = false
			for _, class := range classes {
				placed := s.spreadOver(domains[class], zonalPods[class], left[class], unlimited)
				left[class], progressed = left[class]-placed, progressed || placed > 0
			}
		}
	})
	s.snapshot.Fork(func() {
		nowhere := &domain{}
		for _, class := range classes {
			checkHosts := hostSkew(class.pod) == 0 || s.checkHostSkew.Has(workloadKey(class.pod))
			pods, withHostRules := class.unplaced, class.pod.WithRules(func(key string) bool { return isHostname(key) && checkHosts })
			for _, d := range domains[class] {
				for i, pod := range pods[:len(d.spreadOrder)] {
					m.spreadOrder[pod] = d.spreadOrder[i]
					chosen[pod], assigned[pod] = d, s.snapshot.Schedule(withHostRules, d.existing)
				}
				pods = pods[len(d.spreadOrder):]
			}
			for _, pod := range pods {
				chosen[pod] = nowhere
			}
			m.moveToEndOfSpreadOrder(class.unplaced[:len(class.unplaced)-len(pods)], s.podsNeedingNodes(class))
		}
	})
	return chosen, assigned
}

// moveToEndOfSpreadOrder moves all but the first few of a class's pods behind every other class's
// first few. So limitSpreadPods drops the pods that trigger no scale-up before any that do.
func (m *model) moveToEndOfSpreadOrder(pods []int, keep int) {
	pods = slices.SortedFunc(slices.Values(pods), m.bySpreadOrder)
	for _, pod := range pods[min(keep, len(pods)):] {
		m.spreadOrder[pod] += len(m.pods)
	}
}

func (m *model) bySpreadOrder(a, b int) int { return m.spreadOrder[a] - m.spreadOrder[b] }

// domainsFor lists the domains that a class could use, the cheapest first.
func (s *solver) domainsFor(m *model, class *podClass, keys []string, fits []bool) []*domain {
	var domains []*domain
	byValues := map[string]*domain{}
	domainOf := func(node *scheduling.Node) *domain {
		values := labelValues(node, keys)
		if byValues[values] == nil {
			byValues[values] = &domain{keys: keys, values: values, existing: scheduling.NewNodeSet()}
			domains = append(domains, byValues[values])
		}
		return byValues[values]
	}
	// Upcoming nodes cost nothing, and so sort first.
	nodeTypes := slices.Clone(m.nodeTypes)
	nodeTypes = slices.DeleteFunc(nodeTypes, func(nt *nodeType) bool { return !fits[slices.Index(m.nodeTypes, nt)] })
	slices.SortStableFunc(nodeTypes, byCost)
	for _, nt := range nodeTypes {
		if d := domainOf(nt.example); d.example == nil {
			d.example = nt.example
		}
	}
	inModel := make(map[*scheduling.Node]bool, len(m.fixedNodes))
	for _, n := range m.fixedNodes {
		inModel[n.node] = true
	}
	for _, node := range s.nodesFor(class) {
		if !inModel[node] {
			domainOf(node).existing.Add(node)
		}
	}
	withoutTopologyRules := class.pod.WithRules(func(string) bool { return false })
	spreads := slices.ContainsFunc(class.pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule && isWiderThanHost(c.TopologyKey)
	})
	return slices.DeleteFunc(domains, func(d *domain) bool {
		d.lastResort = spreads && !s.hasNodeFor(class.pod, d)
		if d.example == nil {
			d.example = s.snapshot.FindNode(withoutTopologyRules, d.existing)
		}
		return d.example == nil
	})
}

// hasNodeFor reports whether a domain counts for a pod's spread.
func (s *solver) hasNodeFor(pod *scheduling.Pod, d *domain) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod.Pod)
	for node := range s.snapshot.Nodes() {
		if labelValues(node, d.keys) == d.values {
			if matches, _ := affinity.Match(node.Node); matches {
				return true
			}
		}
	}
	return false
}

// spreadOver places up to count copies of a pod, and returns how many. Each domain takes
// as many as it can before the next is tried, and one marked lastResort is used only if no other can.
func (s *solver) spreadOver(domains []*domain, pod *scheduling.Pod, count int, unlimited map[*scheduling.Node]*scheduling.NodeSet) (placed int) {
	for progressed := true; progressed && placed < count; {
		progressed = false
		for _, d := range domains {
			for !d.lastResort && placed < count {
				if unlimited[d.example] == nil {
					unlimited[d.example] = scheduling.NewNodeSet(s.addUnlimited(d.example, ""))
				}
				if s.snapshot.Schedule(pod, unlimited[d.example]) == nil {
					break
				}
				s.podsSpread++
				d.spreadOrder, placed, progressed = append(d.spreadOrder, s.podsSpread), placed+1, true
			}
		}
		if i := slices.IndexFunc(domains, func(d *domain) bool { return d.lastResort }); !progressed && i >= 0 {
			domains[i].lastResort, progressed = false, true
		}
	}
	return placed
}

// addUnlimited adds a node like the example whose resources never run out.
func (s *solver) addUnlimited(example *scheduling.Node, csiNodeName string) *scheduling.Node {
	node := *example.Node
	node.Status.Allocatable = corev1.ResourceList{}
	for name := range example.Status.Allocatable {
		// In thousandths, this still fits 64 bits.
		node.Status.Allocatable[name] = *resource.NewQuantity(1<<52, resource.DecimalSI)
	}
	return s.addNode(Pool{Template: &node, CSINodeName: csiNodeName})
}

// hostRules limit how many pods of one workload may share a node.
type hostRules struct {
	// workload is zero for pods that have no such limit.
	workload int
	perNode  int
	// skew is the maxSkew of a spread over hosts, or zero.
	skew int
}

var noHostRules = hostRules{perNode: math.MaxInt}

func hasHostRules(pod *scheduling.Pod) bool {
	return slices.ContainsFunc(pod.TopologyKeys(), isHostname) || pod.HasHostPorts()
}

func hostSkew(pod *scheduling.Pod) int {
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if isHostname(c.TopologyKey) && c.WhenUnsatisfiable == corev1.DoNotSchedule {
			return int(c.MaxSkew)
		}
	}
	return 0
}

// workloadKey is equal for the pods of one controller, and for equal pods that have none.
func workloadKey(pod *scheduling.Pod) string {
	if controller := metav1.GetControllerOfNoCopy(pod.Pod); controller != nil {
		return string(controller.UID)
	}
	return fmt.Sprint(pod.Class())
}

// findHostRules returns the rules of each class. The pods of a StatefulSet are each
// a class of their own, and so are those of many small Jobs, so classes with the same
// hostRulesKey share one limit.
func (s *solver) findHostRules(m *model, classes []*podClass, fits map[*podClass][]bool) map[*podClass]hostRules {
	rules := make(map[*podClass]hostRules, len(classes))
	var workloads [][]*podClass
	byKey := map[string]int{}
	for _, class := range classes {
		rules[class] = noHostRules
		if !hasHostRules(class.pod) && len(class.pod.Spec.Volumes) == 0 {
			continue
		}
		key := hostRulesKey(class.pod)
		if _, known := byKey[key]; !known {
			byKey[key], workloads = len(workloads), append(workloads, nil)
		}
		workloads[byKey[key]] = append(workloads[byKey[key]], class)
	}
	for i, workload := range workloads {
		found := hostRules{workload: i + 1, perNode: s.podsPerNode(m, workload, fits), skew: hostSkew(workload[0].pod)}
		if found.perNode == math.MaxInt && found.skew == 0 {
			continue
		}
		for _, class := range workload {
			rules[class] = found
		}
	}
	return rules
}

// hostRulesKey is equal for pods that may keep each other off a node: they have the same
// host ports and anti-affinity, or else the same controller.
func hostRulesKey(pod *scheduling.Pod) string {
	var key strings.Builder
	for _, port := range schedutil.GetHostPorts(pod.Pod) {
		fmt.Fprint(&key, port.Protocol, port.HostPort, ";")
	}
	for _, term := range fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity) {
		if isHostname(term.TopologyKey) {
			fmt.Fprint(&key, pod.Namespace, "/", term.String())
		}
	}
	if key.Len() > 0 && hostSkew(pod) == 0 {
		return key.String()
	}
	if controller := metav1.GetControllerOfNoCopy(pod.Pod); controller != nil {
		return string(controller.UID)
	}
	return string(pod.UID)
}

// podsPerNode is how many of a workload's pods an unlimited node takes before the
// filters reject one.
func (s *solver) podsPerNode(m *model, workload []*podClass, fits map[*podClass][]bool) (limit int) {
	first := workload[0]
	// maxByResources is what the largest pool's resources allow. A limit above it makes no difference.
	maxByResources, fittingPods := 0, make([]int, len(m.nodeTypes))
	for _, class := range workload {
		request := m.requestOf(class.pod)
		for i, nt := range m.nodeTypes {
			if fits[class][i] {
				maxByResources, fittingPods[i] = max(maxByResources, request.timesFitting(nt.free, math.MaxInt)), fittingPods[i]+len(class.unplaced)
			}
		}
	}
	if maxByResources < 2 || slices.Max(fittingPods) < 2 {
		return math.MaxInt
	}
	limit = math.MaxInt
	s.snapshot.Fork(func() {
		example := slices.Index(fittingPods, slices.Max(fittingPods))
		nt, csiNodeName := m.nodeTypes[example], ""
		if nt.id != "" {
			csiNodeName = s.Pools[nt.pool].CSINodeName
		}
		node := s.addUnlimited(nt.example, csiNodeName)
		nodes, count := scheduling.NewNodeSet(node), 0
		// Skew is measured from the emptiest host, so the others must fill up too.
		if hostSkew(first.pod) > 0 {
			nodes = scheduling.NewNodeSet(append(s.nodesFor(first), node)...)
		}
		for _, class := range workload {
			pod := class.pod.WithRules(isHostname)
			for i := 0; i < len(class.unplaced) && fits[class][example] && count < maxByResources; i++ {
				switch s.snapshot.Schedule(pod, nodes) {
				case node:
					count++
				case nil:
					limit = max(1, count)
					return
				}
			}
		}
	})
	return limit
}
