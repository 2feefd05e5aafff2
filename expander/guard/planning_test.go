package guard_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/pool"
)

type sizes = map[string]int

func (f *fixture) prefer(preference config.Preference) {
	f.guard.Reconfigure(config.Guard{Mode: config.Enforce, Prefer: preference, MaxHold: maxHold})
}

// addPool adds a pool of nodes with the CPUs, or replaces one.
func (f *fixture) addPool(id, zone string, cpus int, hourlyPrice float64) {
	spec := machine()
	spec.Zones, spec.MinAllocatable = []string{zone}, nil
	spec.Allocatable = ct.Resources("cpu", fmt.Sprint(cpus), "memory", fmt.Sprint(4*cpus, "Gi"), "pods", "110")
	spec.Capacity = spec.Allocatable
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pools[id] = &pool.Pool{ID: id, Name: id, Max: 100, MachineSpec: spec, Settings: config.Pool{HourlyPrice: &hourlyPrice}}
}

// autoscale runs loops of an autoscaler that asks each pool for far too many nodes, until
// the guard vetoes. It picks the first option that is left, and if it balances, it splits
// the increase among all the pools that are not shown as full.
func (f *fixture) autoscale(pods []*corev1.Pod, balance bool, pools ...string) sizes {
	f.t.Helper()
	const asked = 60
	added := sizes{}
	for range 20 {
		f.guard.StartLoop()
		open := slices.DeleteFunc(slices.Clone(pools), f.guard.ReportAsFull)
		if len(open) == 0 {
			continue
		}
		allowed := f.guard.Review(f.t.Context(), f.request(asked, pods, open...))
		if len(allowed) == 0 && len(open) == len(pools) {
			return added
		}
		if !balance || len(allowed) == 0 {
			open = allowed[:min(1, len(allowed))]
		}
		for _, id := range open {
			if granted := f.guard.Trim(f.pool(id), asked/len(open)); granted > 0 {
				f.order(id, granted)
				f.change(id, func(p *pool.Pool) {
					for i := range p.Instances {
						p.Instances[i].Zone = p.MachineSpec.Zones[0]
					}
				})
				added[id] += granted
			}
		}
	}
	f.t.Fatalf("the guard never vetoed, and %v were added", added)
	return nil
}

// preview plans as explain does, from what the status says of the pools.
func (f *fixture) preview(pod *corev1.Pod, ids ...string) (preview guard.Preview) {
	f.t.Helper()
	var pools []guard.PreviewPool
	for _, option := range f.request(1, nil, ids...).Options {
		p := f.pool(option.PoolID)
		described := status.Pool{ID: p.ID, Name: p.Name, Target: p.Target, Max: p.Max, Template: option.AutoscalerTemplate, Price: &status.Price{Hourly: *p.Settings.HourlyPrice}}
		pools = append(pools, guard.PreviewPool{Pool: described, CanGrow: true, Gained: f.guard.Report().Gained[p.ID]})
	}
	err := f.scheduler.WithSnapshot(f.t.Context(), func(snapshot *scheduling.Snapshot) error {
		preview, _ = guard.PreviewPlan(snapshot, scheduling.NewPod(pod), pools, time.Now())
		return nil
	})
	if err != nil {
		f.t.Fatal(err)
	}
	return preview
}

func (f *fixture) expectAdded(got, want sizes) {
	f.t.Helper()
	if !maps.Equal(got, want) {
		f.t.Errorf("added %v, want %v", got, want)
	}
}

func spreadOver(f *fixture, pods []*corev1.Pod, keys ...string) []*corev1.Pod {
	for _, pod := range pods {
		pod.Labels = map[string]string{"app": "web"}
		for _, key := range keys {
			pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
				MaxSkew: 1, TopologyKey: key, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			})
		}
		f.Put(pod)
	}
	return pods
}

