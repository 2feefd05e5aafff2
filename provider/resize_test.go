package provider_test

import (
	"context"
	"math"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
)

func TestTrim(t *testing.T) {
	zeroOrMax := config.Pool{Autoscaler: config.AutoscalingOptions{ZeroOrMaxNodeScaling: new(true)}}
	tests := []struct {
		name                  string
		settings              config.Pool
		scaleUp, keep         int
		wantTarget, wantTrims int
	}{
		{name: "in part", keep: 2, wantTarget: 3, wantTrims: 1},
		{name: "to nothing", keep: 0, wantTarget: 1, wantTrims: 1},
		{name: "never upwards", keep: 9, wantTarget: 6, wantTrims: 1},
		{name: "not below the configured minimum", settings: config.Pool{Min: new(3)}, wantTarget: 3, wantTrims: 1},
		{name: "not below the policy's minimum", scaleUp: 4, keep: 1, wantTarget: 4, wantTrims: 1},
		{name: "enforcing the minimum spends no budget", scaleUp: 6, wantTarget: 6},
		{name: "not a zero-or-max pool", settings: zeroOrMax, wantTarget: 6},
	}
	for _, test := range tests {
		run(t, test.name, func(f *fixture) {
			g := &guard{keep: test.keep}
			f.add("a", 1, test.settings)
			f.config.Guard, f.config.Minimums = g, minimums{scaleUp: test.scaleUp}
			f.start()
			f.increase("a", 5)
			reply, err := f.server.NodeGroupTargetSize(f.Context(), &externalgrpc.NodeGroupTargetSizeRequest{Id: "a"})
			f.must(reply, err)
			if actual := f.cloud.Actual("a").Target; actual != test.wantTarget || int(reply.GetTargetSize()) != actual || g.trims != test.wantTrims {
				f.Errorf("target %d, reported as %v, after %d trims; want %d after %d", actual, reply, g.trims, test.wantTarget, test.wantTrims)
			}
		})
	}
}

func TestBadRequestsGetAClearStatusAndChangeNothing(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		g := &guard{}
		f.config.Guard = g
		f.add("a", 2, config.Pool{Min: new(1), Max: new(4), Autoscaler: config.AutoscalingOptions{ZeroOrMaxNodeScaling: new(false)}})
		f.add("b", 1, config.Pool{})
		f.add("refused", 1, config.Pool{})
		f.cloud.Edit("refused", func(g *cloudtest.Group) { g.Refusal = condition.New(condition.GroupUnsupported, "weights", "") })
		f.start()
		s, ctx := f.server, f.Context()
		increase := func(id string, delta int32) codes.Code {
			return code(s.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: id, Delta: delta}))
		}
		decrease := func(id string, delta int32) codes.Code {
			return code(s.NodeGroupDecreaseTargetSize(ctx, &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: id, Delta: delta}))
		}
		remove := func(id string, nodes ...*externalgrpc.ExternalGrpcNode) codes.Code {
			return code(s.NodeGroupDeleteNodes(ctx, &externalgrpc.NodeGroupDeleteNodesRequest{Id: id, Nodes: nodes}))
		}

		for name, result := range map[string][2]codes.Code{
			"size of an unknown pool":       {code(s.NodeGroupTargetSize(ctx, &externalgrpc.NodeGroupTargetSizeRequest{Id: "x"})), codes.NotFound},
			"instances of a refused pool":   {code(s.NodeGroupNodes(ctx, &externalgrpc.NodeGroupNodesRequest{Id: "refused"})), codes.FailedPrecondition},
			"template of an unknown pool":   {code(s.NodeGroupTemplateNodeInfo(ctx, &externalgrpc.NodeGroupTemplateNodeInfoRequest{})), codes.NotFound},
			"options of an unknown pool":    {code(s.NodeGroupGetOptions(ctx, &externalgrpc.NodeGroupAutoscalingOptionsRequest{})), codes.NotFound},
			"options without defaults":      {code(s.NodeGroupGetOptions(ctx, &externalgrpc.NodeGroupAutoscalingOptionsRequest{Id: "a"})), codes.InvalidArgument},
			"pool of no node":               {code(s.NodeGroupForNode(ctx, &externalgrpc.NodeGroupForNodeRequest{})), codes.InvalidArgument},
			"increase of an unknown pool":   {increase("x", 1), codes.NotFound},
			"increase of a refused pool":    {increase("refused", 1), codes.FailedPrecondition},
			"increase by nothing":           {increase("a", 0), codes.InvalidArgument},
			"negative increase":             {increase("a", -1), codes.InvalidArgument},
			"increase past the maximum":     {increase("a", 3), codes.OutOfRange},
			"vast increase":                 {increase("a", math.MaxInt32), codes.OutOfRange},
			"decrease of an unknown pool":   {decrease("x", -1), codes.NotFound},
			"positive decrease":             {decrease("a", 1), codes.InvalidArgument},
			"decrease of running instances": {decrease("a", math.MinInt32), codes.FailedPrecondition},
			"delete in a refused pool":      {remove("refused", node("refused/1")), codes.FailedPrecondition},
			"delete of another's node":      {remove("a", node("a/1"), node("b/1")), codes.InvalidArgument},
			"delete without a provider ID":  {remove("a", node("a/1"), node("")), codes.InvalidArgument},
			"delete below the minimum":      {remove("a", node("a/1"), node("a/2")), codes.OutOfRange},
		} {
			if result[0] != result[1] {
				f.Errorf("%s: %v, want %v", name, result[0], result[1])
			}
		}
		if writes := f.cloud.Calls("Increase") + f.cloud.Calls("Cancel") + f.cloud.Calls("Delete"); writes+g.trims > 0 {
			f.Errorf("%d writes and %d trims", writes, g.trims)
		}
	})
}

