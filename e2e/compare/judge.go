package compare

import (
	"fmt"
	"slices"
	"time"
)

const (
	// tolerance is how much longer a pod may wait. It may just miss a loop for its
	// order, and another after a restart or a fallback; the third is for a busy machine.
	tolerance = 3 * loop
	// beyondNoise is more than the phase of a one-minute timer and of a loop can explain.
	beyondNoise = time.Minute + loop + 5*time.Second
)

// Outcome is what came of one play.
type Outcome struct {
	Teams map[string]Result
	// Lag is the most that a busy machine delayed a node, or a look at the cluster.
	Lag time.Duration
}

// Result is what came of a play for one team.
type Result struct {
	// Launches counts the machines that started, for whatever reason.
	Launches int
	// Pods are in the same order in every play of a case.
	Pods []Pod
}

// Pod is a workload's nth replica, which waits whenever n are wanted and fewer
// run. So it does not matter which pod gets which node, or how often one is recreated.
type Pod struct {
	Name string
	// Wait runs to the end of the play, if the pod never does.
	Wait time.Duration
	// Pending is whether it was still waiting when last wanted.
	Pending bool
	// Instances is how many its team had, or had ordered, when it was first wanted.
	Instances int
}

// Finding is a way in which nodeweir did worse by a team.
type Finding struct {
	Team    string
	Measure Measure
	Detail  string
	// BeyondNoise marks one that is too large to be noise.
	BeyondNoise bool
}

// Measure is what a finding is about.
type Measure string

// The measures.
const (
	Waits     Measure = "a pod waits longer"
	Instances Measure = "more machines"
)

func (f Finding) String() string { return fmt.Sprintf("%s: %s: %s", f.Team, f.Measure, f.Detail) }

func (f Finding) sameAs(other Finding) bool {
	return f.Team == other.Team && f.Measure == other.Measure
}

// Evaluate compares one play of each side.
func Evaluate(c Case, baseline, ours Outcome) []Finding {
	var findings []Finding
	for _, team := range c.Teams {
		for _, judge := range []func(Team, Result, Result) (Finding, bool){judgeWaits, judgeMachines} {
			if finding, found := judge(team, baseline.Teams[team.Name], ours.Teams[team.Name]); found {
				// With the built-in provider on both sides, either may be the one that chance backs off.
				finding.BeyondNoise = finding.BeyondNoise && !c.Observing
				findings = append(findings, finding)
			}
		}
	}
	return findings
}

// judgeWaits finds the pod that lost the most, if that is more than the tolerance.
func judgeWaits(team Team, baseline, ours Result) (worst Finding, found bool) {
	most := tolerance
	for i, pod := range ours.Pods {
		other := baseline.Pods[i]
		par := other.Wait
		// Instances that the baseline had bought for no pod give it a head start. Nobody
		// can match that without overbuying, so the pod is owed a new machine and no more.
		if other.Instances > pod.Instances {
			par = max(par, team.startup())
		}
		if lost := pod.Wait - par; lost > most {
			most, found = lost, true
			worst = Finding{team.Name, Waits, fmt.Sprintf("%s waited %s against %s", pod.Name, pod.describeWait(), other.describeWait()), lost > beyondNoise}
		}
	}
	return worst, found
}

// judgeMachines allows only the machines that hold pods which the baseline left Pending.
func judgeMachines(team Team, baseline, ours Result) (Finding, bool) {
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

// Round is one play of each side.
type Round struct{ Baseline, Ours Outcome }

// Confirm judges several rounds of a case. A play of ours is worse only if it is
// worse than every play of the baseline, whose own spread is noise. A finding
// stands if that happens twice, or once beyond noise.
func Confirm(c Case, rounds []Round) []Finding {
	var seen, confirmed []Finding
	for _, round := range rounds {
		for _, finding := range Evaluate(c, round.Baseline, round.Ours) {
			holds := true
			for _, other := range rounds {
				against := Evaluate(c, other.Baseline, round.Ours)
				i := slices.IndexFunc(against, finding.sameAs)
				holds = holds && i >= 0
				finding.BeyondNoise = finding.BeyondNoise && holds && against[i].BeyondNoise
			}
			if !holds {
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
