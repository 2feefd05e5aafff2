package soak

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
)

// request is one call's leave to change a pool.
type request struct {
	add, cancel int
	named       []string
	// queues is set if nodeweir answers only once it is the request's turn to write.
	queues bool

	// permits holds one for an increase, and one for each order to cancel.
	permits []*permit
	// answered is set once the caller has stopped waiting.
	answered bool
	// follows are the requests whose callers had left before this one was made.
	follows []*request
	// refused is set once nodeweir has said that nothing came of it.
	refused bool
}

func (r *request) String() string {
	return fmt.Sprintf("add %d, cancel %d, delete %v", r.add, r.cancel, r.named)
}

// permit covers one change.
type permit struct {
	of     *request
	covers *change
}

// change is an increase, or the cancellation of one order. A write does not say
// which request it serves, so a change keeps every permit that could be its own.
type change struct{ candidates []*permit }

// match finds the change a permit, if need be by moving other changes to other
// permits. It fails only if there is no way to give each change its own.
func (c *change) match(tried map[*permit]bool) bool {
	for _, p := range c.candidates {
		if tried[p] || p.of.refused {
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
	r.follows = rs.where(func(other *request) bool { return other.answered })
	*rs = append(*rs, r)
}

// answer takes in how a call ended, and reports false if that leaves a change uncovered.
//
// A write may outlive its caller, but writes take turns, and one whose caller
// has left does not begin. So it is over once a later request has had its turn.
func (rs *requests) answer(r *request, code codes.Code, hurried bool) bool {
	r.answered = true
	if hurried || code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return true
	}
	hadTurn := r.queues && (code == codes.OK || code == codes.OutOfRange || code == codes.FailedPrecondition)
	*rs = rs.where(func(other *request) bool { return other != r && (!hadTurn || !slices.Contains(r.follows, other)) })

	// A deletion can fail for its machines and still cancel its orders.
	r.refused = code != codes.OK && len(r.named) == 0
	return !r.refused || !slices.ContainsFunc(r.permits, func(p *permit) bool {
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
func (rs requests) cover(n int) bool {
	for range n {
		if c := (&change{rs.permits()}); !c.match(map[*permit]bool{}) {
			return false
		}
	}
	return true
}
