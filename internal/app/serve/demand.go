package serve

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/demand"
	"github.com/nodeweir/nodeweir/provider/pool"
)

func (s *server) assembleDemand(events record.EventRecorder) {
	s.demand = demand.New(demand.Config{
		Planner: s.guard, Pools: s.pools, Cluster: s.cluster, Storage: newDemandStorage(s.client, s.namespace),
		AutoscalerEvents: s.client.CoreV1(), MaxNodesTotal: s.maxNodesTotal,
		LastRefresh: func() time.Time { return s.provider.LastRefresh() },
		Events:      events, Log: s.Log,
	})
}

// zonesForIncrease returns the zones wanted for a pool's new nodes. Those of a raised minimum come
// before the guard's, because any increase of the pool counts towards that minimum.
func (s *server) zonesForIncrease(p *pool.Pool) []string {
	return slices.Concat(s.demand.Zones(p), s.guard.Zones(p.ID))
}

func (s *server) demandTask() task {
	return task{
		name: "demand", interval: demand.SyncEvery, run: s.demand.Sync,
		effect: "no node is added for a pod that fits only a pool that the autoscaler misjudges",
		fix:    checkConfigMap(state.DemandName) + ", and that it may list events",
	}
}

func (s *server) describeDemand(current *status.Status) {
	for i := range current.Pools {
		described := &current.Pools[i]
		report := s.demand.Report(described.ID)
		described.Demand, described.Warnings = report.Raises, append(described.Warnings, report.Warnings...)
	}
}

func (s *server) maxNodesTotal(ctx context.Context) (int, error) {
	pod, err := s.readOwnPod(ctx)
	if err != nil {
		return 0, err
	}
	return maxNodesTotalOf(pod)
}

func maxNodesTotalOf(pod *corev1.Pod) (int, error) {
	value := cmp.Or(flagOf(pod, "max-nodes-total"), "0")
	limit, err := strconv.Atoi(value)
	if err != nil {
		return 0, fmt.Errorf("the autoscaler's --max-nodes-total is %q, so nodeweir cannot keep to it: write the number itself", value)
	}
	return limit, nil
}
