package savings_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/app/savings"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// fixture builds an Input. The nodes of pool p are p-0, p-1 and so on.
type fixture struct {
	ct.Cluster
	savings.Input
	// adjustNode changes each node that is added.
	adjustNode func(*corev1.Node)
	pods       int
}

func (f *fixture) pool(name string, cpus, nodes int, hourly float64) *status.Pool {
	node := func(name string) *corev1.Node {
		n := ct.Node(name)
		n.CreationTimestamp = metav1.NewTime(time.Now().Add(-time.Hour))
		n.Status.Capacity = ct.Resources("cpu", fmt.Sprint(cpus), "memory", fmt.Sprint(4*cpus, "Gi"), "pods", "110")
		n.Status.Allocatable = n.Status.Capacity
		if f.adjustNode != nil {
			f.adjustNode(n)
		}
		return n
	}
	p := status.Pool{ID: name, Name: name, Max: 1000, Target: nodes, Template: node("template"), Price: &status.Price{Hourly: hourly}}
	p.Type = p.Template.Labels[corev1.LabelInstanceTypeStable]
	for i := range nodes {
		n := node(fmt.Sprint(name, "-", i))
		f.Put(n)
		p.Instances = append(p.Instances, status.Instance{ID: n.Name})
	}
	f.Pools = append(f.Pools, p)
	return &f.Pools[len(f.Pools)-1]
}

// run puts a replica of an app on each of the nodes.
func (f *fixture) run(app, cpu string, adjust func(*corev1.Pod), nodes ...string) {
	for _, node := range nodes {
		f.pods++
		pod := ct.On(node, ct.Pod(fmt.Sprint(app, "-", f.pods), "cpu", cpu))
		pod.Labels = map[string]string{"app": app}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app, UID: types.UID(app), Controller: new(true)}}
		if adjust != nil {
			adjust(pod)
		}
		f.Put(pod)
	}
}

func (f *fixture) analyze(t *testing.T) savings.Report {
	t.Helper()
	if f.Now.IsZero() {
		f.Objects, f.Now = f.TakeChanges(), time.Now()
	}
	r, err := savings.Analyze(t.Context(), f.Input)
	if err != nil {
		t.Fatal(err)
	}
	for total, causes := range map[*float64][]savings.Cause{r.HourlySaving: r.Causes, &r.FurtherHourlySaving: r.FurtherCauses} {
		sum := 0.0
		for _, c := range causes {
			sum += c.HourlySaving
		}
		if !near(sum, *total) || !slices.IsSortedFunc(causes, func(a, b savings.Cause) int { return cmp.Compare(b.HourlySaving, a.HourlySaving) }) {
			t.Errorf("want causes that add up to %g, the largest first: %+v", *total, causes)
		}
	}
	if after := 0.0; r.SearchedNodes == r.Nodes {
		for _, p := range r.Pools {
			after += p.After.HourlyCost
		}
		if !near(after, r.CostAfter()) {
			t.Errorf("the pools would cost %g, but the saving leaves %g", after, r.CostAfter())
		}
	}
	return r
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-3 }

func textOf(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
}

func onSeparateNodes(pod *corev1.Pod) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector(pod.Labels["app"])}},
	}}
}

func ofType(name string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels[corev1.LabelInstanceTypeStable] = name }
}

func justCreated(n *corev1.Node) { n.CreationTimestamp = metav1.Now() }

type amounts = map[savings.Reason]float64