// spreadPods has a full node in each of three zones, and needs two more in each.
func spreadPods(f *fixture) []*corev1.Pod {
	pods := spreadOver(f, f.pending(72, "cpu", "1"), corev1.LabelTopologyZone, corev1.LabelHostname)
	for i, zone := range []string{"a", "b", "c"} {
		f.addPool(zone, zone, 8, 1)
		node := ct.Node("ready-" + zone)
		node.Labels[corev1.LabelTopologyZone], node.Status.Allocatable = zone, f.pool(zone).MachineSpec.Allocatable
		f.Put(node)
		for _, pod := range pods[8*i:][:8] {
			f.Put(ct.On(node.Name, pod))
		}
	}
	return pods[24:]
}

func TestSpreadIsTrimmedToThePlan(t *testing.T) {
	for _, preference := range []config.Preference{config.PreferNone, config.PreferCheapest} {
		for _, balance := range []bool{false, true} {
			scenario(t, fmt.Sprint("prefer ", preference, ", balancing ", balance), func(f *fixture) {
				f.prefer(preference)
				f.expectAdded(f.autoscale(spreadPods(f), balance, "a", "b", "c"), sizes{"a": 2, "b": 2, "c": 2})
			})
		}
	}
	scenario(t, "not with the guard off", func(f *fixture) {
		f.guard.Reconfigure(config.Guard{Mode: config.Disabled})
		f.expect("disabled", 60, "a", 60, spreadPods(f)...)
	})
	scenario(t, "when only one zone is on offer", func(f *fixture) {
		f.prefer(config.PreferCheapest)
		f.expect("its share", 2, "b", 60, spreadPods(f)...)
	})
	for _, preference := range []config.Preference{config.PreferNone, config.PreferCheapest} {
		scenario(t, fmt.Sprint("balancing may open the zones that have no node yet, with prefer ", preference), func(f *fixture) {
			f.prefer(preference)
			pods := spreadOver(f, f.pending(24, "cpu", "1"), corev1.LabelTopologyZone)
			for _, zone := range []string{"a", "b", "c"} {
				f.addPool(zone, zone, 8, 1)
			}
			f.guard.Review(f.t.Context(), f.request(3, pods, "a", "b", "c"))
			for _, zone := range []string{"a", "b", "c"} {
				if got := f.guard.Trim(f.pool(zone), 1); got != 1 {
					f.t.Errorf("zone %s got %d of its 1 node", zone, got)
				}
			}
		})
	}
	scenario(t, "when one zone's node is ready and another's is still coming", func(f *fixture) {
		f.prefer(config.PreferCheapest)
		pods := spreadPods(f)
		first := f.order("a", 1)[0]
		first.Labels[corev1.LabelTopologyZone], first.Status.Allocatable = "a", f.pool("a").MachineSpec.Allocatable
		f.Put(first)
		f.Put(ct.On(first.Name, pods[0]))
		f.advance(2 * time.Second)
		f.order("b", 1)
		f.expect("the third zone's share", 2, "c", 60, pods[1:]...)
	})
	scenario(t, "orders in a multi-zone pool are not repeated in another", func(f *fixture) {
		f.prefer(config.PreferCheapest)
		pods := spreadPods(f)
		for _, id := range []string{"a", "b", "c"} {
			f.change(id, func(p *pool.Pool) { p.MachineSpec.Zones = []string{"a", "b", "c"} })
		}
		f.order("a", 6)
		f.change("a", func(p *pool.Pool) {
			for i := range p.Instances {
				p.Instances[i].Zone = ""
			}
		})
		f.expect("the same six again", 0, "b", 60, pods...)
	})
	scenario(t, "a pool in several zones gets the share of each", func(f *fixture) {
		pods := spreadPods(f)
		f.fill("b")
		f.fill("c")
		f.change("a", func(p *pool.Pool) { p.MachineSpec.Zones = []string{"a", "b", "c"} })
		f.expect("all three", 6, "a", 60, pods...)
	})
}

