package scheduling

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

// Each of Schedule's answers is checked against a fresh PreFilter over all pods, on
// a second scheduler that has been given the same placements.
func TestShortcutsAgreeWithTheFilters(t *testing.T) {
	var scheduled, rejected int
	for seed := range uint64(300) {
		d := &comparison{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 1))}
		quick, plain := newFixture(t), newFixture(t)
		pending := d.populate(quick, plain)
		quick.snapshot(func(snap *Snapshot) {
			plain.snapshot(func(oracle *Snapshot) {
				d.snapshot, d.oracle = snap, oracle
				// As in a verdict, some placements stay, and several forks follow.
				first := d.random.IntN(len(pending) + 1)
				d.assumed(pending[:first])
				for range 2 {
					snap.Fork(func() { oracle.Fork(func() { d.assumed(pending[first:]) }) })
				}
			})
		})
		scheduled, rejected = scheduled+d.scheduled, rejected+d.rejected
	}
	if scheduled < 2000 || rejected < 2000 {
		t.Errorf("scheduled %d and rejected %d: the cases are too one-sided", scheduled, rejected)
	}
}

// These are too rare for the random cases to meet.
func TestAddingANodeInvalidatesASearch(t *testing.T) {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	inZone := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: web}}
	plain, antiAffine, affine := ct.Pod("plain"), ct.Pod("anti-affine"), ct.Pod("affine")
	plain.Labels = web.MatchLabels
	antiAffine.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: inZone}}
	affine.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: inZone}}

	for _, c := range []struct {
		pod, added  *corev1.Pod
		fitsAtFirst bool
	}{{plain, antiAffine, true}, {affine, plain, false}} {
		b := newFixture(t)
		b.Put(ct.Node("n"))
		b.snapshot(func(snap *Snapshot) {
			pod, nodes := NewPod(c.pod), NewNodeSet(slices.Collect(snap.Nodes())...)
			before := snap.FindNode(pod, nodes) != nil
			snap.AddNode(ct.Node("new"), []*Pod{NewPod(c.added)}, "")
			if after := snap.FindNode(pod, nodes) != nil; before != c.fitsAtFirst || after == before {
				t.Errorf("%s fits: %v, and %v once %s is in its zone", c.pod.Name, before, after, c.added.Name)
			}
		})
	}
}

func TestHostsThatAreAlikeCountTowardsMinDomains(t *testing.T) {
	// With fewer hosts than minDomains, none may have a second pod. With enough,
	// they may once all have one.
	for hosts, want := range map[int]int{3: 3, 4: 10} {
		b := newFixture(t)
		for i := range hosts {
			b.Put(ct.Node(fmt.Sprint("node-", i)))
		}
		pod := ct.Pod("web")
		pod.Labels = map[string]string{"app": "web"}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, MinDomains: new(int32(4)), TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}
		if got := b.scheduled(slices.Repeat([]*corev1.Pod{pod}, 10)...); got != want {
			t.Errorf("on %d hosts, scheduled %d, want %d", hosts, got, want)
		}
	}
}

type comparison struct {
	t                *testing.T
	seed             uint64
	random           *rand.Rand
	snapshot, oracle *Snapshot

	added, scheduled, rejected int
}

// node is often like the others, and now and then lacks a hostname of its own.
func (d *comparison) node(name string) *corev1.Node {
	node := ct.RandomNode(d.random, name)
	if d.seed%2 == 0 {
		node.Spec.Taints, node.Labels[corev1.LabelTopologyZone] = nil, "a"
	}
	switch d.random.IntN(25) {
	case 0:
		node.Labels[corev1.LabelHostname] = "node-0"
	case 1:
		delete(node.Labels, corev1.LabelHostname)
	}
	return node
}