func TestCauses(t *testing.T) {
	for _, c := range []struct {
		name         string
		build        func(*fixture)
		now, further amounts
		says         string
	}{
		{"full nodes", func(f *fixture) {
			f.pool("p", 2, 2, 0.1)
			f.run("web", "1900m", nil, "p-0", "p-1")
		}, nil, nil, "would save nothing"},
		{"empty and underused nodes", func(f *fixture) {
			f.pool("p", 2, 4, 0.1)
			f.run("web", "500m", nil, "p-0", "p-1")
		}, amounts{savings.EmptyNodes: 0.2, savings.UnderusedNodes: 0.1}, nil, "75% less"},
		{"an oversized node", func(f *fixture) {
			f.pool("big", 16, 1, 0.8)
			f.pool("small", 2, 0, 0.1)
			f.run("web", "500m", nil, "big-0")
		}, amounts{savings.OversizedNodes: 0.7}, nil, "Pool big: $511 from 1 node\n"},
		{"a new node has less room because of a DaemonSet", func(f *fixture) {
			f.pool("big", 16, 1, 0.8)
			f.pool("small", 2, 0, 0.1)
			f.Put(ct.DaemonSet("agent", "cpu", "1"))
			f.run("web", "1500m", nil, "big-0")
		}, nil, nil, "would save nothing"},
		{"an expensive pool", func(f *fixture) {
			f.pool("dear", 2, 1, 0.1)
			f.pool("spot", 2, 0, 0.04)
			f.run("web", "1900m", nil, "dear-0")
		}, amounts{savings.ExpensivePools: 0.06}, nil, "drop a pool"},
		{"the cheaper pool is sold out", func(f *fixture) {
			f.pool("dear", 2, 1, 0.1)
			f.pool("spot", 2, 0, 0.04).FailingSince = time.Now()
			f.run("web", "1900m", nil, "dear-0")
		}, nil, nil, "would save nothing"},
		{"the cheaper pool would pass its targetUtilization", func(f *fixture) {
			f.pool("dear", 2, 1, 0.1)
			f.pool("spot", 2, 0, 0.04).TargetUtilization = 0.8
			f.run("web", "1900m", nil, "dear-0")
		}, nil, nil, "would save nothing"},
		{"a minimum", func(f *fixture) {
			f.pool("p", 2, 4, 0.1).Policy = &status.Policy{Minimum: 3, SetBy: "a schedule"}
			f.run("web", "500m", nil, "p-0")
		}, amounts{savings.EmptyNodes: 0.1}, amounts{savings.Minimums: 0.2}, "it must keep 3 nodes, because of a schedule"},
		{"a maximum", func(f *fixture) {
			f.pool("dear", 2, 2, 0.1)
			f.pool("spot", 2, 0, 0.04).Max = 1
			f.run("web", "1900m", nil, "dear-0", "dear-1")
		}, amounts{savings.ExpensivePools: 0.06}, amounts{savings.Maximums: 0.06}, "Pool spot: it may have at most 1 node"},
		{"a maximum that an order has reached", func(f *fixture) {
			f.pool("dear", 2, 1, 0.1)
			spot := f.pool("spot", 2, 0, 0.04)
			spot.Max, spot.Target = 1, 1
			f.run("web", "1900m", nil, "dear-0")
		}, nil, amounts{savings.Maximums: 0.06}, "Pool spot: it may have at most 1 node"},
		{"a pinned node that a minimum would keep anyway counts once", func(f *fixture) {
			f.pool("p", 2, 3, 0.1).Min = 2
			f.run("web", "100m", nil, "p-0", "p-1", "p-2")
			pinned := []savings.Blocker{{Object: "Deployment default/web"}}
			f.Blockers = map[string][]savings.Blocker{"p-0": pinned, "p-1": pinned, "p-2": pinned}
		}, nil, amounts{savings.PinnedNodes: 0.1, savings.Minimums: 0.1}, "Deployment default/web"},
		{"an HPA", func(f *fixture) {
			f.pool("p", 2, 3, 0.1)
			f.run("web", "1900m", nil, "p-0", "p-1", "p-2")
			f.Excess.HPAs = map[string]doctor.Finding{"ReplicaSet default/web": {Object: "the HPA", ExcessReplicas: &doctor.ExcessReplicas{Replicas: 2}}}
		}, nil, amounts{savings.HPAs: 0.2}, "the HPA: it keeps 2 replicas"},
		{"anti-affinity", func(f *fixture) {
			f.pool("p", 2, 3, 0.1)
			f.run("web", "100m", onSeparateNodes, "p-0", "p-1", "p-2")
		}, nil, amounts{savings.SpreadRules: 0.2}, "ReplicaSet default/web"},
		{"a startup taint", func(f *fixture) {
			f.adjustNode = func(n *corev1.Node) {
				if n.Name == "p-1" {
					n.Spec.Taints = []corev1.Taint{{Key: "agent", Effect: corev1.TaintEffectNoSchedule}}
				}
			}
			f.pool("p", 2, 2, 0.1)
			f.run("web", "1", nil, "p-0")
			f.Excess.IsStartupTaint, f.Excess.IsDeclaredStartupTaint = func(corev1.Taint) bool { return true }, func(corev1.Taint) bool { return false }
		}, nil, amounts{savings.StartupTaints: 0.1}, "--startup-taint=agent"},
		{"a node that a pending pod needs", func(f *fixture) {
			f.pool("p", 2, 1, 0.1)
			f.Put(ct.Pod("waiting", "cpu", "1"))
		}, nil, nil, "would save nothing"},
		{"a pending pod keeps no new node that it could not use", func(f *fixture) {
			f.adjustNode = justCreated
			f.pool("p", 2, 3, 0.1)
			f.Put(ct.Pod("huge", "cpu", "40"), ct.Pod("training", "nvidia.com/gpu", "1"))
		}, amounts{savings.EmptyNodes: 0.3}, nil, "Pool p: $219 from 3 nodes\n"},
		{"a pending pod keeps only one of the new nodes that it fits", func(f *fixture) {
			f.adjustNode = justCreated
			f.pool("p", 2, 3, 0.1)
			f.Put(ct.Pod("waiting", "cpu", "1"))
		}, amounts{savings.EmptyNodes: 0.2}, nil, "67% less"},
		{"a new node has yet to get the device that a pod waits for", func(f *fixture) {
			f.adjustNode = justCreated
			maps.Copy(f.pool("gpu", 2, 1, 0.5).Template.Status.Allocatable, ct.Resources("nvidia.com/gpu", "1"))
			f.pool("p", 2, 1, 0.1)
			f.Put(ct.Pod("training", "nvidia.com/gpu", "1"))
		}, amounts{savings.EmptyNodes: 0.1}, nil, "Pool p: "},
		{"a bare pod is named once", func(f *fixture) {
			f.pool("p", 2, 1, 0.1)
			f.Blockers = map[string][]savings.Blocker{"p-0": {{Object: "Pod shop/debug", Blocker: disruption.Blocker{Problem: "pod shop/debug has no controller"}}}}
		}, nil, amounts{savings.PinnedNodes: 0.1}, "- Pod shop/debug: it has no controller\n"},
		{"a node outside the pools", func(f *fixture) {
			f.pool("p", 2, 0, 0.1)
			f.Put(ct.Node("other"))
		}, nil, nil, "(not managed)"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var f fixture
			c.build(&f)
			r := f.analyze(t)
			text := textOf(t, r.WriteText)
			for want, causes := range map[*amounts][]savings.Cause{&c.now: r.Causes, &c.further: r.FurtherCauses} {
				got := amounts{}
				for _, cause := range causes {
					got[cause.Reason] = cause.HourlySaving
				}
				if !maps.EqualFunc(got, *want, near) {
					t.Errorf("got %v, want %v", got, *want)
				}
			}
			if !strings.Contains(text, c.says) {
				t.Errorf("the text does not say %q:\n%s", c.says, text)
			}
		})
	}
}

