package pool

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var start = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// group makes a group from a list of IDs: "a" is running, "a?" is an order and "a-" is being deleted.
func group(target int, instances string) cloud.Group {
	g := cloud.Group{Target: target}
	for _, id := range strings.Fields(instances) {
		state := cloud.Running
		switch id[len(id)-1] {
		case '?':
			state = cloud.Ordered
		case '-':
			state = cloud.Deleting
		}
		g.Instances = append(g.Instances, cloud.Instance{ID: strings.TrimRight(id, "?-"), State: state})
	}
	return g
}

// event is something that happens to a group at the time start.
type event func(*groupState)

func wasRead(target int, instances string) event {
	return func(s *groupState) { s.applyRead(group(target, instances), start) }
}

func applied(delta int, deleted ...string) event {
	return func(s *groupState) { s.addConfirmed(delta, deleted, start) }
}

func replyLost(delta int, deleted ...string) event {
	return func(s *groupState) { s.addUnconfirmed(delta, deleted, start) }
}

// In each case the group first has target 3 and the instances a, b and c. Then the
// events happen, some time passes, and the group is read.
var correctReadCases = []struct {
	name   string
	events []event
	after  time.Duration
	read   cloud.Group

	want     cloud.Group
	stale    bool
	unlisted []string
	// These are the fields of the uncertainty.
	maybeAdded, maybeCancelled int
	maybeTerminated            []string
}{
	{
		name: "with no pending write, the read is believed",
		read: group(1, "a"), want: group(1, "a"),
	},
	{
		name:   "an increase in flight is not yet part of the believedState",
		events: []event{func(s *groupState) { s.setInFlight(2) }},
		read:   group(3, "a b c"), want: group(3, "a b c"),
	},

	// Confirmed writes override the reads that predate them.
	{
		name:   "a read that shows the write is believed",
		events: []event{applied(+2)},
		read:   group(5, "a b c d"), want: group(5, "a b c d"),
	},
	{
		name:   "the target that a write replaced is stale",
		events: []event{applied(+2)}, after: maxReadLag,
		read: group(3, "a b c"), want: group(5, "a b c"), stale: true,
	},
	{
		name:   "once the write has expired, that target is someone else's change",
		events: []event{applied(+2)}, after: maxReadLag + time.Second,
		read: group(3, "a b c"), want: group(3, "a b c"),
	},
	{
		name:   "a target between two writes is stale",
		events: []event{applied(+2), applied(+1)}, after: time.Minute,
		read: group(5, "a b c"), want: group(6, "a b c"), stale: true,
	},
	{
		name:   "a target that a later write restored is not stale",
		events: []event{applied(+2), applied(-2)},
		read:   group(3, "a b c"), want: group(3, "a b c"),
	},
	{
		name:   "a lagging replica does not undo what another has shown",
		events: []event{applied(+2), wasRead(5, "a b c d")}, after: usualReadLag,
		read: group(3, "a b c"), want: group(5, "a b c d"), stale: true, unlisted: []string{"d"},
	},
	{
		name:   "soon after a read has shown the write, no replica lags",
		events: []event{applied(+2), wasRead(5, "a b c d")}, after: usualReadLag + time.Second,
		read: group(3, "a b c"), want: group(3, "a b c"),
	},
	{
		name:   "a deleted instance that is still listed is being deleted",
		events: []event{applied(-1, "a")},
		read:   group(3, "a b c"), want: group(2, "a- b c"), stale: true,
	},
	{
		name:   "a target from the middle of a deletion is stale",
		events: []event{applied(-2, "a", "b")},
		read:   group(2, "a- b c"), want: group(1, "a- b- c"), stale: true,
	},
	{
		name:   "a target from the middle of a cancellation is stale",
		events: []event{wasRead(6, "a b c"), func(s *groupState) { s.addConfirmed(-1, nil, start, 3) }},
		read:   group(3, "a b c"), want: group(5, "a b c"), stale: true,
	},

	// Someone else may write to the group too.
	{
		name:   "a target that no write replaced is believed",
		events: []event{applied(+2)},
		read:   group(7, "a b c"), want: group(7, "a b c"),
	},
	{
		name:   "a stale read does not undo someone else's later change",
		events: []event{applied(+2), wasRead(7, "a b c")},
		read:   group(3, "a b c"), want: group(7, "a b c"), stale: true,
	},
	{
		name:   "just after an increase, any lower target is stale",
		events: []event{applied(+2)}, after: usualReadLag - time.Second,
		read: group(4, "a b c"), want: group(5, "a b c"), stale: true,
	},
	{
		name:   "a little later, that lower target is believed",
		events: []event{applied(+2)}, after: usualReadLag,
		read: group(4, "a b c"), want: group(4, "a b c"),
	},
	{
		name:   "a target that was taken for stale stays so after the next write",
		events: []event{applied(+1), wasRead(4, "a b c"), wasRead(3, "a b c"), applied(+1)}, after: time.Minute,
		read: group(3, "a b c"), want: group(5, "a b c"), stale: true,
	},
	{
		name:   "live instances prove that a higher target was restored",
		events: []event{applied(+2), applied(-2)},
		read:   group(5, "a b c d e"), want: group(5, "a b c d e"), stale: true,
	},

	// Unconfirmed writes change only the uncertainty.
	{
		name:   "an unconfirmed increase may have raised the target",
		events: []event{replyLost(+2)},
		read:   group(3, "a b c"), want: group(3, "a b c"), maybeAdded: 2,
	},
	{
		name:   "unconfirmed increases do not add up",
		events: []event{replyLost(+2), replyLost(+3)},
		read:   group(3, "a b c"), want: group(3, "a b c"), maybeAdded: 3,
	},
	{
		name:   "a later deletion lowers the target either way",
		events: []event{replyLost(+2), applied(-1, "a")},
		read:   group(2, "a- b c"), want: group(2, "a- b c"), maybeAdded: 2,
	},
	{
		name:   "a read that shows the increase removes the uncertainty",
		events: []event{replyLost(+2)},
		read:   group(5, "a b c"), want: group(5, "a b c"),
	},
	{
		name:   "that uncertainty does not return when the target falls",
		events: []event{replyLost(+2), wasRead(5, "a b c")},
		read:   group(4, "a b c"), want: group(4, "a b c"),
	},
	{
		name:   "an unconfirmed deletion may have removed instances and orders",
		events: []event{wasRead(4, "a b c d?"), replyLost(-2, "a", "d")},
		read:   group(4, "a b c d?"), want: group(4, "a b c d?"), maybeTerminated: []string{"a"}, maybeCancelled: 1,
	},
	{
		name:   "a read that shows the deletion removes the uncertainty",
		events: []event{replyLost(-1, "a")},
		read:   group(2, "a- b c"), want: group(2, "a- b c"),
	},
	{
		name:   "unconfirmed cancellations add up, to at most the orders that there are",
		events: []event{wasRead(6, "a b c"), replyLost(-2), replyLost(-2)},
		read:   group(6, "a b c"), want: group(6, "a b c"), maybeCancelled: 3,
	},
	{
		name:   "unconfirmed writes expire",
		events: []event{wasRead(4, "a b c"), replyLost(+2), replyLost(-1), replyLost(-1, "a")}, after: maxReadLag + time.Second,
		read: group(4, "a b c"), want: group(4, "a b c"),
	},
}

