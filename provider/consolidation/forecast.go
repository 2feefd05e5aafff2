package consolidation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// Forecast makes a Finder's moves on a private copy of a cluster, to learn where
// consolidation would end if the load stayed as it is. It is not safe for concurrent use.
type Forecast struct {
	// State changes with each move. The caller may change it between runs.
	State ClusterState
	// Launch returns what a pool's next node turns out to be, such as its template with a zone.
	Launch func(*Pool) *corev1.Node

	finder   *Finder
	copy     *clusterCopy
	launched int
}

// Step is a move that a Forecast has made.
type Step struct {
	Move
	// Evicted are the pods that were on the removed nodes.
	Evicted []*corev1.Pod
}

// NewForecast starts from all the objects of a cluster, which it does not modify.
func NewForecast(ctx context.Context, objects cluster.Changes, state ClusterState, launch func(*Pool) *corev1.Node) (*Forecast, error) {
	c := &clusterCopy{pods: maps.Clone(objects.Pods), csiNodes: objects.CSINodes, changes: objects}
	scheduler, err := scheduling.New(ctx, c)
	if err != nil {
		return nil, err
	}
	// Until the scheduler has taken them, the changes are the caller's maps.
	err = scheduler.WithSnapshot(ctx, func(*scheduling.Snapshot) error { return nil })
	return &Forecast{State: state, Launch: launch, finder: NewFinder(scheduler, nil), copy: c}, err
}

// Run makes moves until none is worthwhile, and returns them. It removes only drainable nodes.
func (f *Forecast) Run(ctx context.Context, drainable func(*Node) bool, now time.Time) (steps []Step, err error) {
	for before := -1; before < len(steps); {
		before = len(steps)
		batches, err := f.finder.batches(ctx, f.State, drainable)
		if err != nil {
			return nil, err
		}
		for _, b := range batches {
			proposals, err := f.finder.propose(ctx, f.State, b, steadyLoad, now)
			if err != nil {
				return nil, err
			}
			made, err := f.makeSome(ctx, proposals)
			if err != nil {
				return nil, err
			}
			steps = append(steps, made...)
		}
	}
	return steps, nil
}

// makeSome makes the proposed moves that could start together, one after the other.
func (f *Forecast) makeSome(ctx context.Context, proposals []proposal) (steps []Step, err error) {
	var approved []Move
	if err := f.finder.simulate(ctx, f.State, func(s *simulation) { approved = s.approveSome(proposals, len(proposals)) }); err != nil {
		return nil, err
	}
	// A node that is tainted for a later move gets no pods from an earlier one.
	var tainted []*Node
	for _, m := range approved {
		tainted = append(tainted, m.Remove...)
	}
	for _, m := range approved {
		err = f.finder.simulate(ctx, f.State, func(s *simulation) {
			for _, n := range tainted {
				s.leaving[n.Name] = true
			}
			if _, atFault := s.approve(m); len(atFault) > 0 {
				clear(s.leaving)
				if _, atFault = s.approve(m); len(atFault) > 0 {
					return
				}
			}
			steps = append(steps, f.apply(s, m))
		})
		if err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// apply changes the copy and State as the move would change the cluster.
func (f *Forecast) apply(s *simulation, m Move) Step {
	step := Step{Move: m}
	for _, node := range m.Remove {
		live := s.byName[node.Name].live
		pods := slices.Collect(live.Pods())
		// This is the order of an outcome's pods.
		for _, pod := range plan.Recreated(pods) {
			step.Evicted = append(step.Evicted, pod.Pod)
		}
		f.copy.deleteNode(node.Name, pods)
		p := node.Pool
		p.Nodes, p.MaxRemove, p.MaxAdd = slices.DeleteFunc(p.Nodes, func(n *Node) bool { return n == node }), p.MaxRemove-1, p.MaxAdd+1
	}

	o := s.simulateMove(m)
	for _, n := range o.added {
		f.launched++
		p, node := n.Pool, scheduling.NodeFromTemplate(f.Launch(n.Pool), fmt.Sprint("forecast-", f.launched))
		// The outcome's destinations share this Node, and so get the name too.
		n.Name, n.Price = node.Name, p.Price
		f.copy.addNode(node, s.daemonPods(p), p.CSINodeName)
		p.Nodes, p.MaxRemove, p.MaxAdd = append(p.Nodes, n.Node), p.MaxRemove+1, p.MaxAdd-1
	}
	for i, pod := range step.Evicted {
		f.copy.bind(pod, pod.Name, o.to[i].Name)
	}
	return step
}

// EditPods replaces each pod by what edit returns for it, and deletes it if that is nil.
// edit must not modify its argument. EditPods reports whether anything changed.
func (f *Forecast) EditPods(edit func(*corev1.Pod) *corev1.Pod) (changed bool) {
	byName := func(a, b cache.ObjectName) int { return strings.Compare(a.Name, b.Name) }
	for _, name := range slices.SortedFunc(maps.Keys(f.copy.pods), byName) {
		if edited := edit(f.copy.pods[name]); edited != f.copy.pods[name] {
			f.copy.setPod(name, edited)
			changed = true
		}
	}
	return changed
}

// clusterCopy is a scheduling.Source whose changes come from a Forecast.
type clusterCopy struct {
	pods     map[cache.ObjectName]*corev1.Pod
	csiNodes map[cache.ObjectName]*storagev1.CSINode
	changes  cluster.Changes
}

func (c *clusterCopy) TakeChanges() cluster.Changes {
	changes := c.changes
	c.changes = cluster.Changes{
		Pods: map[cache.ObjectName]*corev1.Pod{}, Nodes: map[cache.ObjectName]*corev1.Node{}, CSINodes: map[cache.ObjectName]*storagev1.CSINode{},
	}
	return changes
}

func (c *clusterCopy) setPod(name cache.ObjectName, pod *corev1.Pod) {
	if c.pods[name], c.changes.Pods[name] = pod, pod; pod == nil {
		delete(c.pods, name)
	}
}

func (c *clusterCopy) bind(pod *corev1.Pod, name, node string) {
	bound := *pod
	bound.Name, bound.Spec.NodeName, bound.DeletionTimestamp = name, node, nil
	c.setPod(cache.MetaObjectToName(&bound), &bound)
}

func (c *clusterCopy) deleteNode(name string, pods []*corev1.Pod) {
	c.changes.Nodes[cache.NewObjectName("", name)] = nil
	for _, pod := range pods {
		c.setPod(cache.MetaObjectToName(pod), nil)
	}
}

func (c *clusterCopy) addNode(node *corev1.Node, daemons []*scheduling.Pod, csiNodeName string) {
	node.Spec.ProviderID = ""
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	name := cache.MetaObjectToName(node)
	c.changes.Nodes[name] = node
	for i, pod := range daemons {
		c.bind(pod.Pod, fmt.Sprint(node.Name, "-", i), node.Name)
	}
	if like := c.csiNodes[cache.NewObjectName("", csiNodeName)]; like != nil {
		csiNode := *like
		csiNode.Name = node.Name
		c.changes.CSINodes[name] = &csiNode
	}
}
