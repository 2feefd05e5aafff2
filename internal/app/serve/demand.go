package serve

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/demand"
)

func (s *server) assembleDemand(events record.EventRecorder) {
	s.demand = demand.New(demand.Config{
		Planner: s.guard, Pools: s.pools, Cluster: s.cluster, Storage: newDemandStorage(s.client, s.namespace),
		AutoscalerEvents: s.client.CoreV1(), MaxNodesTotal: s.maxNodesTotal,
		LastRefresh: func() time.Time { return s.provider.LastRefresh() },
		Events:      events, Log: s.Log,
	})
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

// maxNodesTotal reads the flag of an autoscaler in nodeweir's own pod. The protocol does not carry it.
func (s *server) maxNodesTotal(ctx context.Context) (int, error) {
	pod, err := s.client.CoreV1().Pods(s.namespace).Get(ctx, s.replica, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("read the autoscaler's flags from this pod: %w", err)
	}
	return maxNodesTotalOf(pod)
}

var maxNodesTotalFlag = regexp.MustCompile(`--max[-_]nodes[-_]total[= ]["']?([^\s"']*)`)

func maxNodesTotalOf(pod *corev1.Pod) (int, error) {
	for _, container := range pod.Spec.Containers {
		given := maxNodesTotalFlag.FindAllStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " "), -1)
		if len(given) == 0 {
			continue
		}
		value := given[len(given)-1][1]
		limit, err := strconv.Atoi(value)
		if err != nil {
			return 0, fmt.Errorf("the autoscaler's --max-nodes-total is %q, so nodeweir cannot keep to it: write the number itself", value)
		}
		return limit, nil
	}
	return 0, nil
}
