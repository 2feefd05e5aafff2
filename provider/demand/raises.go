package demand

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Format is the version of Raises as stored.
const Format = 1

// Storage keeps the Raises across restarts, and shares them between replicas.
type Storage interface {
	// Load returns none if none were ever saved.
	Load(ctx context.Context) (Raises, error)
	Save(ctx context.Context, raises Raises) error
}

// Raise records that a pool's minimum was raised for some pods. It is kept while any of
// them is pending, so that a pod does not get one node after another if they do not help it.
type Raise struct {
	Pool string      `json:"pool"`
	Size int         `json:"size"`
	Pods []types.UID `json:"pods"`
	Why  string      `json:"why"`
	// WrongZoneNodes is how many of the nodes the cloud may put in the wrong zone. If there are any,
	// the pods may get more.
	WrongZoneNodes int `json:"misses,omitempty"`
	// MetAt is when the pool's target was first seen at Size, or zero.
	MetAt time.Time `json:"metAt,omitzero"`
}

func (r Raise) met() bool { return !r.MetAt.IsZero() }

// isWhileStarting reports whether a time lies between the order of a met raise's nodes and the end
// of their warm-up. The order came a little before MetAt.
func (r Raise) isWhileStarting(t time.Time, p *pool.Pool) bool {
	return t.After(r.MetAt.Add(-time.Minute)) && t.Before(r.MetAt.Add(lifecycle.WarmUp(p)))
}

// launchFailed reports that the raise's nodes failed to launch, so its pods may get others. No minimum
// is raised soon after a failure, so one from just before MetAt is this raise's.
func (r Raise) launchFailed(p *pool.Pool) bool { return r.met() && r.isWhileStarting(p.FailedAt, p) }

// Raises are the raises whose pods are pending. No method modifies them.
type Raises []Raise

// updated notes which raises have been met, and drops those that no longer matter.
func (all Raises) updated(pools *pool.Snapshot, pending sets.Set[types.UID], now time.Time) Raises {
	var kept Raises
	for _, r := range all {
		r.Pods = slices.DeleteFunc(slices.Clone(r.Pods), func(uid types.UID) bool { return !pending.Has(uid) })
		p, found := pools.Get(r.Pool)
		if found && !r.met() && p.Target >= r.Size {
			r.MetAt = now.UTC().Truncate(time.Second)
		}
		if len(r.Pods) > 0 && (!found || !r.launchFailed(p)) {
			kept = append(kept, r)
		}
	}
	return kept
}

// with adds a raise for each need, in place of its pool's unmet one.
func (all Raises) with(needs []Need) Raises {
	all = slices.Clone(all)
	for _, need := range needs {
		r := Raise{Pool: need.Pool.ID, Size: need.size(), Pods: sets.List(uidsOf(need.pods())), Why: need.why(), WrongZoneNodes: need.wrongZoneNodes}
		if i := slices.IndexFunc(all, func(old Raise) bool { return old.Pool == r.Pool && !old.met() }); i >= 0 {
			all[i] = r
		} else {
			all = append(all, r)
		}
	}
	return all
}

// podsWithNodesOrdered are the pods that get no further node. A raise does not count if its nodes
// may have gone to the wrong zone. Nor does a pod's first, if other pods have taken its nodes.
func (all Raises) podsWithNodesOrdered(nodesWereTaken func(Raise) bool) sets.Set[types.UID] {
	pods, inEarlierRaise := sets.New[types.UID](), sets.New[types.UID]()
	for _, r := range all {
		if !r.met() || r.WrongZoneNodes > 0 {
			continue
		}
		taken := nodesWereTaken(r)
		for _, pod := range r.Pods {
			if !taken || inEarlierRaise.Has(pod) {
				pods.Insert(pod)
			}
			inEarlierRaise.Insert(pod)
		}
	}
	return pods
}

// wrongZoneNodes counts the nodes that may have gone to the wrong zone for any of a need's pods.
func (all Raises) wrongZoneNodes(need Need) (n int) {
	pods := uidsOf(need.pods())
	for _, r := range all {
		if r.met() && r.Pool == need.Pool.ID && pods.HasAny(r.Pods...) {
			n += r.WrongZoneNodes
		}
	}
	return n
}

func (all Raises) equal(other Raises) bool {
	return slices.EqualFunc(all, other, func(a, b Raise) bool {
		return a.Pool == b.Pool && a.Size == b.Size && a.Why == b.Why && a.WrongZoneNodes == b.WrongZoneNodes && a.MetAt.Equal(b.MetAt) && slices.Equal(a.Pods, b.Pods)
	})
}
