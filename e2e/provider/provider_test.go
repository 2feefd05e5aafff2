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
	onEachCloud(t, func(r *rig) {
		r.startWith(0)
		reply := require.Value(r.client.NodeGroupTemplateNodeInfo(r.Context(), &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: r.id}))(r.T)
		var template corev1.Node
		if require.NoError(r.T, template.Unmarshal(reply.GetNodeBytes())); template.Status.Capacity.Cpu().Value() != 2 {
			r.Errorf("the template has %v", template.Status.Capacity)
		}
		price, err := r.client.PricingNodePrice(r.Context(), &externalgrpc.PricingNodePriceRequest{
			Node:           &externalgrpc.ExternalGrpcNode{Name: "template-node-for-" + r.id + "-4711"},
			StartTimestamp: &timestamppb.Timestamp{}, EndTimestamp: &timestamppb.Timestamp{Seconds: 3600},
		})
		if require.NoError(r.T, err); price.GetPrice() <= 0 {
			r.Errorf("an hour costs %v", price)
		}

		require.NoError(r.T, r.increase(r.Context(), 4))
		r.shows(4)
		require.NoError(r.T, r.decrease(1))
		r.shows(3)
		r.update(func(g *sim.Group) { land(g, 3) })
		r.eventually("three machines", func() bool { return len(r.instances(externalgrpc.InstanceStatus_instanceRunning)) == 3 })

		var callers sync.WaitGroup
		for _, node := range r.running() {
			if got := r.poolOf(node); got != r.id {
				r.Errorf("%s is in pool %q", node.GetProviderID(), got)
			}
			callers.Go(func() {
				if err := r.delete(r.Context(), node); err != nil {
					r.Error(err)
				}
			})
		}
		callers.Wait()
		r.shows(0)
		r.holds(0, 0)
	})
}

func TestStaleReadsUndoNothing(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(3)
		doomed := r.running()[0]
		r.Fleet().Freeze()
		require.NoError(r.T, r.delete(r.Context(), doomed))
		require.NoError(r.T, r.increase(r.Context(), 2))
		require.NoError(r.T, r.increase(r.Context(), 1))
		require.NoError(r.T, r.delete(r.Context(), doomed))
		r.awaitRead()
		r.shows(5)
		r.holds(5, 2)
	})
}

func TestEachWriteAppliesOnceWhateverBecomesOfItsCall(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(3)
		for i, effect := range []sim.Effect{sim.LoseReply, sim.Throttle} {
			for _, write := range []func() error{
				func() error { return r.increase(r.Context(), 3) },
				func() error { return r.decrease(1) },
				func() error { return r.delete(r.Context(), r.running()[0]) },
			} {
				r.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: effect})
				require.NoError(r.T, write())
			}
			r.shows(4 + i)
			r.holds(4+i, 2-i)
		}
	})
}

func TestDeleteThatIsThrottledHalfwayEndsEachMachineOnce(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(3)
		r.Fleet().Freeze()
		r.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1})
		r.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.Throttle})
		require.NoError(r.T, r.delete(r.Context(), r.running()[:2]...))
		r.shows(1)
		r.holds(1, 1)
		// AWS takes a call a machine, and GCE one for both.
		if got, want := r.Faults().Calls(sim.Writes), map[string]int{"aws": 3, "gce": 1}[r.Name()]; got != want {
			r.Errorf("%d writes, want %d", got, want)
		}
	})
}

func TestWritesOutliveTheirCaller(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(2)
		hangUpDuring := func(write func(context.Context) error) {
			ctx, hangUp := context.WithCancel(r.Context())
			gone := make(chan struct{})
			r.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Before: func() {
				hangUp()
				<-gone
			}})
			err := write(ctx)
			close(gone)
			r.fails(err, codes.Canceled)
		}
		hangUpDuring(func(ctx context.Context) error { return r.increase(ctx, 3) })
		hangUpDuring(func(ctx context.Context) error { return r.delete(ctx, r.running()[0]) })
		r.eventually("both writes to show", func() bool { return r.target() == 4 })
		r.holds(4, 1)
	})
}

func TestMissingPermissionIsNamed(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(1)
		r.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: sim.Forbid})
		r.fails(r.increase(r.Context(), 1), codes.PermissionDenied)
		r.fails(r.delete(r.Context(), r.running()[0]), codes.PermissionDenied)
		r.shows(1)
	})
}

func TestSoldOutPoolIsReportedAndCancelled(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.startWith(1)
		r.update(func(g *sim.Group) { g.LaunchDelay, g.Failure = 0, &sim.Failure{} })
		require.NoError(r.T, r.increase(r.Context(), 2))

		var failed []*externalgrpc.ExternalGrpcNode
		r.eventually("two failed launches", func() bool {
			failed = nil
			for _, instance := range r.instances(externalgrpc.InstanceStatus_instanceCreating) {
				if info := instance.GetStatus().GetErrorInfo(); info.GetInstanceErrorClass() == 1 && info.GetErrorMessage() != "" {
					failed = append(failed, &externalgrpc.ExternalGrpcNode{Name: instance.GetId(), ProviderID: instance.GetId()})
				}
			}
			return len(failed) == 2
		})
		if got := r.poolOf(failed[0]); got != r.id {
			r.Errorf("a failed launch is in pool %q", got)
		}
		require.NoError(r.T, r.delete(r.Context(), failed...))
		r.shows(1)
		r.holds(1, 1)
	})
}

func TestMachinesThatAreNoNodesHereAreNotEnded(t *testing.T) {
	onEachCloud(t, func(r *rig) {
		r.add(2)
		r.nodes = &clustertest.Cluster{}
		r.start(r.Cloud)
		r.fails(r.delete(r.Context(), r.running()...), codes.FailedPrecondition)
		r.holds(2, 2)
	})
}

func TestBothCloudsAtOnce(t *testing.T) {
	t.Parallel()
	nodes := &clustertest.Cluster{}
	onAWS, onGCE := &rig{T: t, Cloud: awssim.New(), nodes: nodes}, &rig{T: t, Cloud: gcesim.New(), nodes: nodes}
	for _, r := range []*rig{onAWS, onGCE} {
		t.Cleanup(r.Close)
		r.add(2)
	}
	onAWS.start(onAWS.Cloud, onGCE.Cloud)
	onGCE.store, onGCE.client = onAWS.store, onAWS.client

	groups, err := onAWS.client.NodeGroups(t.Context(), &externalgrpc.NodeGroupsRequest{})
	if require.NoError(onAWS.T, err); len(groups.GetNodeGroups()) != 2 {
		t.Fatalf("groups = %v", groups)
	}
	for r, other := range map[*rig]*rig{onAWS: onGCE, onGCE: onAWS} {
		r.fails(r.delete(t.Context(), other.running()[0]), codes.InvalidArgument)

		lift := other.Faults().Inject(sim.Fault{Effect: sim.Forbid})
		other.fails(other.increase(t.Context(), 1), codes.PermissionDenied)
		other.shows(2)
		require.NoError(r.T, r.increase(t.Context(), 1))
		require.NoError(r.T, r.delete(t.Context(), r.running()[0]))
		r.holds(2, 1)
		lift()
	}
}