func TestInferredPoolsHaveEstimatedPricesAndGetASuggestedType(t *testing.T) {
	f := fixture{adjustNode: ofType("m5.4xlarge")}
	f.pool("p", 16, 2, 0)
	f.Pools = nil
	f.run("web", "1500m", nil, "p-0")
	r := f.analyze(t)
	// These are the list prices of an m5.4xlarge and a c5.large.
	if !r.Estimated || !r.Inferred || math.Abs(r.Saving()-0.768) > 0.02 || math.Abs(r.FurtherHourlySaving-(0.768-0.085)) > 0.02 {
		t.Errorf("want one node saved and the other made small: %+v", r)
	}
	for _, want := range []string{"~$", "are estimates", "inferred from the nodes' labels", "c5.large: add a pool like m5.4xlarge"} {
		if text := textOf(t, r.WriteText); !strings.Contains(text, want) {
			t.Errorf("the text does not say %q:\n%s", want, text)
		}
	}
}

func TestOnlyARequiredSpreadOverBothZonesAndNodesIsARisk(t *testing.T) {
	var f fixture
	f.pool("p", 2, 1, 0.1)
	spread := func(app string, rules map[string]corev1.UnsatisfiableConstraintAction) {
		f.run(app, "100m", func(pod *corev1.Pod) {
			for key, action := range rules {
				pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints,
					corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: action, LabelSelector: selector(app)})
			}
		}, "p-0")
	}
	type rules = map[string]corev1.UnsatisfiableConstraintAction
	spread("both", rules{corev1.LabelTopologyZone: corev1.DoNotSchedule, corev1.LabelHostname: corev1.DoNotSchedule})
	spread("soft", rules{corev1.LabelTopologyZone: corev1.DoNotSchedule, corev1.LabelHostname: corev1.ScheduleAnyway})
	spread("nodes", rules{corev1.LabelHostname: corev1.DoNotSchedule})
	r := f.analyze(t)
	if len(r.Risks) != 1 || r.Risks[0].Reason != savings.SpreadRules || !strings.HasSuffix(r.Risks[0].Problem, ": ReplicaSet default/both") {
		t.Fatalf("got %+v", r.Risks)
	}
	if text := textOf(t, r.WriteText); !strings.Contains(text, r.Risks[0].Problem) {
		t.Errorf("the text lacks the risk:\n%s", text)
	}
}

