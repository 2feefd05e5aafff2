package pool_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (f *fixture) withCluster() *clustertest.Cluster {
	nodes := &clustertest.Cluster{}
	f.config.Nodes = nodes
	return nodes
}

// wantRefusal checks that pool "a" is refused for a reason, or with "" that it is managed.
func (f *fixture) wantRefusal(reason string) {
	f.Helper()
	_, managed := f.store.Snapshot().Get("a")
	if got := f.pool("a").Refusal.String(); !strings.Contains(got, reason) || managed != (reason == "") {
		f.Fatalf("refusal = %q and managed = %t, want %q", got, managed, reason)
	}
}

func TestGroupTaggedForAnotherClusterIsRefusedAtOnce(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.withCluster().Put(clustertest.Node("system/1"))
		for id, cluster := range map[string]string{"system": "prod", "empty": "prod", "a": "staging"} {
			f.cloud.Add(id, map[string]int{"system": 1}[id])
			f.cloud.Edit(id, func(g *cloudtest.Group) { g.Clusters = []string{cluster} })
		}
		f.cloud.Add("untagged", 0)
		f.start()
		f.wantRefusal(`tagged for cluster "staging"`)
		f.fails(f.increase(1), pool.ErrUnsafe)
		if got := len(f.store.Snapshot().Pools()); got != 3 {
			f.Errorf("%d pools are managed, want the other 3", got)
		}
	})
}

func TestGroupWithoutNodesIsRefusedBeforeTheAutoscalerDeletesThem(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		nodes := f.withCluster()
		f.startWith(2)
		f.wantRefusal("")
		f.fails(f.delete("a/1"), pool.ErrUnsafe)

		time.Sleep(11 * time.Minute)
		f.wantRefusal("another cluster's")
		if _, found := f.store.Snapshot().ForInstance("a/1"); found {
			f.Error("its instances still resolve")
		}
		f.fails(f.delete("a/1"), pool.ErrUnsafe)
		f.wantInCloud(2)

		nodes.Put(clustertest.Node("a/2"))
		time.Sleep(time.Second)
		f.wantRefusal("")
		f.must(f.delete("a/1"))
	})
}

func TestIncreasingAnotherClustersGroupDoesNotMakeItOurs(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.withCluster()
		f.startWith(2)
		f.must(f.increase(1))
		f.launch(1)
		time.Sleep(16 * time.Minute)
		f.fails(f.delete("a/1", "a/2", "a/3"), pool.ErrUnsafe)
		f.must(f.delete("a/3"))
		f.wantRefusal("another cluster's")
		f.wantInCloud(2, "a/3")
	})
}

func TestOwnInstancesThatNeverJoinCanBeCleanedUp(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.withCluster()
		f.startWith(0)
		f.must(f.increase(1))
		f.launch(1)
		time.Sleep(5 * time.Minute)
		f.edit(func(g *cloudtest.Group) {
			g.Lose("a/1")
			g.Launch(1)
		})
		time.Sleep(45 * time.Minute)
		f.wantRefusal("")
		f.must(f.delete("a/2"))
	})
}

func TestUnknownNodesNeitherRefuseNorPermit(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.withCluster().Break(errOutage)
		f.startWith(1)
		time.Sleep(20 * time.Minute)
		f.wantRefusal("")
		f.fails(f.delete("a/1"), pool.ErrUnsafe)
	})
}

func TestRefusalFoundJustBeforeAWriteStopsIt(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.startWith(1)
		f.edit(func(g *cloudtest.Group) {
			g.Refusal = condition.New(condition.GroupUnsupported, "it has an autoscaler of its own", "")
		})
		f.fails(f.increase(1), pool.ErrUnsafe)
		f.wantRefusal("an autoscaler of its own")
		f.wantInCloud(1)
	})
}

func TestAGroupThatLeavesWithItsNodesIsReported(t *testing.T) {
	inStyle(t, cloudtest.Counted, func(f *fixture) {
		nodes := f.withCluster()
		f.cloud.Add("a", 1)
		node := clustertest.Node("a/1")
		nodes.Put(node)
		f.start()
		f.cloud.Remove("a")
		time.Sleep(2 * time.Minute)
		if got := f.store.Snapshot().Warnings().String(); !strings.Contains(got, "group a is no longer selected, but still has 1 node") {
			f.Errorf("warnings: %s", got)
		}
		nodes.Delete(node)
		time.Sleep(2 * time.Minute)
		if got := f.store.Snapshot().Warnings(); got.Has(condition.GroupLost) {
			f.Errorf("warnings once the node has gone: %s", got)
		}
	})
}
