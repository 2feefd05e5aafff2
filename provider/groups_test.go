package provider_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func TestMinimumsGoToTheirOwnCalls(t *testing.T) {
	tests := []struct {
		name                       string
		minimums                   minimums
		holdsFor                   string
		wantScaleUp, wantScaleDown int32
	}{
		{"below the configured minimum", minimums{0, 0}, "", 1, 1},
		{"growth raises both", minimums{3, 0}, "", 3, 3},
		{"a scale-down minimum orders nothing", minimums{2, 4}, "", 2, 4},
		{"growth stops at the maximum", minimums{99, 0}, "", 8, 8},
		{"the guard counts on the node", minimums{2, 0}, "a/1", 2, 5},
		{"the guard counts on another", minimums{2, 0}, "a/2", 2, 2},
	}
	for _, test := range tests {
		run(t, test.name, func(f *fixture) {
			f.add("a", 5, config.Pool{Min: new(1), Max: new(8)})
			f.config.Minimums, f.config.Guard = test.minimums, &guard{holdsFor: test.holdsFor}
			f.start()
			reply, err := f.server.NodeGroups(f.Context(), &externalgrpc.NodeGroupsRequest{})
			f.must(reply, err)
			if got := reply.GetNodeGroups()[0]; got.GetMinSize() != test.wantScaleUp || got.GetMaxSize() != 8 {
				f.Errorf("NodeGroups: %v, want minimum %d", got, test.wantScaleUp)
			}
			if got := f.groupFor(node("a/1")); got.GetMinSize() != test.wantScaleDown {
				f.Errorf("NodeGroupForNode: %v, want minimum %d", got, test.wantScaleDown)
			}
		})
	}
}

func TestRiseInAPacedTargetWaitsForTheNextLoop(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 5, config.Pool{})
		f.config.Minimums = minimums{scaleDown: 4}
		f.start()
		f.groupFor(node("a/1"))
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Resize(8) })
		time.Sleep(82 * time.Second)
		for loop, want := range []int32{5, 8} {
			reply, err := f.server.NodeGroupTargetSize(f.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: "a"})
			if f.must(reply, err); reply.GetTargetSize() != want {
				f.Errorf("loop %d sees a target of %d, want %d", loop, reply.GetTargetSize(), want)
			}
			f.refresh()
		}
	})
}

func TestOldNodeOfReregisteredInstanceIsNotRemoved(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		nodes := &clustertest.Cluster{}
		n := clustertest.Node("a/1")
		n.Name = "new-name"
		nodes.Put(n)
		f.config.Nodes = nodes
		f.add("a", 3, config.Pool{})
		f.start()
		for name, want := range map[string]int32{"old-name": 3, "new-name": 0} {
			if got := f.groupFor(&externalgrpc.ExternalGrpcNode{Name: name, ProviderID: "a/1"}); got.GetId() != "a" || got.GetMinSize() != want {
				f.Errorf("%s: %v, want minimum %d", name, got, want)
			}
		}
	})
}

func TestNodeGroupForNode(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 2, config.Pool{})
		f.add("a-7", 0, config.Pool{})
		f.add("refused", 1, config.Pool{})
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Instance("a/2").State, g.Target = cloud.Standby, 1 })
		f.cloud.Edit("refused", func(g *cloudtest.Group) { g.Refusal = condition.New(condition.GroupUnsupported, "weights", "") })
		f.start()
		f.increase("a-7", 1)
		placeholder := f.instances("a-7")[0].GetId()
		f.cloud.Edit("a-7", func(g *cloudtest.Group) { g.Launch(1) })
		time.Sleep(3 * time.Second)

		for providerID, want := range map[string]string{
			"a/1": "a", "a-7/1": "a-7", placeholder: "a-7",
			"a/2": "", "refused/1": "", "": "", "aws:///us-east-1a/0123/fargate-ip-10-0-0-1": "",
		} {
			if got := f.groupFor(node(providerID)).GetId(); got != want {
				f.Errorf("provider ID %q is in %q, want %q", providerID, got, want)
			}
		}
		for name, want := range map[string]string{
			"template-node-for-a-7": "a", "template-node-for-a-7-4711": "a-7", "template-node-for-a-4711-upcoming-0": "a",
			"template-node-for-b-1": "", "template-node-for-": "", "a-1": "",
		} {
			if got := f.groupFor(&externalgrpc.ExternalGrpcNode{Name: name}).GetId(); got != want {
				f.Errorf("node %q is in %q, want %q", name, got, want)
			}
		}
	})
}