// variations are rare in clusters, and each has a branch in some shortcut.
var variations = append(slices.Repeat([]func(*corev1.Pod){func(*corev1.Pod) {}}, 4),
	func(pod *corev1.Pod) { pod.Namespace = "other" },
	func(pod *corev1.Pod) { spreadAmong(pod, nil) },
	func(pod *corev1.Pod) { spreadAmong(pod, &metav1.LabelSelector{}) },
	func(pod *corev1.Pod) {
		requireNodes(pod, corev1.NodeSelectorTerm{MatchFields: notNode1("metadata.name")})
	},
	func(pod *corev1.Pod) {
		requireNodes(pod, corev1.NodeSelectorTerm{MatchExpressions: notNode1(corev1.LabelHostname)})
	},
)

func spreadAmong(pod *corev1.Pod, selector *metav1.LabelSelector) {
	for i := range pod.Spec.TopologySpreadConstraints {
		pod.Spec.TopologySpreadConstraints[i].LabelSelector = selector
	}
}

func notNode1(key string) []corev1.NodeSelectorRequirement {
	return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"node-1"}}}
}

func requireNodes(pod *corev1.Pod, term corev1.NodeSelectorTerm) {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
	}
}

func (d *comparison) populate(quick, plain *fixture) (pending []*corev1.Pod) {
	r := d.random
	nodes := 2 + r.IntN([]int{8, 50}[r.IntN(2)])
	for i := range nodes {
		node := d.node(fmt.Sprint("node-", i))
		quick.Put(node)
		plain.Put(node)
	}
	for workload := range 1 + r.IntN(7) {
		variation := variations[r.IntN(len(variations))]
		for _, pod := range ct.RandomPods(r, workload, 1+r.IntN(25)) {
			variation(pod)
			if r.IntN(4) > 0 {
				pending = append(pending, pod)
				continue
			}
			quick.Put(ct.On(fmt.Sprint("node-", r.IntN(nodes)), pod))
			plain.Put(pod)
		}
	}
	return pending
}

func (d *comparison) assumed(pods []*corev1.Pod) {
	nodes := NewNodeSet(slices.Collect(d.snapshot.Nodes())...)
	for _, pod := range pods {
		switch d.random.IntN(40) {
		case 0, 1, 2, 3:
			d.added++
			node := d.node(fmt.Sprint("added-", d.added))
			var boundPods []*Pod
			if d.random.IntN(3) == 0 {
				boundPods = []*Pod{NewPod(pods[d.random.IntN(len(pods))])}
			}
			nodes.Add(d.snapshot.AddNode(node, boundPods, ""))
			d.oracle.AddNode(node, boundPods, "")
		case 4:
			n, inOracle := d.inBoth("node-1")
			node := d.node(n.Name)
			d.snapshot.UpdateNode(n, node, nil, "")
			d.oracle.UpdateNode(inOracle, node, nil, "")
		case 5:
			n, inOracle := d.inBoth("node-0")
			d.snapshot.RemoveWorkload(n)
			d.oracle.RemoveWorkload(inOracle)
		}
		d.check(NewPod(pod), nodes)
	}
}

func (d *comparison) inBoth(name string) (n, inOracle *Node) {
	n, _ = d.snapshot.Node(name)
	inOracle, _ = d.oracle.Node(name)
	return n, inOracle
}

func (d *comparison) check(pod *Pod, nodes *NodeSet) {
	if n := d.snapshot.Schedule(pod, nodes); n != nil {
		_, inOracle := d.inBoth(n.Name)
		if err := d.oracle.CheckPredicates(pod, inOracle); err != nil {
			d.t.Fatalf("seed %d: %s was scheduled on %s, but: %v", d.seed, pod.Name, n.Name, err)
		}
		d.oracle.AssumePod(pod, inOracle)
		d.scheduled++
		return
	}
	fresh := d.oracle.preFilterOnAllNodes(pod)
	for n := range d.oracle.Nodes() {
		if fresh.filter(d.t.Context(), pod, n.info).IsSuccess() {
			d.t.Fatalf("seed %d: %s found no room, but fits %s", d.seed, pod.Name, n.Name)
		}
	}
	d.rejected++
}
