package replay

import (
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestASeedFixesTheDay(t *testing.T) {
	if !reflect.DeepEqual(generate(7), generate(7)) {
		t.Error("one seed gave two days")
	}
	if reflect.DeepEqual(generate(7), generate(8)) {
		t.Error("two seeds gave one day")
	}
}

func TestDaysCanBePlayed(t *testing.T) {
	fits := func(requests resources) bool {
		return slices.ContainsFunc(catalogue, func(t instanceType) bool { return requests.shareOf(t.room()) <= 1 })
	}
	for seed := range int64(500) {
		d := generate(seed)
		if times := d.changes(); times[0] != 0 || times[len(times)-1] != dayLength {
			t.Errorf("seed %d: demand changes from %s to %s, outside the day", seed, times[0], times[len(times)-1])
		}
		for _, s := range d.services {
			ordered := slices.IsSortedFunc(s.scalings, func(a, b scaling) int { return int(a.at - b.at) })
			if !fits(s.requests) || !ordered || s.replicasAt(0) < 2 {
				t.Errorf("seed %d: cannot play %+v", seed, s)
			}
		}
		for _, j := range d.jobs {
			if !fits(j.requests) || j.pods < 1 || j.at <= 0 || j.at+j.runTime+3*bootTime > dayLength {
				t.Errorf("seed %d: cannot play %+v", seed, j)
			}
		}
	}
}

func TestDaysAreBusierThanNights(t *testing.T) {
	for seed := range int64(100) {
		d := generate(seed)
		if night, afternoon := d.demandAt(0), d.demandAt(14*hour); 2*afternoon.milliCPU < 3*night.milliCPU {
			t.Errorf("seed %d: demand is %s at night, and only %s in the afternoon", seed, night, afternoon)
		}
	}
}

// smallDay has a service that grows and shrinks twice, and a job from 6:00 to 8:00.
func smallDay(requests resources) day {
	return day{
		services: []service{{requests: requests, scalings: []scaling{{0, 2}, {4 * hour, 5}, {12 * hour, 1}, {20 * hour, 2}}}},
		jobs:     []job{{requests: requests, pods: 10, at: 6 * hour, runTime: 2 * hour}},
	}
}

func TestDemand(t *testing.T) {
	requests := resources{100, 300}
	d := smallDay(requests)
	for at, pods := range map[time.Duration]int{0: 2, 4*hour - 1: 2, 4 * hour: 5, 6 * hour: 15, 8 * hour: 5, 12 * hour: 1, dayLength: 2} {
		if got, want := d.demandAt(at), requests.times(pods); got != want {
			t.Errorf("demand at %.2fh is %s, want %s", inHours(at), got, want)
		}
	}
	if got, want := d.newPods(), 3+1+10; got != want {
		t.Errorf("the day asks for %d pods, want %d", got, want)
	}
}
