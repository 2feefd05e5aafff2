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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// drainTime is how long a Forecast takes a drain to last.
const drainTime = time.Minute

// Forecast makes a Finder's moves on a private copy of a cluster, to learn where
// consolidation would end if the load stayed as it is. It is not safe for concurrent use.
type Forecast struct {
	// State changes with each move. The caller may change it between runs.
	State ClusterState
	// Launch returns what a pool's next node turns out to be, such as its template with a zone.
	Launch func(*Pool) *corev1.Node

	scheduler *scheduling.Scheduler
	copy      *clusterCopy
	launched  int
}

// Step is a move that a Forecast has made.
type Step struct {
	Move
	// Evicted are the pods that were on the removed nodes.
	Evicted []*corev1.Pod
}

// NewForecast starts from all the objects of a cluster, which it does not modify.
func NewForecast(ctx context.Context, objects cluster.Objects, state ClusterState, launch func(*Pool) *corev1.Node) (*Forecast, error) {
	c := &clusterCopy{nodes: maps.Clone(objects.Nodes), pods: maps.Clone(objects.Pods), csiNodes: objects.CSINodes, changes: objects}
	scheduler, err := scheduling.New(ctx, c)
	if err != nil {
		return nil, err
	}
	// Until the scheduler has taken them, the changes are the caller's maps.
	err = scheduler.WithSnapshot(ctx, func(*scheduling.Snapshot) error { return nil })
	return &Forecast{State: state, Launch: launch, scheduler: scheduler, copy: c}, err
}

// Run drives a Finder as the controller does, until it has no move left, and returns the
// moves. It removes only drainable nodes.
//
// The order of events matters. A move that disturbs few pods is ready sooner, and takes room
// that a later one might have used. And each search between two drains may taint more nodes.
func (f *Forecast) Run(ctx context.Context, drainable func(*Node) bool, now time.Time) (steps []Step, err error) {
	finder := NewFinder(f.scheduler, func(context.Context, *Node) error { return nil })
	var after time.Duration
	nodes := 0
	for _, p := range f.State.Pools {
		after, nodes = max(after, p.After), nodes+len(p.Nodes)
		for _, n := range p.Nodes {
			finder.nodes[n.Name] = &history{excluded: !drainable(n)}
		}
	}
	// A move gains nothing by waiting beyond this, so one that is not ready by then never will be.
	longestWait := (1 + maxDuration/durationFactor) * after
	var started []Move
	for lastMove := now; now.Sub(lastMove) <= longestWait; {
		state := f.State
		state.InProgress = started
		found, err := finder.Find(ctx, state, MaxMoves(nodes)-len(started), now)
		if err != nil {
			return nil, err
		}
		started = append(started, found.Ready...)
		f.taint(found.Unneeded, started)
		if len(started) == 0 {
			if found.Next == nil {
				break
			}
			now = now.Add(after)
			continue
		}

		// Moves that add no node drain first, since they have none to wait for.
		slices.SortStableFunc(started, func(a, b Move) int { return min(1, len(a.Add)) - min(1, len(b.Add)) })
		draining := min(len(started), MaxDrains(nodes))
		made, err := f.drain(ctx, finder, started[:draining], now)
		if err != nil {
			return nil, err
		}
		if len(made) > 0 {
			steps, lastMove = append(steps, made...), now
		}
		started, now = started[draining:], now.Add(drainTime)
	}
	return steps, nil
}

// drain makes the moves in turn, and undoes any whose room has gone.
func (f *Forecast) drain(ctx context.Context, finder *Finder, moves []Move, now time.Time) (steps []Step, err error) {
	for _, m := range moves {
		err := finder.simulate(ctx, f.State, func(s *simulation) {
			if _, atFault := s.approve(m); len(atFault) > 0 {
				finder.BackOff(m.Remove, now)
			} else {
				steps = append(steps, f.apply(s, m))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// taint leaves the consolidation taint on just the nodes that are about to go.
func (f *Forecast) taint(unneeded []string, started []Move) {
	going := sets.New(unneeded...)
	for _, m := range started {
		going.Insert(m.NodeNames()...)
	}
	for _, node := range f.copy.nodes {
		if cluster.HasTaintKey(node, cluster.ConsolidationTaint) == going.Has(node.Name) {
			continue
		}
		changed := *node
		changed.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == cluster.ConsolidationTaint })
		if going.Has(node.Name) {
			changed.Spec.Taints = append(changed.Spec.Taints, corev1.Taint{Key: cluster.ConsolidationTaint, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		f.copy.setNode(node.Name, &changed)
	}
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
	nodes    map[cache.ObjectName]*corev1.Node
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

func (c *clusterCopy) setNode(name string, node *corev1.Node) {
	key := cache.NewObjectName("", name)
	if c.nodes[key], c.changes.Nodes[key] = node, node; node == nil {
		delete(c.nodes, key)
	}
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
	c.setNode(name, nil)
	for _, pod := range pods {
		c.setPod(cache.MetaObjectToName(pod), nil)
	}
}

func (c *clusterCopy) addNode(node *corev1.Node, daemons []*scheduling.Pod, csiNodeName string) {
	node.Spec.ProviderID = ""
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	c.setNode(node.Name, node)
	for i, pod := range daemons {
		c.bind(pod.Pod, fmt.Sprint(node.Name, "-", i), node.Name)
	}
	if like := c.csiNodes[cache.NewObjectName("", csiNodeName)]; like != nil {
		csiNode := *like
		csiNode.Name = node.Name
		c.changes.CSINodes[cache.MetaObjectToName(node)] = &csiNode
	}
}