func TestCorrectRead(t *testing.T) {
	for _, c := range correctReadCases {
		t.Run(c.name, func(t *testing.T) {
			var s groupState
			for _, happen := range append([]event{wasRead(3, "a b c")}, c.events...) {
				happen(&s)
			}
			now, instances, writes := start.Add(c.after), slices.Clone(c.read.Instances), slices.Clone(s.writes)

			b := correctRead(c.read, s.believedState, s.writes, now)
			u := (&groupState{b, s.writes}).uncertainty(now)
			if !reflect.DeepEqual(b.group, c.want) {
				t.Errorf("believed target %d with %v, want %d with %v", b.group.Target, b.group.Instances, c.want.Target, c.want.Instances)
			}
			if b.lastReadStale != c.stale || !b.missingFromRead.Equal(sets.New(c.unlisted...)) {
				t.Errorf("stale = %t and unlisted = %v, want %t and %v", b.lastReadStale, b.missingFromRead, c.stale, c.unlisted)
			}
			want := uncertainty{maybeAdded: c.maybeAdded, maybeTerminated: sets.New(c.maybeTerminated...), maybeCancelled: c.maybeCancelled}
			if !reflect.DeepEqual(u, want) {
				t.Errorf("uncertainty = %+v, want %+v", u, want)
			}
			if !slices.Equal(c.read.Instances, instances) || !reflect.DeepEqual(s.writes, writes) {
				t.Error("correctRead modified its arguments")
			}

			// groupState.uncertainty relies on this.
			again := correctRead(b.group, b, s.writes, now)
			if u := (&groupState{again, s.writes}).uncertainty(now); !reflect.DeepEqual(again.group, b.group) || !reflect.DeepEqual(u, want) {
				t.Errorf("the believedState, read again, gives %+v and %+v", again.group, u)
			}
		})
	}
}

func TestPendingWritesAreDroppedByALaterRead(t *testing.T) {
	var s groupState
	for _, happen := range []event{wasRead(3, "a b c"), applied(+1), replyLost(+2), replyLost(-1, "a")} {
		happen(&s)
	}
	s.applyRead(group(4, "a b c"), start.Add(maxReadLag+time.Second))
	if len(s.writes) > 0 {
		t.Errorf("writes = %+v, want none", s.writes)
	}
}
