package consolidation

import (
	"context"
	"errors"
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

// drainsPerPeriod is a guess at how fast nodes are drained, which matters only to the age of Jobs.
const drainsPerPeriod = 4

// Forecast makes a Finder's moves on a private copy of a cluster, to learn where
// consolidation would end if the load stayed as it is. It is not safe for concurrent use.
type Forecast struct {
	// State changes with each move. The caller may change it between runs.
	State ClusterState
	// Launch returns what a pool's next node turns out to be, such as its template with a zone.
	Launch func(*Pool) *corev1.Node
	// TieBreaker, if set, stands for the scheduler's random choice among nodes with the same score.
	TieBreaker scheduling.TieBreaker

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
	// The first changes are the caller's own maps. Taking a snapshot consumes them, so that later changes
	// go into new maps.
	err = scheduler.WithSnapshot(ctx, func(*scheduling.Snapshot) error { return nil })
	return &Forecast{State: state, Launch: launch, scheduler: scheduler, copy: c}, err
}

// Run drives a Finder as the controller does under steady load, until it has no move left, and
// returns the moves. It removes only drainable nodes.
func (f *Forecast) Run(ctx context.Context, drainable func(*Node) bool, now time.Time) (steps []Step, err error) {
	finder := NewFinder(f.scheduler, func(_ context.Context, n *Node) error {
		if !drainable(n) {
			return errors.New("it cannot be drained")
		}
		return nil
	})
	var period time.Duration
	for _, p := range f.State.Pools {
		period = max(period, p.ConsolidateAfter)
	}
	state := f.State
	for lastMove := now; now.Sub(lastMove) <= (1+longestWaitPeriods)*period; {
		nodes := 0
		for _, p := range state.Pools {
			nodes += len(p.Nodes)
		}
		found, err := finder.Find(ctx, state, MaxMoves(nodes), now)
		if err != nil {
			return nil, err
		}
		retainted := f.taint(append(found.Unneeded, combine(found.Ready).NodeNames()...))
		var made []Step
		switch {
		case len(found.Ready) > 0:
			if made, err = f.carryOut(ctx, finder, found.Ready, now); err != nil {
				return nil, err
			}
			now = now.Add(durationOf(combine(found.Ready), period))
		case found.Next == nil:
			return steps, nil
		case retainted:
			// Taints steer the simulated pods, and so the controller's next search may taint other nodes.
			now = now.Add(period / SearchesPerPeriod)
		default:
			now = now.Add(period)
		}
		if state.FollowsSequence = len(made) > 0; state.FollowsSequence {
			steps, lastMove = append(steps, made...), now
		}
	}
	return steps, nil
}

func durationOf(m Move, period time.Duration) (boot time.Duration) {
	for _, p := range m.Add {
		boot = max(boot, p.BootTime)
	}
	return boot + time.Duration(len(m.Remove))*period/drainsPerPeriod
}

// carryOut makes the moves, unless a pod turns out to have no room. A controller would find that
// out halfway, and go on from there. Here the moves are tried again, since ties may then be broken differently.
func (f *Forecast) carryOut(ctx context.Context, finder *Finder, moves []Move, now time.Time) (steps []Step, err error) {
	const tries = 3
	var atFault []*Node
	for range tries {
		err = finder.withSimulation(ctx, f.State, func(s *simulation) {
			podsOn := map[*Node][]*corev1.Pod{}
			for _, n := range combine(moves).Remove {
				podsOn[n] = slices.Collect(s.byName[n.Name].inSnapshot.Pods())
			}
			s.snapshot.BreakTiesWith(f.TieBreaker)
			o := s.simulateMove(combine(moves))
			if i := slices.Index(o.to, simNode{}); i >= 0 {
				atFault = []*Node{o.from[i].Node}
			} else if !s.snapshot.ContextDone() {
				steps = f.apply(s, moves, podsOn, o, now)
			}
		})
		if err != nil || steps != nil {
			return steps, err
		}
	}
	finder.BackOff(atFault, now)
	return nil, nil
}

// taint puts the consolidation taint on the named nodes and removes it from all others. It reports
// whether any node changed.
func (f *Forecast) taint(names []string) (changedAny bool) {
	going := sets.New(names...)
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
		changedAny = true
	}
	return changedAny
}

// apply changes the copy and State as the moves would change the cluster. podsOn has the old nodes' pods.
func (f *Forecast) apply(s *simulation, moves []Move, podsOn map[*Node][]*corev1.Pod, o outcome, now time.Time) (steps []Step) {
	var evicted []*corev1.Pod
	for _, m := range moves {
		step := Step{Move: m}
		for _, node := range m.Remove {
			// This is the order of an outcome's pods.
			for _, pod := range plan.RecreatedPods(podsOn[node]) {
				step.Evicted = append(step.Evicted, pod.Pod)
			}
			f.copy.deleteNode(node.Name, podsOn[node])
			p := node.Pool
			p.Nodes, p.MaxRemove, p.MaxAdd = slices.DeleteFunc(p.Nodes, func(n *Node) bool { return n == node }), p.MaxRemove-1, p.MaxAdd+1
		}
		steps, evicted = append(steps, step), append(evicted, step.Evicted...)
	}

	for _, n := range o.added {
		f.launched++
		p, node := n.Pool, scheduling.NodeFromTemplate(f.Launch(n.Pool), fmt.Sprint("forecast-", f.launched))
		// The outcome's destinations share this Node, and so get the name too.
		n.Name, n.Price = node.Name, p.Price
		f.copy.addNode(node, s.daemonPods(p), p.CSINodeName)
		p.Nodes, p.MaxRemove, p.MaxAdd = append(p.Nodes, n.Node), p.MaxRemove+1, p.MaxAdd-1
	}
	for i, pod := range evicted {
		recreated := *pod
		recreated.CreationTimestamp.Time = now
		f.copy.bind(&recreated, pod.Name, o.to[i].Name)
	}
	return steps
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
	if sample := c.csiNodes[cache.NewObjectName("", csiNodeName)]; sample != nil {
		csiNode := *sample
		csiNode.Name = node.Name
		c.changes.CSINodes[cache.MetaObjectToName(node)] = &csiNode
	}
}
