package consolidation_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/provider/consolidation"
	"github.com/nodeweir/nodeweir/provider/price"
)

const after = 10 * time.Minute

// fixture is a cluster with a pool for each of six instance types in each of three zones.
type fixture struct {
	*ct.Cluster
	t         testing.TB
	scheduler *scheduling.Scheduler
	finder    *consolidation.Finder
	state     consolidation.ClusterState
	now       time.Time
	serial    int
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{Cluster: &ct.Cluster{}, t: t, now: time.Now()}
	var err error
	if f.scheduler, err = scheduling.New(t.Context(), f); err != nil {
		t.Fatal(err)
	}
	f.finder = consolidation.NewFinder(f.scheduler, func(context.Context, *consolidation.Node) error { return nil })
	for _, size := range [][2]int{{2, 8}, {4, 8}, {4, 16}, {8, 32}, {4, 32}, {8, 64}} {
		for _, zone := range []string{"a", "b", "c"} {
			id, node := fmt.Sprintf("%dx%d-%s", size[0], size[1], zone), ct.Node("")
			node.Labels[corev1.LabelTopologyZone] = zone
			node.Status.Allocatable = ct.Resources("cpu", fmt.Sprint(1000*size[0]-230, "m"), "memory", fmt.Sprint(970*size[1]-1000, "Mi"), "pods", "110")
			f.state.Pools = append(f.state.Pools, &consolidation.Pool{
				ID: id, Name: id, ConsolidateAfter: after, MaxAdd: 1000, Template: node, BootTime: time.Minute,
				Price: price.Price{Hourly: 0.034*float64(size[0]) + 0.0036*float64(size[1])},
			})
		}
	}
	return f
}

func (f *fixture) addNode(p *consolidation.Pool) *corev1.Node {
	f.serial++
	node := ct.Node(fmt.Sprint(p.ID, "-", f.serial))
	node.Labels[corev1.LabelTopologyZone], node.Status.Allocatable = p.Template.Labels[corev1.LabelTopologyZone], p.Template.Status.Allocatable
	f.Put(node)
	p.Nodes, p.MaxRemove = append(p.Nodes, &consolidation.Node{Name: node.Name, Pool: p, Price: p.Price}), p.MaxRemove+1
	return node
}

// workload makes the pods of one ReplicaSet.
type workload struct {
	name          string
	milliCPU, mib int64
	adjust        func(*corev1.Pod)
}

func (f *fixture) addPod(w workload, node *corev1.Node) {
	f.serial++
	pod := ct.Pod(fmt.Sprint(w.name, "-", f.serial), "cpu", fmt.Sprint(w.milliCPU, "m"), "memory", fmt.Sprint(w.mib, "Mi"))
	pod.Labels = map[string]string{"app": w.name}
	pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: w.name, UID: types.UID(w.name), Controller: new(true)}}
	if w.adjust != nil {
		w.adjust(pod)
	}
	f.Put(ct.On(node.Name, pod))
}

func spreadOver(key string, when corev1.UnsatisfiableConstraintAction) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: when, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		})
	}
}

// populate adds random nodes and fills about half of each, as a peak that has passed leaves them.
func (f *fixture) populate(seed uint64, nodes int) {
	r := rand.New(rand.NewPCG(seed, 9))
	workloads := make([]workload, max(10, nodes/4))
	for i := range workloads {
		cpu := []int64{100, 250, 500, 500, 1000, 1000, 1500}[r.IntN(7)]
		workloads[i] = workload{name: fmt.Sprint("app-", i), milliCPU: cpu, mib: cpu << r.IntN(4)}
		if i%3 > 0 {
			workloads[i].adjust = spreadOver(corev1.LabelTopologyZone, corev1.DoNotSchedule)
		}
	}
	for range nodes {
		node := f.addNode(f.state.Pools[r.IntN(len(f.state.Pools))])
		cpu, mib := node.Status.Allocatable.Cpu().MilliValue(), node.Status.Allocatable.Memory().Value()>>20
		for range 1 + r.Int64N(cpu/700) {
			if w := workloads[r.IntN(len(workloads))]; w.milliCPU <= cpu && w.mib <= mib {
				f.addPod(w, node)
				cpu, mib = cpu-w.milliCPU, mib-w.mib
			}
		}
	}
}

// find lets time pass, and searches once.
func (f *fixture) find(later time.Duration, limit int) consolidation.Result {
	f.t.Helper()
	f.now = f.now.Add(later)
	result, err := f.finder.Find(f.t.Context(), f.state, limit, f.now)
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}
