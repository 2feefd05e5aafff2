package provider_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

var startupTaint = corev1.Taint{Key: "example.com/starting", Effect: corev1.TaintEffectNoSchedule}

// startingNode starts a pool "a" whose one node has a startup taint.
func (f *fixture) startingNode(settings config.Pool) *corev1.Node {
	f.Helper()
	f.add("a", 0, settings)
	f.startWithCluster()
	n := f.launch()
	n.Name, n.Spec.Taints = "node", []corev1.Taint{startupTaint}
	f.cluster.Put(n)
	return n
}

func (f *fixture) expectUpcoming(when string, n *corev1.Node, want bool) {
	f.Helper()
	if hidden := f.groupFor(node(n.Spec.ProviderID)) == nil; hidden != want {
		f.Errorf("%s: shown as of no pool: %t", when, hidden)
	}
}

func TestTheReplacementOfALostNodeIsKnownInTheNextLoop(t *testing.T) {
	for name, replacedAfter := range map[string]time.Duration{"replaced at once": 0, "replaced a little later": 10 * time.Second} {
		run(t, name, func(f *fixture) {
			f.add("a", 1, config.Pool{})
			f.startWithCluster()
			lost := ct.Node("a/1")
			f.cluster.Put(lost)
			f.refresh()

			if f.cluster.Delete(lost); replacedAfter > 0 {
				f.refresh()
				time.Sleep(replacedAfter)
			}
			f.cloud.Edit("a", func(g *cloudtest.Group) { g.Lose("a/1"); g.Launch(1) })
			time.Sleep(replacedAfter / 2)
			f.refresh()
			if listed := f.instances("a"); !slices.ContainsFunc(listed, func(i *externalgrpc.Instance) bool { return i.GetId() == "a/2" }) {
				f.Errorf("the pool has %v, want the replacement a/2", listed)
			}
		})
	}
}

func TestAStartingNodeIsUpcoming(t *testing.T) {
	run(t, "until the loop after it has started", func(f *fixture) {
		n := f.startingNode(config.Pool{})
		f.refresh()
		f.expectUpcoming("tainted", n, true)
		listed := f.instances("a")[0].GetId()
		if !strings.HasPrefix(listed, "nodeweir://") || f.groupFor(&externalgrpc.ExternalGrpcNode{Name: listed, ProviderID: listed}).GetId() != "a" {
			f.Errorf("it is listed as %q, so the autoscaler counts no instance of the pool and finds it unhealthy", listed)
		}
		f.must(f.server.NodeGroupDeleteNodes(f.Context(), &externalgrpc.NodeGroupDeleteNodesRequest{Id: "a", Nodes: []*externalgrpc.ExternalGrpcNode{node(listed)}}))
		if got := f.target("a"); got != 1 {
			f.Errorf("deleting its placeholder left a target of %d", got)
		}

		n.Spec.Taints = nil
		f.cluster.Put(n)
		f.expectUpcoming("in the same loop", n, true)
		f.refresh()
		f.expectUpcoming("in a loop that may have begun with the taint", n, true)
		time.Sleep(10 * time.Second)
		f.refresh()
		f.expectUpcoming("started", n, false)
		if listed := f.instances("a")[0].GetId(); listed != n.Spec.ProviderID {
			f.Errorf("it is still listed as %q", listed)
		}

		n.Spec.Taints = []corev1.Taint{startupTaint}
		f.cluster.Put(n)
		f.refresh()
		f.expectUpcoming("tainted again", n, false)
	})
	run(t, "even if the autoscaler sees it first", func(f *fixture) {
		f.add("a", 0, config.Pool{})
		f.startWithCluster()
		n := f.launch()
		f.refresh()
		f.expectUpcoming("joined", n, true)
		if f.groupFor(&externalgrpc.ExternalGrpcNode{Name: n.Spec.ProviderID, ProviderID: n.Spec.ProviderID}) == nil {
			f.Error("an instance that has not joined is of no pool")
		}
	})
	run(t, "once, if it joins before its pool is read", func(f *fixture) {
		f.add("a", 0, config.Pool{})
		f.startWithCluster()
		f.refresh() // The first loop reads the cloud.
		f.increase("a", 1)
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Launch(1) })
		n := ct.Node("a/1")
		n.Spec.Taints = []corev1.Taint{startupTaint}
		f.cluster.Put(n)
		expect := func(when string) {
			f.Helper()
			f.expectUpcoming(when, n, true)
			if target, listed := f.target("a"), f.instances("a"); target != 1 || len(listed) != 1 {
				f.Errorf("%s: a target of %d, and the instances %v", when, target, listed)
			}
		}
		f.refresh()
		expect("before the read")
		time.Sleep(5 * time.Second)
		expect("after a read in the same loop")
		f.refresh()
		expect("in the next loop")
	})
	for name, c := range map[string]struct {
		settings config.Pool
		end      func(*fixture, *corev1.Node)
	}{
		"past warmUp":                     {end: func(*fixture, *corev1.Node) { time.Sleep(5 * time.Minute) }},
		"near the autoscaler's own limit": {config.Pool{WarmUp: time.Hour}, func(*fixture, *corev1.Node) { time.Sleep(10 * time.Minute) }},
		"near a limit that its flag has lowered": {end: func(f *fixture, _ *corev1.Node) {
			sent := defaults(true, false)
			sent.MaxNodeProvisionTime = meta(3 * time.Minute)
			f.options("a", sent)
			time.Sleep(2 * time.Minute)
		}},
		"once it runs workload": {end: func(f *fixture, n *corev1.Node) { f.cluster.Put(ct.On(n.Name, ct.Pod("tolerant"))) }},
		"while paused":          {end: func(f *fixture, _ *corev1.Node) { f.config.Guard.(*guard).off = true }},
		"after a minute with no watch": {end: func(f *fixture, n *corev1.Node) {
			f.cluster.Break(errors.New("forbidden"))
			f.refresh()
			f.expectUpcoming("just after the watch broke", n, true)
			time.Sleep(time.Minute)
		}},
	} {
		run(t, "but not "+name, func(f *fixture) {
			f.config.Guard = &guard{}
			n := f.startingNode(c.settings)
			f.refresh()
			f.expectUpcoming("before", n, true)
			c.end(f, n)
			f.refresh()
			f.expectUpcoming("after", n, false)
		})
	}
}

