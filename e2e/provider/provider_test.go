package provider

import (
	"context"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

func TestGrowsFromZeroAndShrinks(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(0)
		reply := require.Value(f.client.NodeGroupTemplateNodeInfo(f.Context(), &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: f.id}))(f.T)
		var template corev1.Node
		if require.NoError(f.T, template.Unmarshal(reply.GetNodeBytes())); template.Status.Capacity.Cpu().Value() != 2 {
			f.Errorf("the template has %v", template.Status.Capacity)
		}
		price, err := f.client.PricingNodePrice(f.Context(), &externalgrpc.PricingNodePriceRequest{
			Node:           &externalgrpc.ExternalGrpcNode{Name: "template-node-for-" + f.id + "-4711"},
			StartTimestamp: &timestamppb.Timestamp{}, EndTimestamp: &timestamppb.Timestamp{Seconds: 3600},
		})
		if require.NoError(f.T, err); price.GetPrice() <= 0 {
			f.Errorf("an hour costs %v", price)
		}

		require.NoError(f.T, f.increase(f.Context(), 4))
		f.wantReported(4)
		require.NoError(f.T, f.decrease(1))
		f.wantReported(3)
		f.update(func(g *sim.Group) { launch(g, 3) })
		f.eventually("three instances", func() bool { return len(f.instances(externalgrpc.InstanceStatus_instanceRunning)) == 3 })

		var callers sync.WaitGroup
		for _, node := range f.running() {
			if got := f.poolOf(node); got != f.id {
				f.Errorf("%s is in pool %q", node.GetProviderID(), got)
			}
			callers.Go(func() {
				if err := f.delete(f.Context(), node); err != nil {
					f.Error(err)
				}
			})
		}
		callers.Wait()
		f.wantReported(0)
		f.wantInCloud(0, 0)
	})
}

func TestStaleReadsUndoNothing(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(3)
		removed := f.running()[0]
		f.Fleet().Freeze()
		require.NoError(f.T, f.delete(f.Context(), removed))
		require.NoError(f.T, f.increase(f.Context(), 2))
		require.NoError(f.T, f.increase(f.Context(), 1))
		require.NoError(f.T, f.delete(f.Context(), removed))
		f.awaitRead()
		f.wantReported(5)
		f.wantInCloud(5, 2)
	})
}

func TestEachWriteAppliesOnceWhateverBecomesOfItsCall(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(3)
		for i, effect := range []sim.Effect{sim.LoseReply, sim.Throttle} {
			for _, write := range []func() error{
				func() error { return f.increase(f.Context(), 3) },
				func() error { return f.decrease(1) },
				func() error { return f.delete(f.Context(), f.running()[0]) },
			} {
				f.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: effect})
				require.NoError(f.T, write())
			}
			f.wantReported(4 + i)
			f.wantInCloud(4+i, 2-i)
		}
	})
}

func TestDeleteThatIsThrottledHalfwayTerminatesEachInstanceOnce(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(3)
		f.Fleet().Freeze()
		f.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1})
		f.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.Throttle})
		require.NoError(f.T, f.delete(f.Context(), f.running()[:2]...))
		f.wantReported(1)
		f.wantInCloud(1, 1)
		// AWS needs one call for each instance, and GCE one for both.
		if got, want := f.Faults().Calls(sim.Writes), map[string]int{"aws": 3, "gce": 1}[f.Name()]; got != want {
			f.Errorf("%d writes, want %d", got, want)
		}
	})
}

func TestWritesOutliveTheirCaller(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(2)
		hangUpDuring := func(write func(context.Context) error) {
			ctx, hangUp := context.WithCancel(f.Context())
			gone := make(chan struct{})
			f.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Before: func() {
				hangUp()
				<-gone
			}})
			err := write(ctx)
			close(gone)
			f.wantCode(err, codes.Canceled)
		}
		hangUpDuring(func(ctx context.Context) error { return f.increase(ctx, 3) })
		hangUpDuring(func(ctx context.Context) error { return f.delete(ctx, f.running()[0]) })
		// The provider counts a write from the moment that it is sent.
		f.eventually("both writes to show", func() bool { return f.target() == 4 && f.Fleet().Group(workers).Target() == 4 })
		f.wantInCloud(4, 1)
	})
}

func TestMissingPermissionIsNamed(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(1)
		f.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
		f.wantCode(f.increase(f.Context(), 1), codes.PermissionDenied)
		f.wantCode(f.delete(f.Context(), f.running()[0]), codes.PermissionDenied)
		f.wantReported(1)
	})
}

func TestSoldOutPoolIsReportedAndCancelled(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.startWith(1)
		f.update(func(g *sim.Group) { g.LaunchDelay, g.Failure = 0, &sim.Failure{} })
		require.NoError(f.T, f.increase(f.Context(), 2))

		var failed []*externalgrpc.ExternalGrpcNode
		f.eventually("two failed launches", func() bool {
			failed = nil
			for _, instance := range f.instances(externalgrpc.InstanceStatus_instanceCreating) {
				if info := instance.GetStatus().GetErrorInfo(); info.GetInstanceErrorClass() == 1 && info.GetErrorMessage() != "" {
					failed = append(failed, &externalgrpc.ExternalGrpcNode{Name: instance.GetId(), ProviderID: instance.GetId()})
				}
			}
			return len(failed) == 2
		})
		if got := f.poolOf(failed[0]); got != f.id {
			f.Errorf("a failed launch is in pool %q", got)
		}
		require.NoError(f.T, f.delete(f.Context(), failed...))
		f.wantReported(1)
		f.wantInCloud(1, 1)
	})
}

func TestInstancesWithoutANodeInThisClusterAreNotTerminated(t *testing.T) {
	onEachCloud(t, func(f *fixture) {
		f.add(2)
		f.nodes = &clustertest.Cluster{}
		f.start(f.Cloud)
		f.wantCode(f.delete(f.Context(), f.running()...), codes.FailedPrecondition)
		f.wantInCloud(2, 2)
	})
}

func TestBothCloudsAtOnce(t *testing.T) {
	t.Parallel()
	nodes := &clustertest.Cluster{}
	onAWS, onGCE := &fixture{T: t, Cloud: awssim.New(), nodes: nodes}, &fixture{T: t, Cloud: gcesim.New(), nodes: nodes}
	for _, f := range []*fixture{onAWS, onGCE} {
		t.Cleanup(f.Close)
		f.add(2)
	}
	onAWS.start(onAWS.Cloud, onGCE.Cloud)
	onGCE.store, onGCE.client = onAWS.store, onAWS.client

	groups, err := onAWS.client.NodeGroups(t.Context(), &externalgrpc.NodeGroupsRequest{})
	if require.NoError(onAWS.T, err); len(groups.GetNodeGroups()) != 2 {
		t.Fatalf("groups = %v", groups)
	}
	for f, other := range map[*fixture]*fixture{onAWS: onGCE, onGCE: onAWS} {
		f.wantCode(f.delete(t.Context(), other.running()[0]), codes.InvalidArgument)

		lift := other.Faults().Inject(sim.Fault{Effect: sim.Forbid})
		other.wantCode(other.increase(t.Context(), 1), codes.PermissionDenied)
		other.wantReported(2)
		require.NoError(f.T, f.increase(t.Context(), 1))
		require.NoError(f.T, f.delete(t.Context(), f.running()[0]))
		f.wantInCloud(2, 1)
		lift()
	}
}
