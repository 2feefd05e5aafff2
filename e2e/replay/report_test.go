package replay

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestTotalsCoverTheSameDays(t *testing.T) {
	played := func(needed, spare float64, wait time.Duration) result {
		pods := podStats{asked: 1, waits: []time.Duration{wait}, evictions: 3}
		return result{bill: bill{needed: needed, spare: spare}, bound: needed, pods: pods, launches: 2}
	}
	text := report([]row{
		{seed: 1, subject: "a", result: played(10, 10, time.Second)},
		{seed: 1, subject: "b", result: played(10, 0, 0)},
		{seed: 2, subject: "a", result: played(30, 0, 3*time.Second)},
		{seed: 2, subject: "b", result: played(30, 0, 0)},
		{seed: 3, subject: "a", result: played(500, 0, time.Minute)},
		{seed: 3, subject: "b", err: errors.New("it exited")},
	}, []string{"a", "b"})

	const want = "total a $50.00 1.25 2.0 s 3.0 s 2 0 4 6 0% 0% 25% 0% 0% total b $40.00 1.00"
	if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
		t.Errorf("want %q in:\n%s", want, text)
	}
}
