package savings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/price"
)

const (
	// unlimitedMax is the maximum of a pool whose real maximum is unknown, or has been lifted.
	unlimitedMax = 10000
	// maxStartupTime is how long a node may be tainted or empty because it is new.
	maxStartupTime = 10 * time.Minute
)

// poolLabels are how eksctl, EKS, kOps, GKE and Karpenter name a node's pool.
var poolLabels = []string{
	"alpha.eksctl.io/nodegroup-name", "eks.amazonaws.com/nodegroup", "kops.k8s.io/instancegroup", "cloud.google.com/gke-nodepool", "karpenter.sh/nodepool",
}

// analysis is the Input, with every node of the cluster sorted into a pool.
type analysis struct {
	*Input
	pools    []*pool
	podsOn   map[string][]*corev1.Pod
	inferred bool
	// selectedLabels are the zone and the node labels that some pod selects by. Other labels, such as an
	// instance's ID, do not matter to pods.
	selectedLabels sets.Set[string]
}

// A pool is a set of nodes of one kind. Inferred pools that differ only in their zone, labels or taints have the same name.
type pool struct {
	id, name, instanceType string
	spot                   bool
	price                  price.Price
	nodes                  []*node
	// template is nil if no node can be added. With several zones, the cloud chooses one.
	template *corev1.Node
	zones    []string
	min, max int
	// unregistered counts the instances that have no Node yet. They count towards max too.
	unregistered int
	// minSetBy names the setting behind min.
	minSetBy          string
	targetUtilization float64
	// consolidateAfter is zero if it is not set, and bootTime if it is not known.
	consolidateAfter, bootTime time.Duration
	// excludedBecause says why consolidation leaves the pool alone, if it does.
	excludedBecause string
	// copiedFrom is set for a pool that does not exist: the pool that it copies, with another instance type.
	copiedFrom *pool
}

type node struct {
	*corev1.Node
	pool *pool
	// requested is the sum of its pods' requests.
	requested corev1.ResourceList
	// ready is set if it has finished starting, and takes pods.
	ready bool
	// mayBeStarting is set if it is new and empty, and nodeweir has not said whether it has started.
	mayBeStarting bool
	// stuckTaint is the startup taint that keeps it idle, if any.
	stuckTaint string
}

func newAnalysis(in *Input) *analysis {
	a := &analysis{Input: in, podsOn: map[string][]*corev1.Pod{}, inferred: len(in.Pools) == 0, selectedLabels: sets.New(corev1.LabelTopologyZone)}
	for _, pod := range in.Objects.Pods {
		a.podsOn[pod.Spec.NodeName] = append(a.podsOn[pod.Spec.NodeName], pod)
		a.selectedLabels.Insert(cluster.SelectedLabelKeys(pod)...)
	}
	a.selectedLabels.Delete(corev1.LabelHostname)
	withoutPool, byProviderID := map[string]*corev1.Node{}, cluster.NodesByProviderID{}
	for _, n := range in.Objects.Nodes {
		withoutPool[n.Name] = n
		byProviderID.Replace(nil, n)
	}
	for _, described := range in.Pools {
		p := knownPool(described)
		for _, instance := range described.Instances {
			if n, registered := byProviderID.Node(instance.ID); registered && withoutPool[n.Name] != nil {
				delete(withoutPool, n.Name)
				a.addNode(p, n, instance)
			}
		}
		if described.Price == nil && len(p.nodes) > 0 {
			p.price = price.OfNode(p.nodes[0].Node)
		}
		p.unregistered = max(0, described.Target-len(p.nodes))
		a.pools = append(a.pools, p)
	}
	a.inferPools(withoutPool)
	return a
}

func knownPool(described status.Pool) *pool {
	p := &pool{
		id: described.ID, name: described.Name, instanceType: described.Type, spot: described.Spot,
		template: described.Template, zones: described.Zones, min: described.Min, max: described.Max, targetUtilization: described.TargetUtilization,
		consolidateAfter: described.ConsolidateAfter.Duration, bootTime: described.BootTime.Duration,
	}
	if policy := described.Policy; policy != nil && policy.Minimum > p.min {
		p.min, p.minSetBy = policy.Minimum, policy.SetBy
	}
	if described.Price != nil {
		p.price = price.Price(*described.Price)
	}
	if described.Price == nil || !described.FailingSince.IsZero() {
		p.template = nil
	}
	switch {
	case !described.Refusal.IsZero():
		p.excludedBecause = "refused"
	case described.Options[status.ZeroOrMaxNodeScaling] == "true":
		p.excludedBecause = "zero-or-max"
	}
	return p
}

