package provider_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/cloudtest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// failLaunches orders instances, fails them after two seconds, and waits for the next poll.
func (f *fixture) failLaunches(id string, n int32) {
	f.Helper()
	f.increase(id, n)
	time.Sleep(2 * time.Second)
	f.cloud.Edit(id, (*cloudtest.Group).FailOrders)
	time.Sleep(3 * time.Second)
}

func TestFailureIsReportedAtOnceOnlyIfAnotherPoolCanServe(t *testing.T) {
	for name, atOnce := range map[string]bool{"one can": true, "none can": false} {
		run(t, name, func(f *fixture) {
			f.config.HasAlternative = func(id string) bool { return id == "a" && atOnce }
			f.add("a", 0, config.Pool{})
			f.start()
			f.failLaunches("a", 2)
			if reported := len(f.failed("a")) == 2; reported != atOnce {
				f.Errorf("reported at once = %t", reported)
			}
			time.Sleep(55 * time.Second)
			if reported := len(f.failed("a")) == 2; reported != atOnce {
				f.Errorf("reported within a minute = %t", reported)
			}
			time.Sleep(5 * time.Second)
			if len(f.failed("a")) != 2 {
				f.Error("not reported after a minute")
			}
		})
	}
}

// kubernetes/autoscaler#9043
func TestOrdersThatCannotBeCancelledShowNoError(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		f.add("a", 2, config.Pool{})
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Min = 2 })
		f.start()
		f.cloud.Edit("a", func(g *cloudtest.Group) { g.Lose("a/1") })
		time.Sleep(time.Minute)
		f.cloud.Edit("a", (*cloudtest.Group).FailOrders)
		time.Sleep(2 * time.Minute)

		failed := f.failed("a")
		if got := code(f.server.NodeGroupDeleteNodes(f.Context(), &externalgrpc.NodeGroupDeleteNodesRequest{Id: "a", Nodes: failed})); len(failed) != 1 || got != codes.OutOfRange {
			f.Fatalf("deleting %v: %v", failed, got)
		}
		for range 60 {
			if len(f.failed("a")) > 0 || len(f.instances("a")) != 2 || f.cloud.Actual("a").Target != 2 {
				f.Fatalf("instances = %v, want two with no error", f.instances("a"))
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestFailureKeepsItsReasonAndClass(t *testing.T) {
	for want, failure := range map[*externalgrpc.InstanceErrorInfo]*cloud.LaunchError{
		{ErrorCode: "Quota", ErrorMessage: "over", InstanceErrorClass: 1}: {Code: "Quota", Message: "over", OutOfResources: true},
		{ErrorCode: "OTHER", ErrorMessage: "bad", InstanceErrorClass: 99}: {Message: "bad\xff"},
	} {
		inVirtualTime(t, func(f *fixture) {
			f.add("a", 0, config.Pool{})
			f.cloud.Edit("a", func(g *cloudtest.Group) { g.Target, g.LaunchError = 1, failure })
			f.start()
			time.Sleep(time.Minute)
			if got := f.instances("a")[0].GetStatus().GetErrorInfo(); !proto.Equal(got, want) {
				f.Errorf("error = %v, want %v", got, want)
			}
		})
	}
}

func TestLargestReplyFitsTheAutoscalersLimit(t *testing.T) {
	inVirtualTime(t, func(f *fixture) {
		id := strings.Repeat("a", 255)
		f.add(id, 0, config.Pool{})
		f.cloud.Edit(id, func(g *cloudtest.Group) {
			g.Target, g.LaunchError = pool.MaxSize, &cloud.LaunchError{Code: "InsufficientFreeAddressesInSubnet", Message: strings.Repeat("€", 5000)}
		})
		f.start()
		time.Sleep(time.Minute)
		encoded, err := proto.Marshal(&externalgrpc.NodeGroupNodesResponse{Instances: f.instances(id)})
		if f.must(nil, err); len(encoded) > 4<<20 || len(f.failed(id)) != pool.MaxSize {
			f.Errorf("%d bytes for %d failed launches", len(encoded), len(f.failed(id)))
		}
	})
}
