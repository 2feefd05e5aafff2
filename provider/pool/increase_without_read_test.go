package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (f *fixture) failReads() {
	f.cloud.Intercept(func(_ context.Context, call cloudtest.Call, apply func()) error {
		if call.Method == "Read" || call.Method == "List" {
			return errOutage
		}
		apply()
		return nil
	})
}

func TestIncreaseDoesNotWaitForAReadThatHangs(t *testing.T) {
	inBothStyles(t, func(f *fixture) {
		f.withCluster().Put(clustertest.Node("a/1"))
		f.startWith(1)
		f.cloud.Intercept(cloudtest.On("Read", cloudtest.Delay(time.Hour)))
		f.must(f.increase(2))
		f.wantInCloud(3)
		f.wantInSnapshot(3)
	})
}

func TestIncreaseWaitsForAReadWhenTheLastMayMislead(t *testing.T) {
	for name, outdate := range map[string]func(*fixture, *clustertest.Cluster){
		"it is old": func(f *fixture, _ *clustertest.Cluster) {
			f.failReads()
			time.Sleep(4 * time.Minute)
		},
		"more Nodes have joined than the target has room for": func(_ *fixture, nodes *clustertest.Cluster) {
			nodes.Put(clustertest.Node("unlisted/1"))
			nodes.Put(clustertest.Node("unlisted/2"))
		},
		"another replica has led since": func(f *fixture, _ *clustertest.Cluster) {
			f.failReads()
			f.fails(f.store.ReadAll(f.call()), errOutage)
		},
		"a deletion is unconfirmed": func(f *fixture, _ *clustertest.Cluster) {
			f.cloud.Intercept(cloudtest.On("Delete", cloudtest.FailWith(cloud.ErrOutcomeUnknown)))
			f.fails(f.store.Delete(f.Context(), "a", []string{"a/1"}), cloud.ErrOutcomeUnknown)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothStyles(t, func(f *fixture) {
				nodes := f.withCluster()
				nodes.Put(clustertest.Node("a/1"))
				f.startWith(2)
				time.Sleep(time.Second)
				outdate(f, nodes)
				f.failReads()
				f.fails(f.increase(1), pool.ErrNotSent)
				f.cloud.Intercept(nil)
				time.Sleep(time.Minute)
				f.wantCalls("Increase", 0)
			})
		})
	}
}

func TestNoLaunchWithoutARead(t *testing.T) {
	start := func(f *fixture) {
		f.withCluster()
		f.setMinAndMax(0, 3)
		f.cloud.Add("a", 0)
		f.edit(func(g *cloudtest.Group) { g.DirectLaunchZones = []string{"x"} })
		f.start()
	}
	t.Run("the size is set instead", func(t *testing.T) {
		inStyle(t, cloudtest.Counted, func(f *fixture) {
			start(f)
			f.failReads()
			f.resize(2)
			f.must(f.increase(3))
			f.wantInCloud(3)
		})
	})
	t.Run("unless it could add to an unconfirmed launch", func(t *testing.T) {
		inStyle(t, cloudtest.Counted, func(f *fixture) {
			start(f)
			f.cloud.Intercept(slowFleet(3 * time.Minute))
			f.must(f.increase(2))
			time.Sleep(150 * time.Second)
			f.failReads()
			f.fails(f.increase(2), pool.ErrNotSent)
			time.Sleep(time.Minute)
			f.wantInCloud(2)
		})
	})
}
