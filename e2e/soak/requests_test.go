package soak

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
)

// request is one provider call that authorizes changes to a pool.
type request struct {
	add, cancel int
	named       []string
	// waitsForWriteLock is set if nodeweir responds only after taking the pool's write lock.
	waitsForWriteLock bool

	// permits holds one for an increase, and one for each order to cancel.
	permits []*permit
	// launches holds one for each instance of an increase, since that may be launched zone by zone.
	launches []*permit
	// answered is set once the caller has stopped waiting.
	answered bool
	// follows are the requests whose callers had stopped waiting before this one was made.
	follows []*request
	// rejected is set once nodeweir has responded that it changed nothing.
	rejected bool
}

func (r *request) String() string {
	return fmt.Sprintf("add %d, cancel %d, delete %v", r.add, r.cancel, r.named)
}

// permit authorizes one change.
type permit struct {
	of     *request
	covers *change
}

// change is an increase, or the cancellation of one order. A write does not say
// which request it serves, so a change keeps every permit that could be its own.
type change struct{ candidates []*permit }

// match assigns the change a permit, moving other changes to other permits if necessary (an
// augmenting path in a bipartite matching). It fails only if the changes cannot each have a permit
// of their own.
func (c *change) match(tried map[*permit]bool) bool {
	for _, p := range c.candidates {
		if tried[p] || p.of.rejected {
			continue
		}
		tried[p] = true
		if p.covers == nil || p.covers.match(tried) {
			p.covers = c
			return true
		}
	}
	return false
}

// requests are those of one pool that may yet lead to a write.
type requests []*request

func (rs *requests) open(r *request) {
	for range min(r.add, 1) + r.cancel {
		r.permits = append(r.permits, &permit{of: r})
	}
	for range r.add {
		r.launches = append(r.launches, &permit{of: r})
	}
	r.follows = rs.where(func(other *request) bool { return other.answered })
	*rs = append(*rs, r)
}

// answer records how a call ended, and reports false if that leaves a change without a permit.
//
// A write may outlive its caller. But a pool's writes are serialized, and one whose caller has
// left does not begin. So it has finished once a later request has held the write lock.
func (rs *requests) answer(r *request, code codes.Code, nearDeadline bool) bool {
	r.answered = true
	if nearDeadline || code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return true
	}
	heldWriteLock := r.waitsForWriteLock && (code == codes.OK || code == codes.OutOfRange || code == codes.FailedPrecondition)
	*rs = rs.where(func(other *request) bool { return other != r && (!heldWriteLock || !slices.Contains(r.follows, other)) })

	// A deletion can fail for its instances and still cancel its orders.
	r.rejected = code != codes.OK && len(r.named) == 0
	return !r.rejected || !slices.ContainsFunc(slices.Concat(r.permits, r.launches), func(p *permit) bool {
		return p.covers != nil && !p.covers.match(map[*permit]bool{})
	})
}

func (rs requests) where(keep func(*request) bool) requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r *request) bool { return !keep(r) })
}

func (rs requests) increases(atLeast int) requests {
	return rs.where(func(r *request) bool { return r.add >= max(1, atLeast) })
}

func (rs requests) cancellations() requests {
	return rs.where(func(r *request) bool { return r.cancel > 0 })
}

func (rs requests) name(instance string) bool {
	return slices.ContainsFunc(rs, func(r *request) bool { return slices.Contains(r.named, instance) })
}

func (rs requests) largestIncrease() (n int) {
	for _, r := range rs {
		n = max(n, r.add)
	}
	return n
}

func (rs requests) permits() (all []*permit) {
	for _, r := range rs {
		all = append(all, r.permits...)
	}
	return all
}

// cover reports whether the requests have permits for n more changes.
func (rs requests) cover(n int) bool { return cover(rs.permits(), n) }

// coverLaunches is cover for instances that are launched in a zone.
func (rs requests) coverLaunches(n int) bool {
	var permits []*permit
	for _, r := range rs {
		permits = append(permits, r.launches...)
	}
	return cover(permits, n)
}

func cover(permits []*permit, n int) bool {
	for range n {
		if c := (&change{permits}); !c.match(map[*permit]bool{}) {
			return false
		}
	}
	return true
}
