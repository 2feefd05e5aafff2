// Package savings says what a cluster costs, and what the same pods could run for. It
// changes nothing.
//
// It reads the cluster once (read.go) and sorts the nodes into pools (pools.go). Then it
// lets consolidation run on a copy until no move is left, lifts one constraint, and lets it
// run again (forecast.go). Each move is counted once, for one cause (causes.go).
package savings

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

// DefaultConsolidateAfter is the setting that a report suggests, unless it is asked about another.
const DefaultConsolidateAfter = 10 * time.Minute

// Input is all that a report is made from.
type Input struct {
	// Cluster is a name for the report's heading.
	Cluster string
	Now     time.Time
	Objects cluster.Objects
	// Pools are those that nodeweir manages, or would. Without any, pools are inferred from the nodes.
	Pools []status.Pool
	// PoolFlags is set if the user said where the pools are, and IsProvider if nodeweir is installed as the provider.
	PoolFlags, IsProvider bool
	// Saved is what an installed nodeweir has counted.
	Saved status.Saved
	// Blockers keep nodes from being drained, by node name.
	Blockers map[string][]Blocker
	Excess   doctor.Excess
	// Unread says what could not be read. If that includes the pods, PodsUnread is set.
	Unread     []string
	PodsUnread bool
	// forbidden are the resources that the user may not list. Unread leaves them out.
	forbidden []string
	// ConsolidateAfter is taken for the pools that do not set it. Zero means DefaultConsolidateAfter.
	ConsolidateAfter time.Duration
	// SearchTime limits how long a large cluster is searched. Zero means no limit.
	SearchTime time.Duration
}

// Blocker is an object that keeps a node from being drained.
type Blocker struct {
	// Object is a pod's workload, or the node.
	Object string
	disruption.Blocker
}

func (in *Input) isStartupTaint(taint corev1.Taint) bool {
	return in.Excess.IsStartupTaint != nil && in.Excess.IsStartupTaint(taint)
}

// Analyze makes the report.
func Analyze(ctx context.Context, in Input) (Report, error) {
	if len(in.Objects.Nodes) == 0 {
		return Report{}, errors.New("the cluster has no nodes; check --kubeconfig and --context")
	}
	in.ConsolidateAfter = cmp.Or(in.ConsolidateAfter, DefaultConsolidateAfter)
	a := newAnalysis(&in)
	report := a.describe()
	if in.PodsUnread {
		return report, nil
	}
	if err := a.markStartingNodes(ctx); err != nil {
		return Report{}, err
	}
	result, err := a.forecast(ctx)
	if err != nil {
		return Report{}, err
	}
	report.addForecast(result)
	return report, nil
}
