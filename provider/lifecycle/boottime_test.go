package lifecycle

import (
	"maps"
	"testing"
	"time"
)

func TestAPoolWithNoBootTimeGetsThatOfAllPools(t *testing.T) {
	ordered := time.Now()
	booted := func(seconds int, seen bool) *Member {
		m := &Member{}
		m.SeenRegistering, m.OrderedAt, m.StartedAt = seen, ordered, ordered.Add(time.Duration(seconds)*time.Second)
		return m
	}
	broken := booted(10, true)
	broken.BrokeWhileStarting = true
	s := Snapshot{members: map[string][]*Member{
		"quick":  {booted(20, true), booted(90, true), booted(30, true)},
		"slow":   {booted(300, true), booted(300, true)},
		"unseen": {booted(3600, false), broken},
	}}
	want := map[string]time.Duration{"quick": 30 * time.Second, "slow": 5 * time.Minute, "unseen": 90 * time.Second}
	if got := s.BootTimes(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
