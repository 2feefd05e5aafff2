package policy_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	headroom = "targetUtilization: 0.7"
	byCPU    = "targetUtilization 0.7 (cpu)"
	measured = 10 * time.Second
)

func TestDaemonSetsCountAsNeitherRequestsNorCapacity(t *testing.T) {
	withPolicy(t, headroom, func(f *fixture) {
		first := f.join(1)[0]
		f.runDaemon(first, "cpu", "450m")
		f.run(first, "cpu", "400m")
		f.advance(measured)
		f.wantMinimum(2, byCPU)

		second := f.join(1)[0]
		f.advance(time.Hour)
		f.wantMinimum(2, byCPU)
		f.runDaemon(second, "cpu", "450m")
		f.advance(time.Hour)
		f.wantMinimum(2, byCPU)
	})
}

func TestTheScarcestResourceDecides(t *testing.T) {
	for _, c := range []struct {
		workload, static []string
		want             int
		setBy            string
	}{
		{workload: []string{"cpu", "700m"}, want: 3, setBy: byCPU},
		{workload: []string{"cpu", "701m"}, want: 4, setBy: byCPU},
		{workload: []string{"cpu", "385m"}, static: []string{"cpu", "450m"}, want: 3, setBy: byCPU},
		{workload: []string{"cpu", "386m"}, static: []string{"cpu", "450m"}, want: 4, setBy: byCPU},
		{workload: []string{"cpu", "100m", "memory", "950Mi"}, want: 5, setBy: "targetUtilization 0.7 (memory)"},
		{workload: []string{"cpu", "100m", "nvidia.com/gpu", "1"}, want: 5, setBy: "targetUtilization 0.7 (nvidia.com/gpu)"},
		{workload: []string{"memory", "1Mi"}, static: []string{"cpu", "1000m"}, want: 0, setBy: "min"},
	} {
		withPolicy(t, headroom, func(f *fixture) {
			for _, node := range f.join(3) {
				node.Status.Allocatable["nvidia.com/gpu"] = ct.Resources("n", "1")["n"]
				static := f.run(node, c.static...)
				static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
				f.Put(node, static)
				f.run(node, c.workload...)
			}
			f.advance(measured)
			f.wantMinimum(c.want, c.setBy)
		})
	}
}

func TestOnlyLiveWorkloadOnThePoolCounts(t *testing.T) {
	withPolicy(t, headroom, func(f *fixture) {
		nodes := f.join(3)
		f.run(nodes[0], "cpu", "800m")
		f.run(nodes[1], "cpu", "590m")

		terminating, expendable := f.run(nodes[2], "cpu", "500m"), f.run(nodes[2], "cpu", "500m")
		terminating.DeletionTimestamp, expendable.Spec.Priority = new(metav1.Now()), new(int32(-11))
		finished := f.run(nodes[1], "cpu", "400m")
		finished.Status.Phase = corev1.PodSucceeded
		f.Put(terminating, expendable, finished, ct.Pod("pending", "cpu", "900m"), ct.Node("elsewhere"))
		f.run(ct.Node("elsewhere"), "cpu", "900m")

		f.launch()
		booting := f.launch()
		booting.Status.Conditions, booting.Status.Allocatable = nil, ct.Resources("cpu", "1m")
		f.Put(booting)
		f.advance(time.Hour)
		f.wantMinimum(2, byCPU)
	})
}

// An autoscaler that obeys the minimum, and a scheduler that spreads pods over
// whatever it adds, must converge at once on the size that the load alone implies.
func TestTheMinimumNeverFeedsOnItsOwnGrowth(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		percent, daemon, count := 30+random.IntN(70), random.IntN(600), 10+random.IntN(20)
		withPolicy(t, fmt.Sprintf("targetUtilization: %d%%", percent), func(f *fixture) {
			var nodes []*corev1.Node
			pods := make([]*corev1.Pod, count)
			size := (count*50 + 999 - daemon) / (1000 - daemon) * 2
			want := int(math.Ceil(float64(count*50*100) / float64(percent*(1000-daemon))))
			for round := range 4 {
				for _, node := range f.join(max(0, size-len(nodes))) {
					f.runDaemon(node, "cpu", fmt.Sprint(daemon, "m"))
					nodes = append(nodes, node)
				}
				for i := range pods {
					pods[i] = ct.On(nodes[i%len(nodes)].Name, ct.Pod(fmt.Sprint("web-", i), "cpu", "50m"))
					f.Put(pods[i])
				}
				f.advance(measured)
				if size = f.controller.ScaleUpMinimum(f.pool); size != want && (want > 1 || size > 0) {
					t.Fatalf("seed %d, round %d: the minimum is %d, want %d", seed, round, size, want)
				}
			}
		})
	}
}

