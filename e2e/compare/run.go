package compare

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/replica"
)

const (
	// tick is how often a run looks at its cluster. Dozens run at once, so it is coarse.
	tick = time.Second
	// quiet is how long all pods must have run, after the last step, for a run to end early.
	quiet = 2 * scanInterval
	// firstLoopWithin can be generous, because only a failing run waits that long.
	firstLoopWithin = 3 * time.Minute
)

// caseRun is one run of a case against one side.
type caseRun struct {
	*testenv.Environment
	t               testenv.T
	recorder        *recorder
	leader, standby *replica.Replica
}

// RunCase runs a case against one side, and leaves a timeline and the programs' logs in dir.
func RunCase(ctx context.Context, c Case, side Side, planes *controlplane.Cache, dir string) (Outcome, error) {
	var outcome Outcome
	err := testenv.Run(ctx, func(t testenv.T) {
		run := setUp(t, c, side, planes, dir)
		outcome = run.execute(c)
		run.checkGuardWasCalled(c)
	})
	return outcome, err
}

func setUp(t testenv.T, c Case, side Side, planes *controlplane.Cache, dir string) *caseRun {
	cloud := awssim.New()
	setup := testenv.Setup{Cloud: func() sim.Cloud { return cloud }, ControlPlanes: planes}
	for _, team := range c.Teams {
		setup.Pools = append(setup.Pools, team.pools()...)
	}
	run := &caseRun{Environment: testenv.StartCluster(t, setup), t: t}
	run.Must(os.MkdirAll(dir, 0o700))
	timeline, err := os.Create(filepath.Join(dir, "timeline.log"))
	run.Must(err)
	t.Cleanup(func() { _ = timeline.Close() }) // Each line is already written.
	run.recorder = newRecorder(run.Environment, c.Teams, timeline)

	if c.DaemonSet {
		run.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: daemonSetCPU})
	}
	for _, step := range c.Steps {
		if step.At == 0 {
			step.Action.apply(run)
		}
	}
	run.AwaitRunning()

	start := func(dir string) *replica.Replica {
		r, err := replica.New(replica.Config{Cloud: cloud, Kubeconfig: run.ControlPlane.Kubeconfig, Dir: dir, Values: side.values(c), Flags: c.autoscalerFlags()})
		run.Must(err)
		t.Cleanup(r.Kill)
		run.Must(r.StartNodeweir(run.t.Context()))
		return r
	}
	run.leader = start(dir)
	if c.has(promoteStandby{}) {
		run.standby = start(filepath.Join(dir, "standby"))
	}
	run.Must(run.leader.StartAutoscaler(run.t.Context()))
	return run
}

func (run *caseRun) execute(c Case) Outcome {
	// Both sides then meet each step in the same phase of the autoscaler's loop and its one-minute timers.
	if !run.until(time.Now().Add(firstLoopWithin), run.hasLooped) {
		run.t.Fatalf("the autoscaler completed no loop: see %s", run.leader.AutoscalerLog())
	}
	began := run.recorder.begin()
	ctx, stop := context.WithCancel(run.t.Context())
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer stop()
	sampling.Go(func() { wait.Until(run.recorder.sample, tick, ctx.Done()) })

	for _, step := range c.Steps {
		if step.At > 0 {
			run.until(began.Add(step.At), func() bool { return false })
			run.recorder.note(step.Action.String())
			step.Action.apply(run)
		}
	}
	run.until(began.Add(c.Duration), func() bool { return run.recorder.quietFor() >= quiet })
	return run.recorder.outcome()
}

// until returns at the deadline, or with true as soon as done does.
func (run *caseRun) until(deadline time.Time, done func() bool) bool {
	for time.Now().Before(deadline) {
		run.Must(run.t.Context().Err())
		run.Must(run.leader.Crashed())
		if done() {
			return true
		}
		time.Sleep(min(tick, time.Until(deadline)))
	}
	return false
}

func (run *caseRun) hasLooped() bool {
	status, err := run.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(run.t.Context(), "cluster-autoscaler-status", metav1.GetOptions{})
	return err == nil && strings.Contains(status.Data["status"], "autoscalerStatus: Running")
}

// checkGuardWasCalled fails a run in which pools grew and the guard was never asked.
func (run *caseRun) checkGuardWasCalled(c Case) {
	countsWereLost := run.standby != nil || c.has(restart{nodeweir: true}) || c.has(restart{autoscaler: true, nodeweir: true})
	if !countsWereLost && run.Added() > 0 {
		run.Must(run.leader.CheckGuardWasCalled(run.t.Context()))
	}
}
