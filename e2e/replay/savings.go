package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/internal/app/savings"
)

// A cluster is at rest once no instance and no pod has come or gone for a time.
const (
	// autoscalerRest spans a node's unneeded time and several of the autoscaler's loops.
	autoscalerRest = 3 * unneededTime
	// consolidationRest is longer than the smallest saving has to wait, which is six times consolidateAfter.
	consolidationRest = 8 * unneededTime
	// restTimeout is long because only a failure waits it out.
	restTimeout = 30 * time.Minute
)

// prediction is a savings report, and what consolidation then did.
type prediction struct {
	seed   int64
	report savings.Report
	// inferred is the report of someone who has not installed nodeweir.
	inferred savings.Report
	// before and after come from the simulated cloud, and not from nodeweir.
	before, after fleetSize
	err           error
}

// fleetSize is the catalogue's instances, and their cost in US dollars an hour.
type fleetSize struct {
	nodes int
	cost  float64
}

func (p prediction) achieved() float64 { return p.before.cost - p.after.cost }

// predict takes the report on a seed's frozen day, and then turns consolidation on. The cluster is
// what the autoscaler leaves of the day, or else a copy of the one in the directory from.
func predict(ctx context.Context, seed int64, dir, from string) prediction {
	p := prediction{seed: seed}
	p.err = testenv.Run(ctx, func(t testenv.T) {
		s := &autoscalerSubject{values: chart.Defaults, flags: sharedFlags}
		run := setUp(t, generate(seed).frozenAt(freezeTime(seed)), func(aws *awssim.Cloud) subject { s.aws = aws; return s }, dir)
		if from == "" {
			run.playLeadUp()
		} else {
			run.restoreLayout(from, s)
		}
		p.before = run.awaitRest(autoscalerRest)
		run.saveLayout()
		p.report = run.reportSavings("savings-before.json")
		// The namespace has no status of nodeweir's to take the pools from.
		p.inferred = run.reportSavings("savings-inferred.json", "--namespace", testenv.Namespace)
		run.recorder.note(fmt.Sprintf("CONSOLIDATE, which is predicted to save $%.3f an hour", p.report.Saving()))
		run.Must(s.turnOnConsolidation())
		p.after = run.awaitRest(consolidationRest)
		run.reportSavings("savings-after.json")
	})
	return p
}

func (run *dayRun) playLeadUp() {
	run.startSubject()
	run.deployServices()
	run.recorder.begin()
	for _, at := range run.day.changes() {
		if at <= leadUp {
			run.sampleUntil(run.recorder.midnight.Add(at))
			run.applyChanges(at)
		}
	}
	run.sampleUntil(run.recorder.midnight.Add(leadUp))
	run.Must(run.subject.verify(run.ctx))
}

// awaitRest returns once just the frozen load runs, and nothing has changed for a time. A job
// that had to wait for a node ends late, and its room must not count as a saving.
func (run *dayRun) awaitRest(quiet time.Duration) fleetSize {
	type state struct {
		size           fleetSize
		launches, pods int
	}
	var last state
	began := time.Now()
	for changed := began; time.Since(changed) < quiet; {
		if time.Since(began) > restTimeout {
			run.Must(fmt.Errorf("the cluster has not come to rest in %s: see timeline.log", restTimeout))
		}
		run.sampleUntil(time.Now().Add(tick))
		var running resources
		byNode, _ := run.recorder.placements()
		for _, requested := range byNode {
			running = running.plus(requested)
		}
		if current := (state{run.fleetSize(), run.recorder.launches(), run.recorder.tracker.seen()}); current != last || running != run.day.demandAt(leadUp) {
			last, changed = current, time.Now()
		}
	}
	return last.size
}

func (run *dayRun) fleetSize() (size fleetSize) {
	for _, group := range run.Cloud.Fleet().Groups() {
		if t, inCatalogue := poolTypes[group.Spec.Name]; inCatalogue {
			size.nodes += len(group.Instances)
			size.cost += t.hourlyPrice * float64(len(group.Instances))
		}
	}
	return size
}

// reportSavings runs the command with no cloud credentials, and keeps its output in a file.
func (run *dayRun) reportSavings(file string, flags ...string) (report savings.Report) {
	args := []string{"savings", "-o", "json", "--consolidate-after", unneededTime.String(), "--kubeconfig", run.ControlPlane.Kubeconfig}
	result, err := nodeweir.Run(run.ctx, run.dir, nil, append(args, flags...)...)
	run.Must(err)
	if result.Code != 0 {
		run.Must(fmt.Errorf("nodeweir savings failed: %s", result.Stderr))
	}
	run.Must(os.WriteFile(filepath.Join(run.dir, file), []byte(result.Stdout), 0o600))
	run.Must(json.Unmarshal([]byte(result.Stdout), &report))
	return report
}

// turnOnConsolidation rewrites the config of the running nodeweir.
func (s *autoscalerSubject) turnOnConsolidation() error {
	release, err := autoscaler.Chart(s.values)
	if err != nil {
		return err
	}
	s.consolidateAfter = unneededTime.String()
	if s.replica.Nodeweir.Config, err = s.withPoolRules(release.NodeweirConfig); err != nil {
		return err
	}
	return s.replica.Nodeweir.WriteConfig()
}
