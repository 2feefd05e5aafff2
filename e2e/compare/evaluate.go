package compare

import (
	"fmt"
	"slices"
	"time"
)

const (
	// tolerance is how much longer a pod may wait. It may just miss one loop for its scale-up, and
	// another after a restart or a fallback. The third is for a busy test machine.
	tolerance = 3 * scanInterval
	// maxNoise is more than the phase of a one-minute timer and of a loop can explain.
	maxNoise = time.Minute + scanInterval + 5*time.Second
)

// Outcome is the result of running a case against one side.
type Outcome struct {
	Teams map[string]Result
	// Lag is the most that a busy test machine delayed a node or a sample.
	Lag time.Duration
}

// Result is one team's part of an Outcome.
type Result struct {
	// Launches counts the instances that started, for whatever reason.
	Launches int
	// Pods are in the same order in every run of a case.
	Pods []Pod
}

// Pod is a workload's nth replica, which waits whenever n are wanted and fewer
// run. So it does not matter which pod gets which node, or how often one is recreated.
type Pod struct {
	Name string
	// Wait lasts to the end of the run if the pod never starts.
	Wait time.Duration
	// Pending is whether it was still waiting when last wanted.
	Pending bool
	// Instances is how many its team had, or had ordered, when it was first wanted.
	Instances int
	// WritesRefused is how long the cloud went on refusing all writes after that.
	WritesRefused time.Duration
}

// Finding is a way in which nodeweir did worse than the baseline for a team.
type Finding struct {
	Team    string
	Measure Measure
	Detail  string
	// BeyondNoise marks a difference that is too large to be chance, and so needs no rerun.
	BeyondNoise bool
}

// Measure is what a finding is about.
type Measure string

// The measures.
const (
	Waits     Measure = "a pod waits longer"
	Instances Measure = "more instances"
)

func (f Finding) String() string { return fmt.Sprintf("%s: %s: %s", f.Team, f.Measure, f.Detail) }

func (f Finding) sameAs(other Finding) bool {
	return f.Team == other.Team && f.Measure == other.Measure
}

// Evaluate compares one run of each side.
func Evaluate(c Case, baseline, ours Outcome) []Finding {
	var findings []Finding
	for _, team := range c.Teams {
		for _, compare := range []func(Team, Result, Result) (Finding, bool){compareWaits, compareLaunches} {
			if finding, found := compare(team, baseline.Teams[team.Name], ours.Teams[team.Name]); found {
				// With the built-in provider on both sides, either side may go into backoff by
				// chance.
				finding.BeyondNoise = finding.BeyondNoise && !c.Observing
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

// compareWaits finds the pod that lost the most, if that is more than the tolerance.
func compareWaits(team Team, baseline, ours Result) (worst Finding, found bool) {
	most := tolerance
	for i, pod := range ours.Pods {
		other := baseline.Pods[i]
		allowedWait := other.Wait
		// Instances that the baseline launched for no pod give it a head start that only more
		// waste could match. So the pod may wait as long as a new instance takes to start,
		// from when one can be ordered.
		if other.Instances > pod.Instances {
			allowedWait = max(allowedWait, pod.WritesRefused+team.startup())
		}
		if lost := pod.Wait - allowedWait; lost > most {
			most, found = lost, true
			worst = Finding{team.Name, Waits, fmt.Sprintf("%s waited %s against %s", pod.Name, pod.describeWait(), other.describeWait()), lost > maxNoise}
		}
	}
	return worst, found
}

// compareLaunches allows extra instances only for pods that the baseline left Pending.
func compareLaunches(team Team, baseline, ours Result) (Finding, bool) {
	served := 0
	for i, pod := range ours.Pods {
		if baseline.Pods[i].Pending && !pod.Pending {
			served++
		}
	}
	detail := fmt.Sprintf("launched %d against %d", ours.Launches, baseline.Launches)
	allowed := (served + team.PodsPerNode - 1) / team.PodsPerNode
	if allowed > 0 {
		detail += fmt.Sprintf(", and needed %d for pods that the baseline left Pending", allowed)
	}
	return Finding{Team: team.Name, Measure: Instances, Detail: detail}, ours.Launches > baseline.Launches+allowed
}

// Round is one run of each side.
type Round struct{ Baseline, Ours Outcome }

// Confirm evaluates several rounds of a case. A run with nodeweir is worse only if it is worse
// than every run of the baseline, which itself varies. A finding is confirmed if that happens
// twice, or once by more than noise.
func Confirm(c Case, rounds []Round) []Finding {
	var seen, confirmed []Finding
	for _, round := range rounds {
		for _, finding := range Evaluate(c, round.Baseline, round.Ours) {
			inEveryRound := true
			for _, other := range rounds {
				against := Evaluate(c, other.Baseline, round.Ours)
				i := slices.IndexFunc(against, finding.sameAs)
				inEveryRound = inEveryRound && i >= 0
				finding.BeyondNoise = finding.BeyondNoise && inEveryRound && against[i].BeyondNoise
			}
			if !inEveryRound {
				continue
			}
			if (finding.BeyondNoise || slices.ContainsFunc(seen, finding.sameAs)) && !slices.ContainsFunc(confirmed, finding.sameAs) {
				confirmed = append(confirmed, finding)
			}
			seen = append(seen, finding)
		}
	}
	return confirmed
}

func (p Pod) describeWait() string {
	if p.Pending {
		return seconds(p.Wait) + " (still Pending)"
	}
	return seconds(p.Wait)
}
