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

// Each of Seat's answers is checked against a fresh PreFilter over all pods, on
// a second scheduler that has been given the same placements.
func TestShortcutsAgreeWithTheFilters(t *testing.T) {
	var seated, refused int
	for seed := range uint64(300) {
		d := &duel{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 1))}
		quick, plain := newBench(t), newBench(t)
		pending := d.populate(quick, plain)
		quick.view(func(v *Snapshot) {
			plain.view(func(oracle *Snapshot) {
				d.view, d.oracle = v, oracle
				// As in a verdict, some placements stay, and several trials follow.
				first := d.random.IntN(len(pending) + 1)
				d.seat(pending[:first])
				for range 2 {
					v.Fork(func() { oracle.Fork(func() { d.seat(pending[first:]) }) })
				}
			})
		})
		seated, refused = seated+d.seated, refused+d.refused
	}
	if seated < 2000 || refused < 2000 {
		t.Errorf("seated %d and refused %d: the cases are too one-sided", seated, refused)
	}
}

// These are too rare for the random cases to meet.
func TestWhatASearchRemembersDoesNotOutliveItsTruth(t *testing.T) {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	inZone := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelTopologyZone, LabelSelector: web}}
	plain, shunning, seeking := ct.Pod("plain"), ct.Pod("shunning"), ct.Pod("seeking")
	plain.Labels = web.MatchLabels
	shunning.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: inZone}}
	seeking.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: inZone}}

	for _, c := range []struct {
		pod, newcomer *corev1.Pod
		fitsAtFirst   bool
	}{{plain, shunning, true}, {seeking, plain, false}} {
		b := newBench(t)
		b.Put(ct.Node("n"))
		b.view(func(v *Snapshot) {
			pod, shelf := NewPod(c.pod), NewNodeSet(slices.Collect(v.Nodes())...)
			before := v.FindNode(pod, shelf) != nil
			v.AddNode(ct.Node("new"), []*Pod{NewPod(c.newcomer)}, "")
			if after := v.FindNode(pod, shelf) != nil; before != c.fitsAtFirst || after == before {
				t.Errorf("%s fits: %v, and %v once %s is in its zone", c.pod.Name, before, after, c.newcomer.Name)
			}
		})
	}
}

func TestHostsThatAreAlikeCountTowardsMinDomains(t *testing.T) {
	// With fewer hosts than minDomains, none may have a second pod. With enough,
	// they may once all have one.
	for hosts, want := range map[int]int{3: 3, 4: 10} {
		b := newBench(t)
		for i := range hosts {
			b.Put(ct.Node(fmt.Sprint("node-", i)))
		}
		pod := ct.Pod("web")
		pod.Labels = map[string]string{"app": "web"}
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, MinDomains: new(int32(4)), TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}
		if got := b.seats(slices.Repeat([]*corev1.Pod{pod}, 10)...); got != want {
			t.Errorf("on %d hosts, seated %d, want %d", hosts, got, want)
		}
	}
}

type duel struct {
	t            *testing.T
	seed         uint64
	random       *rand.Rand
	view, oracle *Snapshot

	supposed, seated, refused int
}

// node is often like the others, and now and then lacks a hostname of its own.
func (d *duel) node(name string) *corev1.Node {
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

// quirks are rare in clusters, and each has a branch in some shortcut.
var quirks = append(slices.Repeat([]func(*corev1.Pod){func(*corev1.Pod) {}}, 4),
	func(pod *corev1.Pod) { pod.Namespace = "other" },
	func(pod *corev1.Pod) { spreadAmong(pod, nil) },
	func(pod *corev1.Pod) { spreadAmong(pod, &metav1.LabelSelector{}) },
	func(pod *corev1.Pod) { keepTo(pod, corev1.NodeSelectorTerm{MatchFields: notNode1("metadata.name")}) },
	func(pod *corev1.Pod) {
		keepTo(pod, corev1.NodeSelectorTerm{MatchExpressions: notNode1(corev1.LabelHostname)})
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

func keepTo(pod *corev1.Pod, term corev1.NodeSelectorTerm) {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
	}
}

func (d *duel) populate(quick, plain *bench) (pending []*corev1.Pod) {
	r := d.random
	nodes := 2 + r.IntN([]int{8, 50}[r.IntN(2)])
	for i := range nodes {
		node := d.node(fmt.Sprint("node-", i))
		quick.Put(node)
		plain.Put(node)
	}
	for workload := range 1 + r.IntN(7) {
		quirk := quirks[r.IntN(len(quirks))]
		for _, pod := range ct.RandomPods(r, workload, 1+r.IntN(25)) {
			quirk(pod)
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

func (d *duel) seat(pods []*corev1.Pod) {
	shelf := NewNodeSet(slices.Collect(d.view.Nodes())...)
	for _, pod := range pods {
		switch d.random.IntN(40) {
		case 0, 1, 2, 3:
			d.supposed++
			node := d.node(fmt.Sprint("supposed-", d.supposed))
			var tenants []*Pod
			if d.random.IntN(3) == 0 {
				tenants = []*Pod{NewPod(pods[d.random.IntN(len(pods))])}
			}
			shelf.Add(d.view.AddNode(node, tenants, ""))
			d.oracle.AddNode(node, tenants, "")
		case 4:
			n, twin := d.twins("node-1")
			node := d.node(n.Name)
			d.view.UpdateNode(n, node, nil, "")
			d.oracle.UpdateNode(twin, node, nil, "")
		case 5:
			n, twin := d.twins("node-0")
			d.view.RemoveWorkload(n)
			d.oracle.RemoveWorkload(twin)
		}
		d.check(NewPod(pod), shelf)
	}
}

func (d *duel) twins(name string) (n, twin *Node) {
	n, _ = d.view.Node(name)
	twin, _ = d.oracle.Node(name)
	return n, twin
}

func (d *duel) check(pod *Pod, shelf *NodeSet) {
	if n := d.view.Schedule(pod, shelf); n != nil {
		_, twin := d.twins(n.Name)
		if err := d.oracle.CheckPredicates(pod, twin); err != nil {
			d.t.Fatalf("seed %d: %s was seated on %s, but: %v", d.seed, pod.Name, n.Name, err)
		}
		d.oracle.AssumePod(pod, twin)
		d.seated++
		return
	}
	fresh := d.oracle.prepareOnAll(pod)
	for n := range d.oracle.Nodes() {
		if fresh.filter(d.t.Context(), pod, n.info).IsSuccess() {
			d.t.Fatalf("seed %d: %s found no room, but fits %s", d.seed, pod.Name, n.Name)
		}
	}
	d.refused++
}
