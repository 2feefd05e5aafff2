package compare

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// A new instance of this team takes 80 s to be of use, and holds two pods.
var red = Team{Name: "red", PodsPerNode: 2, Boot: 20 * time.Second, Delay: time.Minute}

func ran(seconds int) Pod { return Pod{Name: "red #1", Wait: time.Duration(seconds) * time.Second} }

func stuck(seconds int) Pod {
	pod := ran(seconds)
	pod.Pending = true
	return pod
}

// onSpare is a pod that was first wanted when its team had instances to spare.
func onSpare(seconds int) Pod {
	pod := ran(seconds)
	pod.Instances = 3
	return pod
}

// throttled is a pod that was first wanted 30 s before the cloud took writes again.
func throttled(seconds int) Pod {
	pod := ran(seconds)
	pod.WritesRefused = 30 * time.Second
	return pod
}

func outcomeOf(launches int, pods ...Pod) Outcome {
	return Outcome{Teams: map[string]Result{red.Name: {launches, pods}}}
}

func describe(findings []Finding) string {
	var words []string
	for _, finding := range findings {
		word := map[Measure]string{Waits: "waits", Instances: "instances"}[finding.Measure]
		if finding.BeyondNoise {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestEvaluate(t *testing.T) {
	for _, test := range []struct {
		name           string
		baseline, ours Outcome
		want           string
	}{
		{"the same", outcomeOf(1, ran(30)), outcomeOf(1, ran(30)), ""},
		{"better", outcomeOf(6, ran(90)), outcomeOf(3, ran(30)), ""},
		{"three loops later", outcomeOf(1, ran(30)), outcomeOf(1, ran(60)), ""},
		{"more than three loops later", outcomeOf(1, ran(30)), outcomeOf(1, ran(61)), "waits"},
		{"backed off", outcomeOf(1, ran(30)), outcomeOf(1, ran(330)), "waits!"},
		{"never runs", outcomeOf(1, ran(30)), outcomeOf(0, stuck(120)), "waits!"},
		{"runs on neither side", outcomeOf(1, stuck(240)), outcomeOf(1, stuck(240)), ""},
		{"one pod's gain is no excuse for another's loss", outcomeOf(2, ran(200), ran(200)), outcomeOf(2, ran(10), ran(240)), "waits"},

		{"a spare instance against a new one", outcomeOf(6, onSpare(0)), outcomeOf(4, ran(95)), ""},
		{"a spare instance against a late one", outcomeOf(6, onSpare(0)), outcomeOf(4, ran(120)), "waits"},
		{"a spare instance against one ordered after a throttle", outcomeOf(6, onSpare(0)), outcomeOf(4, throttled(120)), ""},
		{"a spare instance against one that is late even so", outcomeOf(6, onSpare(0)), outcomeOf(4, throttled(150)), "waits"},
		{"a throttle on both sides", outcomeOf(4, throttled(110)), outcomeOf(4, throttled(145)), "waits"},
		{"spare instances on both sides", outcomeOf(3, onSpare(0)), outcomeOf(3, onSpare(95)), "waits!"},

		{"one more instance", outcomeOf(1, ran(30)), outcomeOf(2, ran(30)), "instances"},
		{"more instances for a shorter wait", outcomeOf(1, ran(330)), outcomeOf(2, ran(30)), "instances"},
		{"more instances for nothing", outcomeOf(1, stuck(240)), outcomeOf(2, stuck(240)), "instances"},
		{"instances for pods left Pending", outcomeOf(0, stuck(99), stuck(99), stuck(99)), outcomeOf(2, ran(30), ran(30), ran(30)), ""},
		{"more instances than those pods need", outcomeOf(0, stuck(99), stuck(99)), outcomeOf(2, ran(30), ran(30)), "instances"},
	} {
		if got := describe(Evaluate(Case{Teams: []Team{red}}, test.baseline, test.ours)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAMissingFeatureGivesNoAllowance(t *testing.T) {
	team := red
	team.Delay = kubelet.Forever
	if got := describe(Evaluate(Case{Teams: []Team{team}}, outcomeOf(6, onSpare(0)), outcomeOf(1, stuck(200)))); got != "waits!" {
		t.Errorf("got %q", got)
	}
}

func TestNothingIsBeyondNoiseWhileObserving(t *testing.T) {
	if got := describe(Evaluate(Case{Observing: true, Teams: []Team{red}}, outcomeOf(1, ran(30)), outcomeOf(1, ran(330)))); got != "waits" {
		t.Errorf("got %q", got)
	}
}

func TestTeamsAreEvaluatedSeparately(t *testing.T) {
	c := Case{Teams: []Team{red, {Name: "blue", PodsPerNode: 1}}}
	baseline := Outcome{Teams: map[string]Result{"red": {Launches: 9}, "blue": {Launches: 1}}}
	ours := Outcome{Teams: map[string]Result{"red": {Launches: 3}, "blue": {Launches: 2}}}
	if got := Evaluate(c, baseline, ours); len(got) != 1 || got[0].Team != "blue" {
		t.Errorf("got %v, want a finding about blue", got)
	}
}

func TestConfirm(t *testing.T) {
	good, more, late, never := outcomeOf(1, ran(30)), outcomeOf(2, ran(30)), outcomeOf(1, ran(70)), outcomeOf(1, stuck(200))
	for _, test := range []struct {
		name   string
		rounds []Round
		want   string
	}{
		{"a small difference, not yet rerun", []Round{{good, more}}, ""},
		{"a large one needs no rerun", []Round{{good, never}}, "waits!"},
		{"once in three", []Round{{good, more}, {good, good}, {good, good}}, ""},
		{"twice in three", []Round{{good, more}, {good, good}, {good, more}}, "instances"},
		{"every time", []Round{{good, late}, {good, late}, {good, late}}, "waits"},
		{"two different things", []Round{{good, more}, {good, late}, {good, good}}, ""},
		{"the baseline does it too", []Round{{good, more}, {good, more}, {more, more}}, ""},
		{"a large one that only a rerun shows", []Round{{good, more}, {good, never}, {good, good}}, "waits!"},
	} {
		if got := describe(Confirm(Case{Teams: []Team{red}}, test.rounds)); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAPodWaitsWhileTooFewReplicasRun(t *testing.T) {
	var web workloadWaits
	web.scale("web", 2, Pod{})
	web.elapse(10*time.Second, 0)
	web.elapse(5*time.Second, 1)
	web.elapse(time.Minute, 2)
	web.scale("web", 0, Pod{Instances: 2})
	web.elapse(time.Minute, 0)
	web.scale("web", 3, Pod{Instances: 1})
	web.elapse(20*time.Second, 2)
	want := []Pod{
		{Name: "web #1", Wait: 10 * time.Second},
		{Name: "web #2", Wait: 15 * time.Second},
		{Name: "web #3", Wait: 20 * time.Second, Pending: true, Instances: 1},
	}
	if !slices.Equal(web.pods, want) {
		t.Errorf("got %+v, want %+v", web.pods, want)
	}
}
