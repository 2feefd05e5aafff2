package cli_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
)

func TestListPricesAreServedAndOutliveACrash(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.cloud.(*awssim.Cloud).SetPrice("m5.large", awssim.Price{OnDemand: 0.125})
	s.start()
	require.Until(t, "the prices to be stored", func() bool {
		_, err := plane.Client.CoreV1().ConfigMaps(s.namespace).Get(t.Context(), state.PricesName, metav1.GetOptions{})
		return err == nil
	})

	s.process.Kill()
	s.cloud.Faults().Inject(sim.Fault{Match: sim.Operation("GetProducts", "DescribeSpotPriceHistory"), Effect: sim.Forbid})
	s.cloud.AddGroup(sim.Spec{Name: "batch", Max: 10, Spot: true})
	s.start()
	now := time.Now()
	reply := require.Value(s.provider().PricingNodePrice(t.Context(), &externalgrpc.PricingNodePriceRequest{
		Node:           &externalgrpc.ExternalGrpcNode{Name: "template-node-for-workers-1"},
		StartTimestamp: timestamppb.New(now), EndTimestamp: timestamppb.New(now.Add(time.Hour)),
	}))(t)
	if reply.GetPrice() != 0.125 {
		t.Errorf("after a restart, an hour costs %v", reply.GetPrice())
	}

	s.awaitPools("m5.large on-demand $0.1250 computed ok", "m5.large spot $0.0365 (estimate) computed ok")
	table := s.succeeds("pools", "-n", s.namespace)
	if strings.Contains(table, "warning") || strings.Contains(table, "fault") {
		t.Errorf("a missing permission for prices is reported as a problem:\n%s", table)
	}
	require.NoError(t, lacks(s.succeeds("pools", "-n", s.namespace, "-o", "json"), `"capacityType": "on-demand", "price": { "hourly": 0.125, "estimated": false }`))
}