func TestCheapest(t *testing.T) {
	setUp := func(f *fixture) {
		f.prefer(config.PreferCheapest)
		f.addPool("small", "a", 2, 0.2)
		f.addPool("large", "a", 8, 0.4)
	}
	scenario(t, "a mixed plan, step by step", func(f *fixture) {
		setUp(f)
		f.expectAdded(f.autoscale(f.pending(17, "cpu", "1"), false, "small", "large"), sizes{"large": 2, "small": 1})
		f.expectEvents(16, "NodePlanned", "Pool large is chosen for Pod default/pod-1", "1 node of small and 2 nodes of large, at $1.000 an hour")
	})
	scenario(t, "without the preference the next expander picks, and its pick is trimmed", func(f *fixture) {
		setUp(f)
		f.prefer(config.PreferNone)
		pods := f.pending(17, "cpu", "1")
		if got := f.guard.Review(f.t.Context(), f.request(60, pods, "small", "large")); len(got) != 2 {
			f.t.Errorf("allowed %q", got)
		}
		f.expectAdded(f.autoscale(pods, false, "small", "large"), sizes{"small": 9})
	})
	scenario(t, "a guard that cannot trim does not pick", func(f *fixture) {
		f.restartWith(func(c *guard.Config) { c.ExpanderOnly = true })
		setUp(f)
		if got := f.guard.Review(f.t.Context(), f.request(60, f.pending(17, "cpu", "1"), "small", "large")); len(got) != 2 {
			f.t.Errorf("allowed %q", got)
		}
	})
	scenario(t, "a failing pool is a last resort", func(f *fixture) {
		setUp(f)
		f.change("large", func(p *pool.Pool) { p.FailedAt = time.Now() })
		f.expectAdded(f.autoscale(f.pending(8, "cpu", "1"), false, "small", "large"), sizes{"small": 4})
		f.expectEvents(8, "NodePlanned", "avoids failing pool large")
		f.expect("for a pod that fits no other", 1, "large", 1, f.pending(1, "cpu", "6")...)
	})
	scenario(t, "a pool whose nodes never started stays a last resort once they are deleted", func(f *fixture) {
		setUp(f)
		f.order("large", 1)
		f.advance(20 * time.Minute)
		f.change("large", func(p *pool.Pool) { p.Target, p.Instances = 0, nil })
		f.advance(10 * time.Minute)
		f.expectAdded(f.autoscale(f.pending(8, "cpu", "1"), false, "small", "large"), sizes{"small": 4})
	})
	scenario(t, "a pod that the autoscaler ignores does not decide", func(f *fixture) {
		setUp(f)
		f.pending(1, "cpu", "6")
		f.advance(time.Minute)
		f.expectAdded(f.autoscale(f.pending(1, "cpu", "1"), false, "small", "large"), sizes{"small": 1})
	})
	scenario(t, "a pod that has since preempted others needs no node", func(f *fixture) {
		setUp(f)
		pod := f.pending(1, "cpu", "6")[0]
		f.Put(ct.Node("nominee"))
		pod.Status.NominatedNodeName = "nominee"
		f.Put(pod)
		f.expectAdded(f.autoscale([]*corev1.Pod{pod}, false, "small", "large"), sizes{})
	})
	scenario(t, "a pool that is not on offer is not waited for", func(f *fixture) {
		setUp(f)
		f.expectAdded(f.autoscale(f.pending(8, "cpu", "1"), false, "small"), sizes{"small": 4})
	})
	scenario(t, "balancing shares out the chosen pool's nodes", func(f *fixture) {
		setUp(f)
		f.addPool("twin", "b", 8, 0.4)
		f.expectAdded(f.autoscale(f.pending(32, "cpu", "1"), true, "large", "twin"), sizes{"large": 2, "twin": 2})
	})
	scenario(t, "at the same price for a CPU, a node that would be most of the cluster loses", func(f *fixture) {
		setUp(f)
		f.addPool("large", "a", 8, 0.78)
		f.expectAdded(f.autoscale(f.pending(8, "cpu", "1"), false, "large", "small"), sizes{"small": 4})
	})
	for wanted, want := range map[int]sizes{1: {"small": 1}, 16: {"large": 1}} {
		scenario(t, fmt.Sprint("the first pod of ", wanted), func(f *fixture) {
			setUp(f)
			f.wanted = wanted
			pod := ct.Pod("first", "cpu", "1")
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
			f.Put(pod)
			f.expectAdded(f.autoscale([]*corev1.Pod{pod}, false, "small", "large"), want)
		})
	}
	scenario(t, "a zero-or-max pool leaves the choice to the next expander", func(f *fixture) {
		setUp(f)
		f.change("large", func(p *pool.Pool) { p.MachineSpec.Options = config.AutoscalingOptions{ZeroOrMaxNodeScaling: new(true)} })
		if got := f.guard.Review(f.t.Context(), f.request(60, f.pending(8, "cpu", "1"), "small", "large")); len(got) != 2 {
			f.t.Errorf("allowed %q", got)
		}
	})
}

