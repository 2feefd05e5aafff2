package backoff

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/provider/pool"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return noon.Add(time.Duration(n) * time.Minute) }

// statusText has no transition time if since is negative.
func statusText(group, state string, since, written int) string {
	transition := "null"
	if since >= 0 {
		transition = minute(since).Format(time.RFC3339)
	}
	return fmt.Sprintf(`time: %s
nodeGroups:
- name: %s
  scaleUp:
    status: %s
    backoffInfo: {errorCode: SoldOut, errorMessage: no capacity}
    lastTransitionTime: %s
`, minute(written).Format(timeLayout), group, state, transition)
}

func newTracker() *Tracker {
	return New(func() []*pool.Pool {
		return []*pool.Pool{{ID: "a/spot", Name: "spot"}, {ID: "a/web", Name: "web"}, {ID: "b/web", Name: "web"}}
	})
}

func TestNextTry(t *testing.T) {
	const none = -1
	// A step is one read, at a minute. The pool is in backoff unless nextTry is none.
	type step struct{ at, since, nextTry int }
	for name, steps := range map[string][]step{
		"each failure doubles it, up to the maximum": {{0, 0, 5}, {5, 5, none}, {6, 6, 16}, {16, 16, none}, {17, 17, 37}, {37, 37, none}, {38, 38, 68}},
		"a try fails within one loop":                {{0, 0, 5}, {5, 0, 5}, {6, 0, 15}, {16, 0, 35}},
		"a try fails between two reads":              {{0, 0, 5}, {6, 6, 16}},
		"the group has no times":                     {{1, none, 6}, {3, none, 6}, {6, none, none}, {7, none, 17}},
		"nodeweir starts in mid-backoff":             {{20, 0, 35}},
		"three hours pass":                           {{0, 0, 5}, {5, 5, none}, {200, 200, 205}},
		"the autoscaler restarts":                    {{0, 0, 5}, {2, 2, none}, {3, 3, 8}},
	} {
		tracker := newTracker()
		for _, s := range steps {
			state := "Backoff"
			if s.nextTry == none {
				state = "InProgress"
			}
			if err := tracker.Observe(statusText("a/spot", state, s.since, s.at), Defaults, minute(s.at)); err != nil {
				t.Fatal(err)
			}
			got := tracker.Of("a/spot")
			if (got == nil) != (s.nextTry == none) || got != nil && (!got.NextTry.Equal(minute(s.nextTry)) || got.Cause != "SoldOut: no capacity") {
				t.Errorf("%s: at minute %d, got %+v, want the next try at minute %d", name, s.at, got, s.nextTry)
			}
		}
	}
}

func TestWhichStatusCounts(t *testing.T) {
	for _, c := range []struct {
		name, text, pool string
		want, fails      bool
	}{
		{"a built-in provider's name", statusText("spot", "Backoff", 9, 9), "a/spot", true, false},
		{"a built-in provider's URL", statusText("https://compute.test/zones/a/instanceGroups/spot", "Backoff", 9, 9), "a/spot", true, false},
		{"a name that two pools have", statusText("web", "Backoff", 9, 9), "b/web", false, false},
		{"an autoscaler that has stopped", statusText("a/spot", "Backoff", 0, 0), "a/spot", false, false},
		{"no status", "", "a/spot", false, false},
		{"another format", "ScaleUp: Backoff (ready=0)\n  Name: [", "a/spot", false, true},
	} {
		tracker := newTracker()
		if err := tracker.Observe(c.text, Defaults, minute(10)); (err != nil) != c.fails || (tracker.Of(c.pool) != nil) != c.want {
			t.Errorf("%s: got %+v and error %v", c.name, tracker.Of(c.pool), err)
		}
	}
}