func TestInstanceStates(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 4, config.Pool{})
		f.cloud.Edit("a", func(g *cloudtest.Group) {
			g.Instance("a/2").State, g.Instance("a/3").State, g.Instance("a/4").State, g.Target = cloud.Booting, cloud.Deleting, cloud.Standby, 3
		})
		f.start()
		want := []string{"instanceRunning", "instanceCreating", "instanceDeleting", "instanceCreating"}
		got := f.instances("a")
		if len(got) != len(want) {
			f.Fatalf("instances = %v, want all but the one on standby, and a placeholder", got)
		}
		for i, instance := range got {
			if instance.GetStatus().GetInstanceState().String() != want[i] {
				f.Errorf("%v, want %s", instance, want[i])
			}
		}
	})
}

func TestTemplateFillsOldAndNewFields(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 0, config.Pool{Template: config.Template{Labels: map[string]string{"tier": "batch"}}})
		f.start()
		reply, err := f.server.NodeGroupTemplateNodeInfo(f.Context(), &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: "a"})
		f.must(reply, err)
		for _, encoded := range [][]byte{reply.GetNodeInfo(), reply.GetNodeBytes()} {
			var node corev1.Node
			f.must(nil, node.Unmarshal(encoded))
			if node.Labels["tier"] != "batch" || node.Status.Allocatable.Cpu().Value() != 2 {
				f.Errorf("template = %v", node.String())
			}
		}
	})
}

func TestMissingTemplateDoesNotEndTheLoop(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 1, config.Pool{})
		f.cloud.Intercept(cloudtest.On("MachineSpec", cloudtest.FailWith(cloud.ErrForbidden)))
		f.start()
		if got := code(f.server.NodeGroupTemplateNodeInfo(f.Context(), &externalgrpc.NodeGroupTemplateNodeInfoRequest{Id: "a"})); got != codes.Unimplemented {
			f.Errorf("code = %v, want Unimplemented", got)
		}
		f.increase("a", 1)
	})
}

func TestGPUsOfSeveralClouds(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.config.Accelerators = []cloud.Accelerators{{Label: "first", Types: []string{"t4", "l4"}}, {Label: "second", Types: []string{"t4", "p4"}}}
		f.start()
		label, err := f.server.GPULabel(f.Context(), &externalgrpc.GPULabelRequest{})
		f.must(label, err)
		types, err := f.server.GetAvailableGPUTypes(f.Context(), &externalgrpc.GetAvailableGPUTypesRequest{})
		f.must(types, err)
		if label.GetLabel() != "first" || len(types.GetGpuTypes()) != 3 {
			f.Errorf("label %v, types %v", label, types)
		}
	})
}

func TestOnlyTheFirstRefreshAsksTheCloud(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		g := &guard{}
		f.config.Guard = g
		f.start()
		if !f.server.LastRefresh().IsZero() {
			f.Error("LastRefresh is set before any loop")
		}
		for range 5 {
			time.Sleep(10 * time.Second)
			f.refresh()
		}
		if !f.server.LastRefresh().Equal(time.Now()) || g.refreshes != 5 || f.cloud.Calls("List") != 2 {
			f.Errorf("LastRefresh %v, %d refreshes of the guard, %d listings", f.server.LastRefresh(), g.refreshes, f.cloud.Calls("List"))
		}
	})
}
