package disruption_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/app/savings"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

var forecastSeeds = flag.Uint64("forecast-seeds", 4, "how many clusters TestSavingsPredictsWhatConsolidationAchieves tries")

func (f *fixture) predictSavings() savings.Report {
	f.t.Helper()
	described := report.DescribePools(f.main.pools.Snapshot(), f.main.templates)
	in := savings.Input{Now: time.Now(), Pools: described.Pools, Blockers: map[string][]savings.Blocker{}}
	in.Objects = cluster.Objects{Nodes: map[cache.ObjectName]*corev1.Node{}, Pods: map[cache.ObjectName]*corev1.Pod{}}
	drain, err := disruption.NewDrainCheck(nil, in.Now)
	if err != nil {
		f.t.Fatal(err)
	}
	f.locked(func() {
		for _, node := range f.nodes {
			in.Objects.Nodes[cache.MetaObjectToName(node)] = node
		}
		for _, pod := range f.pods {
			in.Objects.Pods[cache.MetaObjectToName(pod)] = pod
			if blocker, blocks := drain.Pod(f.t.Context(), pod); blocks {
				in.Blockers[pod.Spec.NodeName] = append(in.Blockers[pod.Spec.NodeName], savings.Blocker{Object: pod.Name, Blocker: blocker})
			}
		}
	})
	predicted, err := savings.Analyze(f.t.Context(), in)
	if err != nil {
		f.t.Fatal(err)
	}
	return predicted
}

// Each cluster has pools of several sizes and prices, a minimum, zonal pods and pods that must not be evicted.
func TestSavingsPredictsWhatConsolidationAchieves(t *testing.T) {
	for seed := range *forecastSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			groups := []group{
				{"small", "a", 2, nodes(2 + r.IntN(6))}, {"medium", "b", 4, nodes(1 + r.IntN(5))},
				{"large", "a", 8, nodes(1 + r.IntN(3))}, {"huge", "b", 16, nodes(1 + r.IntN(3))},
			}
			rules, cpus := []string{fmt.Sprintf("{match: medium, min: %d}", r.IntN(2))}, 0
			for _, g := range groups {
				rules = append(rules, fmt.Sprintf("{match: %s, max: 30, hourlyPrice: %.3f}", g.id, (0.04+0.02*r.Float64())*float64(g.cpus)))
				cpus += g.cpus * len(g.ages)
			}
			priced(t, groups, rules...)(func(f *fixture) {
				for i, left := 0, cpus*(250+r.IntN(300)); left > 0; i++ {
					size, a := 100*(2+r.IntN(16)), app{replicas: 1 + r.IntN(6)}
					switch a.cpu = fmt.Sprint(size, "m"); {
					case i == 1:
						a.replicas, a.adjust = 1, func(pod *corev1.Pod) {
							pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
						}
					case i%4 == 0:
						zone := []string{"a", "b"}[r.IntN(2)]
						a.adjust = func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone} }
					}
					f.deploy(fmt.Sprint("app", i), a)
					left -= size * a.replicas
				}
				f.locked(func() { f.byScore = true })
				f.advance(time.Minute)
				before := f.predictSavings()
				// The least worthwhile moves wait for six times consolidateAfter, and may then allow others.
				for seen := -1; seen < len(f.api.events); f.advance(75 * time.Minute) {
					seen = len(f.api.events)
				}

				predicted, achieved := before.Saving(), before.HourlyCost-f.predictSavings().HourlyCost
				t.Logf("cost %.3f, predicted %.3f, achieved %.3f, off by %+.1f%%", before.HourlyCost, predicted, achieved, 100*(predicted/achieved-1))
				if achieved <= 0 || math.Abs(predicted-achieved) > 0.1*achieved {
					t.Errorf("want a saving that is within 10%% of the prediction; events: %q", f.api.events)
				}
			})
		})
	}
}
