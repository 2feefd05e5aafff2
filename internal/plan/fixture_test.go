package plan_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/plan"
	"github.com/nodeweir/nodeweir/internal/scheduling"
)

// fixture is a cluster and a problem. Nodes named in upcoming count as on their way, and the others as ready.
type fixture struct {
	*ct.Cluster
	t         testing.TB
	scheduler *scheduling.Scheduler
	pods      []plan.Pod
	pools     []plan.Pool
	upcoming  []string

	growthBudget float64
}

func newFixture(t testing.TB, pools ...plan.Pool) *fixture {
	t.Helper()
	f := &fixture{Cluster: &ct.Cluster{}, t: t, pools: pools}
	var err error
	if f.scheduler, err = scheduling.New(t.Context(), f); err != nil {
		t.Fatal(err)
	}
	return f
}

func node(name, zone string, milliCPU, mebibytes int) *corev1.Node {
	n := ct.Node(name)
	n.Labels[corev1.LabelTopologyZone] = zone
	n.Status.Allocatable = ct.Resources("cpu", fmt.Sprint(milliCPU, "m"), "memory", fmt.Sprint(mebibytes, "Mi"), "pods", "110")
	return n
}

func pool(id, zone string, milliCPU, mebibytes int, cost float64) plan.Pool {
	return plan.Pool{ID: id, Template: node(id, zone, milliCPU, mebibytes), Cost: cost, Max: 1000}
}

func zonalPools(milliCPU int) []plan.Pool {
	return []plan.Pool{pool("a", "a", milliCPU, 30_000, 1), pool("b", "b", milliCPU, 30_000, 1), pool("c", "c", milliCPU, 30_000, 1)}
}

// replicas makes the pods of an app. Each change is applied to each pod.
func replicas(app string, count, milliCPU, mebibytes int, changes ...func(*corev1.Pod)) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = ct.Pod(fmt.Sprint(app, "-", i), "cpu", fmt.Sprint(milliCPU, "m"), "memory", fmt.Sprint(mebibytes, "Mi"))
		pods[i].Labels = map[string]string{"app": app}
		for _, change := range changes {
			change(pods[i])
		}
	}
	return pods
}

func selecting(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func spreadOver(key string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selecting(pod.Labels["app"]),
		})
	}
}

func apartFrom(app string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selecting(app)}},
		}}
	}
}

func (f *fixture) pending(pods ...*corev1.Pod) {
	for _, pod := range pods {
		f.pods = append(f.pods, plan.Pod{Pod: scheduling.NewPod(pod)})
	}
}

func (f *fixture) withProblem(use func(*scheduling.Snapshot, plan.Problem)) {
	f.t.Helper()
	err := f.scheduler.WithSnapshot(f.t.Context(), func(snapshot *scheduling.Snapshot) error {
		problem := plan.Problem{Pods: f.pods, Pools: slices.Clone(f.pools), GrowthBudget: f.growthBudget}
		for i, p := range problem.Pools {
			problem.Pools[i].DaemonPods = snapshot.DaemonPods(p.Template)
		}
		for _, name := range f.upcoming {
			n, _ := snapshot.Node(name)
			problem.Upcoming = append(problem.Upcoming, plan.Nodes{Nodes: []*scheduling.Node{n}})
		}
		for n := range snapshot.Nodes() {
			if !slices.Contains(f.upcoming, n.Name) {
				problem.Ready.Nodes = append(problem.Ready.Nodes, n)
			}
		}
		use(snapshot, problem)
		return nil
	})
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) solve() (solved plan.Plan) {
	f.t.Helper()
	f.withProblem(func(snapshot *scheduling.Snapshot, problem plan.Problem) { solved = plan.Solve(snapshot, problem) })
	return solved
}

func counts(p plan.Plan) map[string]int {
	byPool := map[string]int{}
	for _, n := range p.NewNodes {
		byPool[n.Pool]++
	}
	return byPool
}

func countsByZone(p plan.Plan) map[string]int {
	byZone := map[string]int{}
	for _, n := range p.NewNodes {
		byZone[n.Zone]++
	}
	return byZone
}

func unplaced(p plan.Plan) (count int) {
	for _, placement := range p.Placements {
		if placement == (plan.Placement{}) {
			count++
		}
	}
	return count
}

func (f *fixture) expect(want map[string]int, wantUnplaced int) {
	f.t.Helper()
	p := f.solve()
	if !maps.Equal(counts(p), want) || unplaced(p) != wantUnplaced {
		f.t.Errorf("got %v and %d pods unplaced, want %v and %d", counts(p), unplaced(p), want, wantUnplaced)
	}
}