func TestADrainingOrBrokenNodeIsNotUpcoming(t *testing.T) {
	for _, key := range []string{cluster.DeletionTaint, corev1.TaintNodeDiskPressure} {
		run(t, key, func(f *fixture) {
			f.add("a", 0, config.Pool{Max: new(5)})
			f.startWithCluster()
			lost, kept := f.launch(), f.launch()
			f.cluster.Put(lost, kept)
			expect := func(when string, target, least, most int32) {
				f.Helper()
				group := f.groupFor(&externalgrpc.ExternalGrpcNode{Name: kept.Name, ProviderID: kept.Spec.ProviderID})
				if got := f.target("a"); got != target || group.GetMinSize() != least || group.GetMaxSize() != most {
					f.Errorf("%s: target %d in %d..%d, want %d in %d..%d", when, got, group.GetMinSize(), group.GetMaxSize(), target, least, most)
				}
			}
			f.refresh()
			time.Sleep(10 * time.Second)
			f.refresh()
			expect("healthy", 2, 0, 5)
			lost.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
			f.cluster.Put(lost)
			f.refresh()
			expect("lost", 1, -1, 4)
			f.must(nil, f.config.Pools.Delete(f.Context(), "a", []string{lost.Spec.ProviderID}))
			expect("deleted in the same loop", 1, 0, 5)
		})
	}
}

func TestBalancingSkipsAVetoedPool(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.config.Guard = &guard{vetoed: "a"}
		f.add("a", 1, config.Pool{Max: new(5)})
		f.add("b", 1, config.Pool{Max: new(5)})
		f.start()
		reply, err := f.server.NodeGroups(f.Context(), &externalgrpc.NodeGroupsRequest{})
		f.must(reply, err)
		if a, b := reply.GetNodeGroups()[0].GetMaxSize(), reply.GetNodeGroups()[1].GetMaxSize(); a != 1 || b != 5 {
			f.Errorf("maximums of %d and %d, want 1 and 5", a, b)
		}
	})
}

func TestANewAutoscalerDoesNotOrderTheSameNodesAgain(t *testing.T) {
	for name, soldOut := range map[string]bool{"booting": false, "sold out": true} {
		run(t, name, func(f *fixture) {
			f.config.Guard = &guard{keep: 100}
			f.add("a", 0, config.Pool{})
			f.startWithCluster()
			expect := func(when string, restart bool, delta, want int32) {
				f.Helper()
				if restart {
					f.must(f.server.GPULabel(f.Context(), &externalgrpc.GPULabelRequest{}))
				}
				f.refresh()
				if f.increase("a", delta); f.target("a") != want {
					f.Errorf("%s: a target of %d, want %d", when, f.target("a"), want)
				}
			}
			expect("at first", true, 2, 2)
			if soldOut {
				f.cloud.Edit("a", (*cloudtest.Group).FailOrders)
			}
			time.Sleep(10 * time.Second)
			expect("one more", false, 1, 3)
			expect("after a restart, those and another", true, 4, 4)
			expect("one more again", false, 1, 5)
		})
	}
}

func TestANewLeaderStartsFromAFreshRead(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 0, config.Pool{})
		f.start()
		for target := range int32(2) {
			time.Sleep(30 * time.Second)
			f.cloud.Edit("a", func(g *cloudtest.Group) { g.Target++ })
			if f.refresh(); f.target("a") != target+1 {
				f.Errorf("the last leader's order is missing from a target of %d", f.target("a"))
			}
		}
	})
}