func (a *analysis) addNode(p *pool, n *corev1.Node, instance status.Instance) {
	pods := a.podsOn[n.Name]
	added := &node{Node: n, pool: p, requested: cluster.Requests(pods)}
	p.nodes = append(p.nodes, added)
	if !cluster.IsUsable(n) {
		return
	}
	idle, young := !slices.ContainsFunc(pods, cluster.IsWorkloadPod), a.Now.Sub(n.CreationTimestamp.Time) < maxStartupTime
	taintIndex := slices.IndexFunc(n.Spec.Taints, func(t corev1.Taint) bool { return a.isStartupTaint(t) || cluster.HasTaint(instance.StuckTaints, t) })
	switch {
	case taintIndex >= 0 && idle && !young:
		added.stuckTaint = n.Spec.Taints[taintIndex].Key
	case instance.Phase != "":
		added.ready = instance.Phase == string(lifecycle.Ready)
	default:
		added.ready, added.mayBeStarting = taintIndex < 0, young && idle
	}
}

// inferPools makes pools of the nodes that belong to none.
func (a *analysis) inferPools(nodes map[string]*corev1.Node) {
	byID := map[string]*pool{}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		n := nodes[name]
		p := a.inferPool(n)
		if byID[p.id] == nil {
			byID[p.id], a.pools = p, append(a.pools, p)
		}
		a.addNode(byID[p.id], n, status.Instance{})
	}
	for _, p := range byID {
		if sample := p.newestReady(); sample != nil {
			p.template = a.templateFrom(sample.Node)
		}
	}
}

func (a *analysis) inferPool(n *corev1.Node) *pool {
	p := &pool{instanceType: n.Labels[corev1.LabelInstanceTypeStable], spot: price.IsSpot(n), price: price.OfNode(n), max: unlimitedMax}
	if p.instanceType == "" {
		p.instanceType = fmt.Sprintf("%s CPUs, %.0f GiB", n.Status.Capacity.Cpu(), n.Status.Capacity.Memory().AsApproximateFloat64()/(1<<30))
	}
	for _, key := range poolLabels {
		p.name = cmp.Or(p.name, n.Labels[key])
	}
	p.name = cmp.Or(p.name, p.instanceType)
	_, controlPlane := n.Labels["node-role.kubernetes.io/control-plane"]
	switch {
	case controlPlane:
		p.excludedBecause = "control plane"
	case n.Labels["eks.amazonaws.com/compute-type"] == "fargate":
		p.excludedBecause = "Fargate"
	case !a.inferred:
		p.excludedBecause = "not managed"
	}
	p.id = fmt.Sprint(p.name, p.instanceType, p.spot, p.excludedBecause, a.schedulingKey(n))
	return p
}

// schedulingKey is equal for nodes whose labels and taints let the same pods in.
func (a *analysis) schedulingKey(n *corev1.Node) string {
	labels := maps.Clone(n.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return !a.selectedLabels.Has(key) })
	return fmt.Sprint(labels, a.lastingTaints(n))
}

func (a *analysis) lastingTaints(n *corev1.Node) (taints []corev1.Taint) {
	for _, taint := range n.Spec.Taints {
		if !cluster.IsTransientTaint(taint) && !a.isStartupTaint(taint) {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	return taints
}

// templateFrom makes a template from an existing node, on the assumption that the next node will be like it.
func (a *analysis) templateFrom(n *corev1.Node) *corev1.Node {
	template := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: n.Labels},
		Spec:       corev1.NodeSpec{Taints: a.lastingTaints(n)},
		Status:     *n.Status.DeepCopy(),
	}
	for name, requested := range cluster.StaticRequests(a.podsOn[n.Name]) {
		if left, has := template.Status.Allocatable[name]; has {
			left.Sub(requested)
			template.Status.Allocatable[name] = left
		}
	}
	return template
}

func (p *pool) newestReady() (newest *node) {
	for _, n := range p.nodes {
		if n.ready && (newest == nil || newest.CreationTimestamp.Before(&n.CreationTimestamp)) {
			newest = n
		}
	}
	return newest
}

// utilization is the larger of the shares of CPU and memory that the node's pods request.
func (n *node) utilization() float64 {
	return max(share(n.requested, n.Status.Allocatable, corev1.ResourceCPU), share(n.requested, n.Status.Allocatable, corev1.ResourceMemory))
}

func share(part, whole corev1.ResourceList, name corev1.ResourceName) float64 {
	some, all := part[name], whole[name]
	if all.IsZero() {
		return 0
	}
	return some.AsApproximateFloat64() / all.AsApproximateFloat64()
}
