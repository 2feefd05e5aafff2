package demand_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// spanZones gives pool "a" the zones a and b. Its old node is in a.
func (f *fixture) spanZones(change func(*pool.Pool)) {
	f.change("a", func(p *pool.Pool) {
		p.MachineSpec.Zones, p.Instances[0].Zone = []string{"a", "b"}, "a"
		change(p)
	})
}

// joinIn adds a node to pool "a".
func (f *fixture) joinIn(zone string) {
	node := f.order("a", 1)[0]
	f.pools["a"].Instances[f.pools["a"].Target-1].Zone, node.Labels[corev1.LabelTopologyZone] = zone, zone
	f.Put(node)
}

func (f *fixture) declinedIn(zone string) {
	pod := ct.Pod("db-"+zone, "cpu", "1500m")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zone}
	f.Put(pod)
	f.decline("1 node(s) didn't match Pod's node affinity/selector", pod)
}

// fillZoneB adds full nodes there.
func (f *fixture) fillZoneB(nodes int) {
	for range nodes {
		f.joinIn("b")
		name := f.pools["a"].Instances[f.pools["a"].Target-1].ID
		pod := ct.Pod("on-"+name, "cpu", "1500m")
		pod.Spec.NodeName, pod.Status = name, corev1.PodStatus{Phase: corev1.PodRunning}
		f.Put(pod)
	}
}

func TestAPodNeedsOneZone(t *testing.T) {
	cloudPicks := func(*pool.Pool) {}
	scenario(t, "that an increase can name", func(f *fixture) {
		f.spanZones(func(p *pool.Pool) { p.CanChooseZones = true })
		f.fillZoneB(4)
		f.declinedIn("b")
		f.expect("however full the zone is", 6)
		f.expectReport("a node outside b")
		if zones := f.controller.Zones(f.pools["a"]); !slices.Equal(zones, []string{"b"}) {
			f.t.Errorf("the zones are %q", zones)
		}
		f.change("a", func(p *pool.Pool) { p.CanChooseZones = false })
		f.expectInLoop("once the cloud has denied that", 0)
	})
	scenario(t, "in a loop in which the autoscaler has already grown the pool", func(f *fixture) {
		f.spanZones(func(p *pool.Pool) { p.MachineSpec.Zones, p.CanChooseZones = append(p.MachineSpec.Zones, "c"), true })
		f.declinedIn("b")
		f.declinedIn("c")
		f.expect("for both pods", 3)
		wanted := f.controller.Zones(f.pools["a"])
		for ordered := 1; ordered <= 3; ordered++ {
			f.order("a", 1)
			if zones := f.controller.Zones(f.pools["a"]); !slices.Equal(zones, wanted[min(ordered, 2):]) {
				f.t.Errorf("after %d of %q, the zones are %q", ordered, wanted, zones)
			}
		}
	})
	scenario(t, "that zone balancing reaches", func(f *fixture) {
		f.spanZones(cloudPicks)
		f.fillZoneB(1)
		f.declinedIn("b")
		f.expect("at a tie", 3)
		f.order("a", 1)
		f.expect("until the node has joined", 0)
		f.change("a", func(p *pool.Pool) { p.Instances = p.Instances[:2] })
		f.joinIn("a")
		f.restart()
		f.expect("after a miss", 4)
		f.joinIn("b")
		f.expect("after a hit", 0)
	})
	scenario(t, "that the cloud keeps missing", func(f *fixture) {
		f.spanZones(cloudPicks)
		f.fillZoneB(1)
		f.declinedIn("b")
		for target := 3; target <= 4; target++ {
			f.expect("within one node for each zone", target)
			f.joinIn("a")
		}
		f.restart()
		f.expect("after that", 0)
	})
	scenario(t, "that is far ahead of the others", func(f *fixture) {
		f.spanZones(cloudPicks)
		f.fillZoneB(3)
		f.declinedIn("b")
		f.expect("with two nodes to catch up", 0)
		f.expectReport("no node is ordered in b for Pod default/db-b")
	})
	scenario(t, "that is out of reach, beside a pod that needs none", func(f *fixture) {
		f.enlarge()
		f.spanZones(func(p *pool.Pool) { p.Unbalanced = true })
		f.declinedIn("b")
		other := f.declined(1, "7")[0]
		f.expect("for the other pod", 2)
		f.joinIn("a")
		f.Put(ct.On(f.pools["a"].Instances[1].ID, other.DeepCopy()))
		f.expect("after that", 0)
		f.expectReport("no node is ordered in b for Pod default/db-b")
	})
	scenario(t, "of a group that does not balance", func(f *fixture) {
		f.spanZones(func(p *pool.Pool) { p.Unbalanced = true })
		f.declinedIn("b")
		f.expect("although the zone is empty", 0)
		f.expectReport("no node is ordered in b")
	})
}