func TestGrowingPoolsGetLargerNodes(t *testing.T) {
	// grow adds nodes that other pods fill.
	grow := func(f *fixture, id string, count int) {
		for _, node := range f.order(id, count) {
			f.Put(node, ct.On(node.Name, ct.Pod("on-"+node.Name, "cpu", "1900m")))
		}
	}
	by := func(count int) func(*fixture) { return func(f *fixture) { grow(f, "small", count) } }
	for name, c := range map[string]struct {
		old    int
		change func(*fixture)
		since  time.Duration
		want   string
	}{
		"a quiet cluster":              {40, by(0), time.Minute, "small"},
		"after a little growth":        {40, by(2), time.Minute, "medium"},
		"after more":                   {40, by(8), time.Minute, "large"},
		"a tenth of a small cluster":   {7, by(8), time.Minute, "medium"},
		"growth that has stopped":      {40, by(8), 6 * time.Minute, "small"},
		"the first nodes of its burst": {40, by(8), 2 * time.Second, "small"},
		"replacements": {40, func(f *fixture) {
			grow(f, "small", 8)
			f.advance(time.Minute)
			f.change("small", func(p *pool.Pool) { p.Instances = p.Instances[8:] })
		}, time.Minute, "small"},
		"growth of a pool that the pod cannot use": {40, func(f *fixture) { grow(f, "tiny", 8) }, time.Minute, "small"},
	} {
		scenario(t, name, func(f *fixture) {
			f.prefer(config.PreferCheapest)
			f.addPool("tiny", "a", 1, 0.1)
			f.change("tiny", func(p *pool.Pool) {
				p.MachineSpec.Allocatable = ct.Resources("cpu", "900m", "memory", "4Gi", "pods", "110")
			})
			f.addPool("small", "a", 2, 0.1)
			f.addPool("medium", "a", 4, 0.18)
			f.addPool("large", "a", 8, 0.34)
			grow(f, "small", c.old)
			f.advance(10 * time.Minute)
			c.change(f)
			f.advance(c.since)
			pods := f.pending(1, "cpu", "1")
			if preview := f.preview(pods[0], "tiny", "small", "medium", "large"); len(preview.Increases) != 1 || preview.Increases[0].Pool != c.want {
				f.t.Errorf("the preview orders %+v", preview.Increases)
			}
			f.expectAdded(f.autoscale(pods, false, "small", "medium", "large"), sizes{c.want: 1})
			if c.want == "small" {
				f.expectEvents(0, "have been growing")
			} else {
				f.expectEvents(1, "NodePlanned", "have been growing")
			}
		})
	}
}

func TestVetoedPoolsStayOutUntilOneGrows(t *testing.T) {
	scenario(t, "two vetoed pools that balancing tries in turn", func(f *fixture) {
		f.addPool("c", "a", 8, 1)
		pods := f.pending(1, "cpu", "6")
		for _, id := range []string{"a", "b"} {
			request := f.request(1, pods, id, "c")
			request.Options[0].Pods = nil
			f.guard.Review(f.t.Context(), request)
			f.guard.Trim(f.pool(id), 1)
			f.guard.StartLoop()
		}
		if !f.guard.ReportAsFull("a") || !f.guard.ReportAsFull("b") {
			f.t.Error("balancing can go back to a vetoed pool")
		}
		if f.guard.StartLoop(); f.guard.ReportAsFull("a") {
			f.t.Error("a pool stays out after a loop that vetoed none")
		}
	})
}
