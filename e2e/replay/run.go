package replay

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

const (
	// tick is how often a run looks at its cluster.
	tick = 500 * time.Millisecond
	// startTimeout is long because only a failure waits it out.
	startTimeout = 5 * time.Minute
	// overtime is how long after the day the pods that are still pending may take to be placed.
	overtime = time.Minute
)

// result is what one subject made of one or more days.
type result struct {
	bill     bill
	bound    float64
	pods     podStats
	launches int
	// lag is the longest that a busy machine held up a run.
	lag time.Duration
}

func (r *result) add(other result) {
	r.bill.add(other.bill)
	r.bound += other.bound
	r.pods.add(other.pods)
	r.launches += other.launches
	r.lag = max(r.lag, other.lag)
}

// dayRun is one day being played against one subject, in a cluster of its own.
type dayRun struct {
	*testenv.Environment
	ctx      context.Context
	day      day
	subject  subject
	recorder *recorder
	// dir has the run's files.
	dir string
}

// playDay leaves a timeline and the subject's logs in dir. It calls ready once the
// subject runs the pods that the day starts with, and begins the day when that returns.
func playDay(ctx context.Context, d day, subjectName, dir string, ready func()) (result, error) {
	var outcome result
	err := testenv.Run(ctx, func(t testenv.T) {
		run := setUp(t, d, subjects[subjectName], dir)
		run.startSubject()
		run.deployServices()
		ready()
		outcome = run.execute()
	})
	return outcome, err
}

func setUp(t testenv.T, d day, newSubject func(*awssim.Cloud) subject, dir string) *dayRun {
	aws := awssim.New()
	run := &dayRun{ctx: t.Context(), day: d, subject: newSubject(aws), dir: dir}
	run.Environment = testenv.StartCluster(t, testenv.Setup{Cloud: run.subject.cloud, Pools: setUpPools(aws)})

	run.Must(os.MkdirAll(dir, 0o700))
	timeline, err := os.Create(filepath.Join(dir, "timeline.log"))
	run.Must(err)
	t.Cleanup(func() { _ = timeline.Close() }) // Each line is already written.
	run.recorder = &recorder{cloud: run.Cloud, timeline: timeline, tracker: newPodTracker()}
	run.Must(run.ControlPlane.Run(run.ctx, controlplane.Deployments, controlplane.DisruptionBudgets, jobController, jobContainers, run.recorder.component))
	run.DeployDaemonSet(daemonSet())

	t.Cleanup(run.subject.kill)
	return run
}

func (run *dayRun) startSubject() { run.Must(run.subject.start(run.ctx, run.ControlPlane, run.dir)) }

// deployServices returns once the subject has launched nodes for the pods that the day starts with.
func (run *dayRun) deployServices() {
	replicas := 0
	for _, s := range run.day.services {
		run.Must(s.create(run.ctx, run.Client))
		replicas += s.replicasAt(0)
	}
	err := wait.PollUntilContextTimeout(run.ctx, tick, startTimeout, false, func(context.Context) (bool, error) {
		_, pending := run.recorder.placements()
		return pending == 0 && run.recorder.tracker.seen() >= replicas, run.subject.crashed()
	})
	if err != nil {
		run.Must(fmt.Errorf("waiting for the first pods to be placed: %w", err))
	}
}

func (run *dayRun) execute() result {
	run.recorder.begin()
	for _, at := range run.day.changes() {
		run.sampleUntil(run.recorder.midnight.Add(at))
		run.applyChanges(at)
	}
	outcome := result{bill: run.recorder.bill, bound: run.day.lowerBound(), launches: run.recorder.launches(), lag: run.recorder.lag}

	// A pod that is still pending when this times out counts as never placed.
	_ = wait.PollUntilContextTimeout(run.ctx, tick, overtime, true, func(context.Context) (bool, error) {
		_, pending := run.recorder.placements()
		return pending == 0, nil
	})
	outcome.pods = run.recorder.tracker.stats(run.day.newPods(), time.Now())
	run.Must(run.subject.verify(run.ctx))
	return outcome
}

func (run *dayRun) sampleUntil(deadline time.Time) {
	for time.Now().Before(deadline) {
		time.Sleep(min(tick, time.Until(deadline)))
		run.Must(run.ctx.Err())
		run.Must(run.subject.crashed())
		run.recorder.sample()
	}
}

func (run *dayRun) applyChanges(at time.Duration) {
	for _, s := range run.day.services {
		if before, after := s.replicasAt(max(at-1, 0)), s.replicasAt(at); before != after {
			run.recorder.note(fmt.Sprintf("SCALE %s from %d to %d pods of %s, %s", s.name, before, after, s.requests, s.spread))
			run.Must(s.scale(run.ctx, run.Client, after))
		}
	}
	for _, j := range run.day.jobs {
		if j.at == at {
			run.recorder.note(fmt.Sprintf("START %s, %d pods of %s for %.1fh", j.name, j.pods, j.requests, inHours(j.runTime)))
			run.Must(j.create(run.ctx, run.Client))
		}
	}
}
