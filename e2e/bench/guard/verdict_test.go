package guard_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/predicate"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/store"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/scheduling"

	"github.com/nodeweir/nodeweir/e2e/bench/large"
	"github.com/nodeweir/nodeweir/e2e/require"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
)

// podMix describes the pending pods of one benchmark.
type podMix struct {
	name string
	// distinct gives each pod a workload of its own, rather than one for every twenty pods.
	distinct bool
	// tooLarge is the share of the workloads that fit only an empty node.
	tooLarge float64
	rules    func(large.Workload)
	volumes  bool
}

func overZones(w large.Workload) { w.SpreadOver(corev1.LabelTopologyZone) }
func overHosts(w large.Workload) { w.SpreadOver(corev1.LabelHostname) }

// When half fit, the guard also plans new nodes for the other half.
var podMixes = []podMix{
	{name: "none-fit", tooLarge: 1},
	{name: "all-fit"},
	{name: "volumes", volumes: true},
	{name: "zone-spread", rules: overZones},
	{name: "anti-affinity", rules: large.Workload.AddAntiAffinity},
	{name: "distinct-none-fit", distinct: true, tooLarge: 1},
	{name: "distinct-all-fit", distinct: true},
	{name: "half-fit", tooLarge: 0.5},
	{name: "half-fit-zone-spread", tooLarge: 0.5, rules: overZones},
	{name: "half-fit-host-spread", tooLarge: 0.5, rules: overHosts},
	{name: "half-fit-anti-affinity", tooLarge: 0.5, rules: large.Workload.AddAntiAffinity},
	{name: "distinct-half-fit", distinct: true, tooLarge: 0.5},
}

// pending adds the pods to the cluster. It returns them, and their volumes.
func (f *fixture) pending(mix podMix, count int) (pods []*corev1.Pod, storage []large.Object) {
	replicas := 20
	if mix.distinct {
		replicas = 1
	}
	for first := 0; first < count; first += replicas {
		// Small enough that a thousand find room on fifty nodes, in any order.
		milliCPU := 100 + f.random.IntN(150)
		if float64(first) < mix.tooLarge*float64(count) {
			milliCPU = 12_000 + f.random.IntN(3000)
		}
		workload := large.NewWorkload(fmt.Sprint("new-", first), milliCPU, 128+f.random.IntN(512))
		if mix.rules != nil {
			mix.rules(workload)
		}
		for range replicas {
			pods = append(pods, workload.Pending())
		}
	}
	if mix.volumes {
		for _, node := range f.Nodes {
			storage = append(storage, ct.CSINode(node.Name, 27))
		}
		for i, pod := range pods {
			claim := ct.Claim(pod.Name, storagev1.VolumeBindingImmediate)
			storage = append(storage, ct.Bind(claim, large.Zones[i%len(large.Zones)]), claim)
			pod.Spec.Volumes = slices.Clip(pod.Spec.Volumes)
			ct.Mounting(pod, claim.Name)
		}
	}
	large.Add(f.server, storage...)
	large.Add(f.server, pods...)
	return pods, storage
}

// BenchmarkVerdict times decoding and evaluating a request of 1,000 pods in each of
// 20 options, and also the very first such request, through gRPC. The baseline
// is the autoscaler's simulator, building its snapshot from objects that it
// already has and placing the same pods.
func BenchmarkVerdict(b *testing.B) {
	for _, nodes := range []int{50, 500, 5000} {
		for _, mix := range podMixes {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, mix.name), func(b *testing.B) {
				f := newFixture(b, nodes)
				pods, storage := f.pending(mix, 1000)
				baseline, placed := f.simulate(b, pods, storage)

				guard, request := f.serve(b), f.request(b, pods)
				runtime.GC()
				started := time.Now()
				require.NoError(b, large.Ask(b.Context(), guard.connection, request))
				first := time.Since(started)
				for b.Loop() {
					guard.review(b, request)
				}
				// A pod is counted when it is first held, so any other placement would add to the count.
				if held, failedOpen := guard.total(b, "held_pods_total"), guard.total(b, "fail_open_total"); held != placed || failedOpen > 0 {
					b.Errorf("the guard held %d pods and failed open %d times; the simulator placed %d", held, failedOpen, placed)
				}
				outcome := map[float64]string{0: "veto", 0.5: "trim", 1: "allow"}[mix.tooLarge]
				if got := guard.total(b, "verdicts_total", outcome); got != b.N+1 {
					b.Errorf("%d of %d verdicts were %q", got, b.N+1, outcome)
				}
				b.ReportMetric(float64(first.Milliseconds()), "first-grpc-ms")
				b.ReportMetric(float64(baseline.Milliseconds()), "baseline-ms")
				b.ReportMetric(baseline.Seconds()*float64(b.N)/b.Elapsed().Seconds(), "times-faster")
			})
		}
	}
}

// simulate returns the simulator's best time of a few, and how many pods it placed.
func (f *fixture) simulate(b *testing.B, pods []*corev1.Pod, storage []large.Object) (best time.Duration, placed int) {
	b.Helper()
	factory := informers.NewSharedInformerFactory(kubernetes.New(nil), 0)
	for _, object := range storage {
		switch object.(type) {
		case *corev1.PersistentVolumeClaim:
			require.NoError(b, factory.Core().V1().PersistentVolumeClaims().Informer().GetStore().Add(object))
		case *corev1.PersistentVolume:
			require.NoError(b, factory.Core().V1().PersistentVolumes().Informer().GetStore().Add(object))
		default:
			require.NoError(b, factory.Storage().V1().CSINodes().Informer().GetStore().Add(object))
		}
	}
	handle, err := framework.NewHandle(b.Context(), factory, nil, false, false)
	require.NoError(b, err)
	const defaultParallelism = 4
	snapshot := predicate.NewPredicateSnapshot(store.NewDeltaSnapshotStore(), handle, false, defaultParallelism, false, 0)

	var times []time.Duration
	for began := time.Now(); len(times) < 3 && time.Since(began) < 10*time.Second; {
		runtime.GC()
		started := time.Now()
		require.NoError(b, snapshot.SetClusterState(b.Context(), f.Nodes, f.Pods, nil, nil))
		result, err := scheduling.NewHintingSimulator().TrySchedulePods(b.Context(), snapshot, pods, false, clustersnapshot.SchedulingOptions{IsNodeAcceptable: scheduling.ScheduleAnywhere})
		require.NoError(b, err)
		times, placed = append(times, time.Since(started)), len(result.Statuses)
	}
	return slices.Min(times), placed
}
