package status

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeweir/nodeweir/internal/condition"
)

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

func TestJSONHasConditionsBothTypedAndAsText(t *testing.T) {
	throttled := condition.New(condition.ReadFailed, "a <b> failed", "try again")
	c := Conditions{Refusal: condition.New(condition.GroupDeleting, "it is being deleted", ""), Faults: condition.List{throttled}, Warnings: condition.List{throttled}}
	want := Status{Conditions: c, Pools: []Pool{{Conditions: c}, {}}, Server: &Server{Guard: Guard{Conditions: c}}}
	data, err := marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range []string{
		`"refusal":"it is being deleted","faults":["a <b> failed; try again"],"warnings":["a <b> failed; try again"]`,
		`"conditions":{"refusal":{"reason":"GroupDeleting","message":"it is being deleted"},"faults":[{"reason":"ReadFailed","message":"a <b> failed","fix":"try again"}]`,
	} {
		if n := strings.Count(string(data), part); n != 3 {
			t.Errorf("got %s %d times, want it on the status, one pool and the guard: %s", part, n, data)
		}
	}
	var got Status
	if err := json.Unmarshal(data, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