func TestCloudErrorsKeepTheirMeaning(t *testing.T) {
	for err, want := range map[error]codes.Code{
		cloud.ErrRejected:       codes.FailedPrecondition,
		cloud.ErrForbidden:      codes.PermissionDenied,
		cloud.ErrNotFound:       codes.NotFound,
		cloud.ErrThrottled:      codes.ResourceExhausted,
		cloud.ErrOutcomeUnknown: codes.Unavailable,
	} {
		run(t, err.Error(), func(f *fixture) {
			f.add("a", 0, config.Pool{})
			f.start()
			f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(err)))
			if got := code(f.server.NodeGroupIncreaseSize(f.Context(), &externalgrpc.NodeGroupIncreaseSizeRequest{Id: "a", Delta: 1})); got != want {
				f.Errorf("code = %v, want %v", got, want)
			}
		})
	}
}

func TestALastingFaultIsReportedWhereAnotherPoolCanServe(t *testing.T) {
	for name, c := range map[string]struct {
		fault                 error
		alternative, reported bool
	}{
		"server errors":                {cloud.ErrSafeToResend, true, true},
		"server errors, no other pool": {cloud.ErrSafeToResend, false, false},
		"throttling, which hits all":   {cloud.ErrThrottled, true, false},
	} {
		run(t, name, func(f *fixture) {
			f.config.HasAlternative = func(string) bool { return c.alternative }
			f.add("a", 0, config.Pool{})
			f.start()
			f.cloud.Intercept(cloudtest.On("Increase", cloudtest.FailWith(c.fault)))
			ctx, cancel := context.WithTimeout(f.Context(), 30*time.Second)
			defer cancel()
			if _, err := f.server.NodeGroupIncreaseSize(ctx, &externalgrpc.NodeGroupIncreaseSizeRequest{Id: "a", Delta: 1}); (err != nil) != c.reported {
				f.Errorf("the autoscaler is told %v", err)
			}
			time.Sleep(5 * time.Minute)
		})
	}
}

func TestFailedLaunchThatRecoveredIsNotDeleted(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.cloud = cloudtest.New(cloudtest.Named)
		f.add("a", 0, config.Pool{})
		f.config.HasAlternative = func(string) bool { return true }
		f.start()
		f.failLaunches("a", 2)
		failed := f.failed("a")
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Launch(1) })
		time.Sleep(5 * time.Second)

		f.must(f.server.NodeGroupDeleteNodes(f.Context(), &externalgrpc.NodeGroupDeleteNodesRequest{Id: "a", Nodes: failed}))
		if actual := f.cloud.Actual("a"); actual.Target != 1 || len(actual.Terminated) > 0 {
			f.Errorf("target %d, terminated %v; want the instance kept", actual.Target, actual.Terminated)
		}
	})
}

func TestOnlyALoopCancelsOverdueOrders(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 2, config.Pool{})
		f.cloud.Edit("a", func(g *cloudtest.Group) {
			g.DirectLaunchZones = []string{"zone"}
			g.Lose("a/1")
		})
		f.start()
		f.must(f.server.NodeGroupDecreaseTargetSize(f.Context(), &externalgrpc.NodeGroupDecreaseTargetSizeRequest{Id: "a", Delta: -1}))
		time.Sleep(2 * time.Hour)
		if target := f.cloud.Actual("a").Target; target != 2 {
			f.Fatalf("a replica that no autoscaler calls took the target to %d", target)
		}
		f.refresh()
		time.Sleep(5 * time.Second)
		if target := f.cloud.Actual("a").Target; target != 1 || f.target("a") != 1 {
			f.Errorf("after a loop the target is %d, reported as %d; want 1", target, f.target("a"))
		}
	})
}
