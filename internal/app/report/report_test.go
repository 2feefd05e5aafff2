package report

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func TestTableShowsEachProblemOnceAndAsText(t *testing.T) {
	soldOut := status.Instance{State: "ordered", LaunchError: "SoldOut: none\nleft\x1b[2J"}
	var out strings.Builder
	if err := WriteTable(&out, status.Status{Conditions: status.Conditions{Warnings: condition.List{{Message: "a rule matches nothing", Fix: "remove it"}}}, Pools: []status.Pool{
		{ID: "a/web", Name: "web", Max: 9, Target: 3, Type: "m5.large", CapacityType: "spot", Price: &status.Price{Hourly: 0.03648, Estimated: true}, TemplateSource: "learned",
			Instances: []status.Instance{soldOut, {State: "running"}, {State: "ordered", LaunchError: "SoldOut: nor for this one"}}, FailingSince: noon},
		{ID: "b/web", Name: "web", Conditions: status.Conditions{Refusal: condition.Condition{Message: "it is another cluster's"}}},
	}}); err != nil {
		t.Fatal(err)
	}
	want := `POOL   MIN  MAX  TARGET  INSTANCES             TYPE      CAPACITY  PRICE/HOUR          TEMPLATE  STATE
a/web  0    9    3       1 running, 2 ordered  m5.large  spot      $0.0365 (estimate)  learned   launches failing
b/web  0    0    0       none                  -         -         -                   -         refused

warning: a rule matches nothing; remove it
a/web: launches failing since 2027-01-04T12:00:00Z: SoldOut: none left\u001b[2J (and 1 more)
b/web: refused: it is another cluster's
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestTableShowsMovesAndBlockedNodes(t *testing.T) {
	for want, moves := range map[string]disruption.ConsolidationReport{
		"\nnext move: unknown until the autoscaler calls nodeweir\n": {},
		"\nmove in progress: removing node a\\u001b\nmove in progress: removing node b\nnext move: none\n\nwarning: node c cannot be drained; wait\n": {
			Moves: []string{"removing node a\x1b", "removing node b"}, Next: "none", Blocked: condition.List{{Message: "node c cannot be drained", Fix: "wait"}},
		},
	} {
		var s status.Status
		AddConsolidation(&s, moves)
		var out strings.Builder
		if err := WriteTable(&out, s); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff("No pools.\n"+want, out.String()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAMoveCannotFillTheStoredStatus(t *testing.T) {
	long := strings.Repeat("x", 2*phrase.MaxTextBytes)
	stored := withSafeMessages(status.Status{Server: &status.Server{}, Consolidation: &status.Consolidation{InProgress: []string{long}, Next: long}}).Consolidation
	if len(stored.Next) > phrase.MaxTextBytes || len(stored.InProgress[0]) > phrase.MaxTextBytes {
		t.Errorf("stored %d and %d bytes", len(stored.Next), len(stored.InProgress[0]))
	}
}

func TestOnlyChangesAndHeartbeatsArePublished(t *testing.T) {
	at := func(now, lastCall time.Duration, faults ...condition.Condition) status.Status {
		return status.Status{Time: noon.Add(now), Server: &status.Server{LastCall: noon.Add(lastCall)}, Conditions: status.Conditions{Faults: faults}}
	}
	for name, c := range map[string]struct {
		last, next status.Status
		want       bool
	}{
		"the first":                      {status.Status{}, at(0, 0), true},
		"only another call":              {at(0, 0), at(10*time.Second, 10*time.Second), false},
		"a fault":                        {at(0, 0), at(time.Second, 0, condition.Condition{Message: "throttled"}), true},
		"the heartbeat":                  {at(0, 0), at(status.HeartbeatInterval, 0), true},
		"the first call after a silence": {at(0, -time.Hour), at(time.Second, time.Second), true},
	} {
		if got := needsPublishing(c.next, c.last); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