func TestTheMinimumHoldsAtTheBoundaryAndThenComesAllTheWayDown(t *testing.T) {
	for _, configured := range []int{0, 1} {
		withPolicy(t, fmt.Sprint(headroom, ", min: ", configured), func(f *fixture) {
			node := f.join(2)[0]
			load := f.run(node, "cpu", "690m")
			f.run(node, "cpu", "5m") // One small pod must not keep the last node.
			for range 10 {
				blip := f.run(node, "cpu", "20m")
				f.advance(time.Minute)
				f.wantMinimum(2, byCPU)
				f.Delete(blip)
				f.advance(5 * time.Minute)
				f.wantMinimum(2, byCPU)
			}
			f.Delete(load)
			f.advance(5 * time.Minute)
			f.wantMinimum(configured, "min")
		})
	}
}

func TestHeadroomOutlastsAnOutageButNotItsSetting(t *testing.T) {
	withPolicy(t, headroom, func(f *fixture) {
		pod := f.run(f.join(1)[0], "cpu", "900m")
		f.advance(measured)
		f.Break(errors.New("no API server"))
		f.Delete(pod)
		f.advance(time.Hour)
		f.wantMinimum(2, byCPU)
		f.change(func(p *pool.Pool) { p.Settings = settings(t, "targetUtilization: 0.95") })
		f.wantMinimum(0, "min")
	})
}

func TestTheHighestOpenScheduleSetsTheMinimum(t *testing.T) {
	withPolicy(t, `min: 1, schedules: [
		{start: "0 2 * * *", duration: 3h, timeZone: Europe/Berlin, min: 5},
		{start: "0 2 * * 6", duration: 1h, min: 8},
		{start: "0 0 * * 1-5", duration: 5h, min: 9}]`, func(f *fixture) {
		for _, want := range []struct {
			nodes int
			setBy string
		}{{1, "min"}, {5, `schedule "0 2 * * *"`}, {8, `schedule "0 2 * * 6"`}, {5, `schedule "0 2 * * *"`}, {1, "min"}} {
			f.wantMinimum(want.nodes, want.setBy)
			f.advance(time.Hour - time.Second)
			f.wantMinimum(want.nodes, want.setBy)
			f.advance(time.Second)
		}
	})
}

func TestAMinimumThatIsNotMetIsReported(t *testing.T) {
	withPolicy(t, `schedules: [{start: "0 0 * * *", duration: 5h, min: 30}]`, func(f *fixture) {
		wantWarnings := func(want ...string) {
			t.Helper()
			got := f.controller.Report(f.pool).Warnings
			for i := range max(len(got), len(want)) {
				if len(got) != len(want) || !strings.Contains(got[i].String(), want[i]) {
					t.Fatalf("warnings %q, want %q", got, want)
				}
			}
		}
		const aboveMax = "asks for 30 nodes, but the pool's maximum is 20"
		f.wantMinimum(20, `schedule "0 0 * * *"`)
		f.advance(time.Minute)
		wantWarnings(aboveMax)
		f.advance(time.Minute)
		wantWarnings("--enforce-node-group-min-size", aboveMax)
		f.change(func(p *pool.Pool) { p.FailedAt = time.Now() })
		wantWarnings("launches have failed", aboveMax)
		f.join(20)
		f.advance(0)
		wantWarnings(aboveMax)
	})
}

func TestTheReportSaysWhenHeadroomLetsGo(t *testing.T) {
	withPolicy(t, "targetUtilization: 0.5", func(f *fixture) {
		pod := f.run(f.join(1)[0], "cpu", "900m")
		f.advance(time.Minute)
		if r := f.controller.Report(f.pool); r.Minimum.Nodes != 2 || !r.MinimumUntil.IsZero() {
			t.Errorf("under load: %+v", r)
		}
		f.Delete(pod)
		want := time.Now().Add(10 * time.Minute)
		f.advance(time.Minute)
		if got := f.controller.Report(f.pool).MinimumUntil; !got.Equal(want) {
			t.Errorf("the minimum holds until %v, want %v", got, want)
		}
		f.advance(time.Until(want))
		f.wantMinimum(0, "min")
	})
}

func TestTheReportLooksAhead(t *testing.T) {
	const rule = `schedules: [{start: "0 8 * * *", duration: 1h, min: 30}], removals: {windows: [{start: "0 2 * * *", duration: 1h}]}`
	withPolicy(t, rule, func(f *fixture) {
		midnight, r := time.Now(), f.controller.Report(f.pool)
		if !r.NextSchedule.At.Equal(midnight.Add(8*time.Hour)) || !r.RemovalsBlockedUntil.Equal(midnight.Add(2*time.Hour)) ||
			!strings.Contains(r.Warnings.String(), "asks for 30 nodes, but the pool's maximum is 20") {
			t.Errorf("before the schedule opens: %+v", r)
		}
		f.advance(8 * time.Hour)
		if r := f.controller.Report(f.pool); !r.MinimumUntil.Equal(midnight.Add(9*time.Hour)) || !r.NextSchedule.At.Equal(midnight.Add(32*time.Hour)) {
			t.Errorf("while it is open: %+v", r)
		}
	})
}