// The replacement is a third cheaper, and is paid for while it boots.
func TestAMoveMustPayWithThePoolsOwnTimes(t *testing.T) {
	for name, c := range map[string]struct {
		assumed, set, boot time.Duration
		want               float64
	}{
		"the defaults":                {want: 0.1},
		"a short assumed wait":        {assumed: 10 * time.Second},
		"a short wait that is set":    {assumed: time.Hour, set: 10 * time.Second},
		"a short wait and quick boot": {set: 10 * time.Second, boot: 5 * time.Second, want: 0.1},
	} {
		var f fixture
		f.pool("dear", 2, 1, 0.3)
		f.pool("cheap", 2, 0, 0.2)
		f.run("web", "500m", nil, "dear-0")
		f.ConsolidateAfter = c.assumed
		for i := range f.Pools {
			f.Pools[i].ConsolidateAfter.Duration, f.Pools[i].BootTime.Duration = c.set, c.boot
		}
		if got := f.analyze(t).Saving(); !near(got, c.want) {
			t.Errorf("%s: the saving is %g, want %g", name, got, c.want)
		}
	}
}

func TestTheReportSuggestsTheSettingThatItAssumed(t *testing.T) {
	var f fixture
	f.pool("p", 2, 1, 0.1)
	for assumed, want := range map[time.Duration]string{0: "10m}", 30 * time.Second: "30s}", 20 * time.Minute: "20m}"} {
		if f.ConsolidateAfter = assumed; !strings.Contains(f.analyze(t).Setup(), "consolidateAfter: "+want) {
			t.Errorf("got %q, want %s", f.analyze(t).Setup(), want)
		}
	}
}

func TestTheReportSaysHowToTurnConsolidationOn(t *testing.T) {
	var f fixture
	f.pool("p", 2, 1, 0.1)
	for _, f.IsProvider = range []bool{false, true} {
		r := f.analyze(t)
		for _, text := range []string{textOf(t, r.WriteText), textOf(t, r.WriteHTML)} {
			if !strings.Contains(text, "Helm values: config: {pools: [{match: ") || strings.Contains(text, "first install") == f.IsProvider {
				t.Errorf("as the provider: %t:\n%s", f.IsProvider, text)
			}
		}
	}
}

