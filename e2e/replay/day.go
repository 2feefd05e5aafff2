// Package replay is a benchmark. It plays generated days of services, bursts and
// jobs against Cluster Autoscaler, Karpenter and nodeweir, and measures each one's
// bill, pod waits and evictions. docs/replay.md describes the method.
package replay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// These times are real ones, and are the same for every subject.
const (
	// hour is how long one hour of a day takes to play.
	hour      = 25 * time.Second
	dayLength = 24 * hour
	// bootTime is the time from an instance's launch to its Ready node.
	bootTime = 15 * time.Second
	// unneededTime is how long a node must be removable before a subject may remove it.
	// It is the shortest that all can have: see consolidateAfter in karpenter.go.
	unneededTime = 15 * time.Second
)

// day is the demand that every subject is given. Its times count from midnight.
type day struct {
	services []service
	jobs     []job
}

// spread is a service's topology spread constraints.
type spread string

const (
	noSpread       spread = "no spread"
	overZones      spread = "spread over zones"
	preferHosts    spread = "spread over zones, and preferably over hosts"
	overZonesHosts spread = "spread over zones and hosts"
)

// service is a Deployment.
type service struct {
	name     string
	requests resources
	spread   spread
	// maxUnavailable, unless empty, gives it a PodDisruptionBudget.
	maxUnavailable string
	// scalings are in the order of their times, and the first is at midnight.
	scalings []scaling
}

type scaling struct {
	at       time.Duration
	replicas int
}

// job is a Job whose pods all start together.
type job struct {
	name        string
	requests    resources
	pods        int
	at, runTime time.Duration
	// protected pods carry the annotations that keep each subject from evicting them.
	protected bool
}

const (
	burstsPerDay = 3
	jobsPerDay   = 6
	// scalingPeriod is how often a service follows its daily curve.
	scalingPeriod = 2 * hour
)

// spreads has an entry for each service of a day. The mix is fixed, so that days are comparable.
var spreads = []spread{noSpread, noSpread, noSpread, overZones, overZones, overZones, overZones, preferHosts, preferHosts, overZonesHosts}

// generate returns the same day for the same seed.
func generate(seed int64) day {
	random := generator{rand.New(rand.NewPCG(uint64(seed), 0))}
	var d day
	bursting := random.Perm(len(spreads))[:burstsPerDay]
	for i, spread := range spreads {
		d.services = append(d.services, random.service(fmt.Sprintf("service-%d", i), spread, slices.Contains(bursting, i)))
	}
	for i := range jobsPerDay {
		d.jobs = append(d.jobs, random.job(fmt.Sprintf("job-%d", i), i%2 == 0))
	}
	return d
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) between(low, high float64) float64 { return low + (high-low)*g.Float64() }

func (g generator) hours(low, high float64) time.Duration {
	return time.Duration(g.between(low, high) * float64(hour)).Round(time.Second)
}

// requests has one of the amounts of CPU, and 1 to 8 GiB for each core.
func (g generator) requests(milliCPUs ...int) resources {
	milliCPU := pick(g, milliCPUs...)
	return resources{milliCPU, milliCPU * pick(g, 1, 2, 2, 4, 4, 8) * 1024 / 1000}
}

// service follows a cosine with its peak in the afternoon. A burst multiplies that for a few hours.
func (g generator) service(name string, spread spread, bursts bool) service {
	s := service{name: name, requests: g.requests(100, 250, 500, 500, 1000, 1000, 1500, 2000), spread: spread, maxUnavailable: pick(g, "", "1", "25%")}
	mostReplicas := 20.0
	if spread == overZonesHosts {
		// A larger one would decide the whole bill, since it can cost a node for each replica.
		mostReplicas = 6
	}
	peak := min(g.between(6000, 14000)/float64(s.requests.milliCPU), mostReplicas)
	peakAt, trough := g.hours(12, 16), g.between(0.2, 0.5)

	times := []time.Duration{0}
	for at := g.hours(0.5, 2.5); at < dayLength-hour; at += scalingPeriod {
		times = append(times, at)
	}
	var burstStart, burstEnd time.Duration
	if bursts {
		burstStart = g.hours(2, 19)
		burstEnd = burstStart + g.hours(2, 4)
		times = append(times, burstStart, burstEnd)
	}
	burstFactor := g.between(2, 3)
	slices.Sort(times)

	for _, at := range slices.Compact(times) {
		daylight := (1 + math.Cos(2*math.Pi*float64(at-peakAt)/float64(dayLength))) / 2
		load := peak * (trough + (1-trough)*daylight) * g.between(0.9, 1.1)
		if burstStart <= at && at < burstEnd {
			load *= burstFactor
		}
		if replicas := max(2, int(math.Round(load))); replicas != s.replicasAt(at) {
			s.scalings = append(s.scalings, scaling{at, replicas})
		}
	}
	return s
}

// job is early enough to finish by midnight even if it starts late.
func (g generator) job(name string, protected bool) job {
	j := job{name: name, requests: g.requests(500, 1000, 2000, 3000), at: g.hours(1, 17), runTime: g.hours(1.5, 4), protected: protected}
	j.pods = int(g.between(6000, 20000)) / j.requests.milliCPU
	return j
}

func (s service) replicasAt(at time.Duration) int {
	replicas := 0
	for _, scaling := range s.scalings {
		if scaling.at <= at {
			replicas = scaling.replicas
		}
	}
	return replicas
}

// demandAt is what the pods request at a time, if none has ever had to wait.
func (d day) demandAt(at time.Duration) resources {
	var total resources
	for _, s := range d.services {
		total = total.plus(s.requests.times(s.replicasAt(at)))
	}
	for _, j := range d.jobs {
		if j.at <= at && at < j.at+j.runTime {
			total = total.plus(j.requests.times(j.pods))
		}
	}
	return total
}

// changes are the times at which demand changes, in order, with both midnights.
func (d day) changes() []time.Duration {
	times := []time.Duration{0, dayLength}
	for _, s := range d.services {
		for _, scaling := range s.scalings {
			times = append(times, scaling.at)
		}
	}
	for _, j := range d.jobs {
		times = append(times, j.at, j.at+j.runTime)
	}
	slices.Sort(times)
	return slices.Compact(times)
}

// newPods counts the pods that the day asks for, beyond those that it starts with.
func (d day) newPods() int {
	count := 0
	for _, s := range d.services {
		for i, scaling := range s.scalings[1:] {
			count += max(0, scaling.replicas-s.scalings[i].replicas)
		}
	}
	for _, j := range d.jobs {
		count += j.pods
	}
	return count
}

// inHours converts a real time to hours of the day.
func inHours(d time.Duration) float64 { return float64(d) / float64(hour) }
