package status

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func TestFind(t *testing.T) {
	s := Status{Pools: []Pool{{ID: "a/web", Name: "web"}, {ID: "b/web", Name: "web"}, {ID: "eks-batch-1a", Name: "eks-batch-1a"}, {ID: "a/db", Name: "db"}}}
	for name, want := range map[string]string{
		"b/web": "b/web",
		" db ":  "a/db", //nolint:gocritic // The spaces are the case.
		"web":   `several pools are named "web", so give the ID of one: a/web, b/web`,
		"Batch": `no pool is named "Batch": did you mean eks-batch-1a?`,
		"gpu":   `no pool is named "gpu": nodeweir pools lists them`,
	} {
		found, err := s.Find(name)
		if got := found.ID; err == nil && got != want || err != nil && err.Error() != want {
			t.Errorf("%q: got %q, %v; want %s", name, got, err, want)
		}
	}
}

func TestTableShowsEachProblemOnceAndAsText(t *testing.T) {
	soldOut := Instance{State: cloud.Ordered, LaunchError: "SoldOut: none\nleft\x1b[2J"}
	var out strings.Builder
	if err := (Status{Warnings: []string{"a rule matches nothing"}, Pools: []Pool{
		{ID: "a/web", Name: "web", Max: 9, Target: 3, Type: "m5.large", Spot: true, TemplateSource: "learned",
			Instances: []Instance{soldOut, {State: cloud.Running}, {State: cloud.Ordered, LaunchError: "SoldOut: nor for this one"}}, FailingSince: noon},
		{ID: "b/web", Name: "web", Refusal: "it is another cluster's"},
	}}).WriteTable(&out); err != nil {
		t.Fatal(err)
	}
	want := `POOL   MIN  MAX  TARGET  INSTANCES             TYPE             TEMPLATE  STATE
a/web  0    9    3       1 running, 2 ordered  m5.large (spot)  learned   launches failing
b/web  0    0    0       none                  -                -         refused

warning: a rule matches nothing
a/web: launches failing since 2027-01-04T12:00:00Z: SoldOut: none left\u001b[2J (and 1 more)
b/web: refused: it is another cluster's
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyNewsIsPublished(t *testing.T) {
	at := func(now, lastCall time.Duration, faults ...string) Status {
		return Status{Time: noon.Add(now), Server: &Server{LastCall: noon.Add(lastCall)}, Faults: faults}
	}
	for name, c := range map[string]struct {
		last, next Status
		want       bool
	}{
		"the first":                      {Status{}, at(0, 0), true},
		"only another call":              {at(0, 0), at(10*time.Second, 10*time.Second), false},
		"a fault":                        {at(0, 0), at(time.Second, 0, "throttled"), true},
		"the heartbeat":                  {at(0, 0), at(heartbeat, 0), true},
		"the first call after a silence": {at(0, -time.Hour), at(time.Second, time.Second), true},
	} {
		if got := c.next.newsAfter(c.last); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