func TestAnUnreachableCloudIsAWarningUnderTheHeadline(t *testing.T) {
	var f fixture
	f.pool("p", 2, 1, 0.1)
	f.Pools, f.PoolFlags = nil, true
	f.SetPools(status.Status{}, errors.New("connection refused"))
	r := f.analyze(t)
	for _, text := range []string{textOf(t, r.WriteText), textOf(t, r.WriteHTML)} {
		if top, _, _ := strings.Cut(text, "Consolidation would"); !strings.Contains(top, "Warning: could not read the pools: connection refused") || strings.Contains(text, "--config") {
			t.Errorf("want the error at the top, and no advice to give --config:\n%s", text)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "<script>alert(1)</script>\x1b[2J\"><img src=x>"
	var f fixture
	f.Input.Cluster, f.Unread = name, []string{name}
	f.pool(name, 2, 2, 0.1)
	r := f.analyze(t)
	if page := textOf(t, r.WriteHTML); strings.Contains(page, "<script") || strings.Contains(page, "<img") || !strings.Contains(page, "&lt;script&gt;alert(1)") {
		t.Errorf("the name is not text:\n%s", page)
	}
	if text := textOf(t, r.WriteText); strings.Contains(text, "\x1b") {
		t.Errorf("the name is not escaped: %q", text)
	}
}

func TestASampleIsCloseToTheWhole(t *testing.T) {
	var f fixture
	r := rand.New(rand.NewPCG(1, 1))
	for _, cpus := range []int{2, 4, 8} {
		p := f.pool(fmt.Sprint("cpus", cpus), cpus, 160, 0.05*float64(cpus))
		p.Min = 40
		for _, instance := range p.Instances {
			for range r.IntN(cpus + 1) {
				f.run(fmt.Sprint("app", r.IntN(20)), "900m", nil, instance.ID)
			}
		}
	}
	whole := f.analyze(t)
	f.SearchTime = time.Nanosecond
	sample := f.analyze(t)
	t.Logf("%g from %d nodes, and %g from %d", sample.Saving(), sample.SearchedNodes, whole.Saving(), whole.SearchedNodes)
	if whole.SearchedNodes != whole.Nodes || sample.SearchedNodes > whole.Nodes/3 || math.Abs(sample.Saving()/whole.Saving()-1) > 0.1 {
		t.Error("want a small sample, and a saving within 10%")
	}
	if text := textOf(t, sample.WriteText); !strings.Contains(text, "scaled up from a sample") {
		t.Errorf("the text does not mention the sample:\n%s", text)
	}
}

// Each shard has about two replicas of a workload, and most moves would put those in one zone.
func TestShardsDoNotKeepApartWhatOtherShardsSpreadOverZones(t *testing.T) {
	var f fixture
	r := rand.New(rand.NewPCG(1, 1))
	for _, zone := range []string{"a", "b", "c"} {
		f.adjustNode = func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = zone }
		for _, instance := range f.pool(zone, 4, 400, 0.2).Instances {
			for range 16 {
				f.run(fmt.Sprint("app", r.IntN(1000)), "100m", nil, instance.ID)
			}
		}
	}
	f.SearchTime = time.Nanosecond
	// The pods request 40% of the CPUs.
	if report := f.analyze(t); report.Saving() < 0.5*report.HourlyCost || report.Saving() > 0.6*report.HourlyCost {
		t.Errorf("a saving of %g in %g, want nearly 60%%", report.Saving(), report.HourlyCost)
	}
}

// Each workload has a replica in each zone. Most shards have only one of the three.
func TestShardsKeepEveryZoneOfAWorkload(t *testing.T) {
	var f fixture
	for zone, hourly := range map[string]float64{"a": 0.1, "b": 0.1, "c": 0.3} {
		f.adjustNode = func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = zone }
		for i, instance := range f.pool(zone, 2, 130, hourly).Instances {
			f.run(fmt.Sprint("app", i), "1900m", nil, instance.ID)
		}
	}
	if saving := f.analyze(t).Saving(); saving != 0 {
		t.Errorf("a saving of %g, want none, since no workload may leave the dear zone", saving)
	}
}
