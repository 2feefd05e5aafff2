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
)

const (
	// tick is how often a play looks at its cluster. Dozens run at once, so it is coarse.
	tick = time.Second
	// quiet is how long all pods must have run, after the last step, for a play to end early.
	quiet = 2 * loop
	// firstLoopWithin is long because nothing waits it out but a failure.
	firstLoopWithin = 3 * time.Minute
)

// play is one case being played against one side.
type play struct {
	*testenv.Environment
	t               testenv.T
	recorder        *recorder
	leader, standby *replica
}

// RunCase plays a case against one side, and leaves a timeline and the programs' logs in dir.
func RunCase(ctx context.Context, c Case, side Side, planes *controlplane.Cache, dir string) (Outcome, error) {
	var outcome Outcome
	err := testenv.Run(ctx, func(t testenv.T) {
		p := setUp(t, c, side, planes, dir)
		outcome = p.run(c)
		p.checkWiring(c)
	})
	return outcome, err
}

func setUp(t testenv.T, c Case, side Side, planes *controlplane.Cache, dir string) *play {
	cloud := awssim.New()
	setup := testenv.Setup{Cloud: func() sim.Cloud { return cloud }, ControlPlanes: planes}
	for _, team := range c.Teams {
		setup.Pools = append(setup.Pools, team.pools()...)
	}
	p := &play{Environment: testenv.StartCluster(t, setup), t: t}
	p.Must(os.MkdirAll(dir, 0o700))
	timeline, err := os.Create(filepath.Join(dir, "timeline.log"))
	p.Must(err)
	t.Cleanup(func() { _ = timeline.Close() }) // Each line is already written.
	p.recorder = newRecorder(p.Environment, c.Teams, timeline)

	if c.DaemonSet {
		p.DeployDaemonSet(testenv.Workload{Name: "agent", CPU: agentCPU})
	}
	for _, step := range c.Steps {
		if step.At == 0 {
			step.Action.apply(p)
		}
	}
	p.AwaitRunning()

	start := func(dir string) *replica {
		r, err := newReplica(t.Context(), c, side, cloud, p.ControlPlane.Kubeconfig, dir)
		p.Must(err)
		t.Cleanup(r.kill)
		p.Must(r.startNodeweir())
		return r
	}
	p.leader = start(dir)
	if c.has(promoteStandby{}) {
		p.standby = start(filepath.Join(dir, "standby"))
	}
	p.Must(p.leader.startAutoscaler())
	return p
}

func (p *play) run(c Case) Outcome {
	// Both sides then meet each step in the same phase of the autoscaler's loop and its one-minute timers.
	if !p.until(time.Now().Add(firstLoopWithin), p.hasLooped) {
		p.t.Fatalf("the autoscaler completed no loop: see %s", p.leader.autoscalerLog())
	}
	began := p.recorder.begin()
	ctx, stop := context.WithCancel(p.t.Context())
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer stop()
	sampling.Go(func() { wait.Until(p.recorder.sample, tick, ctx.Done()) })

	for _, step := range c.Steps {
		if step.At > 0 {
			p.until(began.Add(step.At), func() bool { return false })
			p.recorder.note(step.Action.String())
			step.Action.apply(p)
		}
	}
	p.until(began.Add(c.Duration), func() bool { return p.recorder.quietFor() >= quiet })
	return p.recorder.outcome()
}

// until returns at the deadline, or with true as soon as done does.
func (p *play) until(deadline time.Time, done func() bool) bool {
	for time.Now().Before(deadline) {
		p.Must(p.t.Context().Err())
		p.Must(p.leader.crashed())
		if done() {
			return true
		}
		time.Sleep(min(tick, time.Until(deadline)))
	}
	return false
}

func (p *play) hasLooped() bool {
	status, err := p.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(p.t.Context(), "cluster-autoscaler-status", metav1.GetOptions{})
	return err == nil && strings.Contains(status.Data["status"], "autoscalerStatus: Running")
}

// checkWiring fails a play in which pools grew and the guard was never asked.
// The autoscaler goes ahead silently when it cannot reach an expander.
func (p *play) checkWiring(c Case) {
	countsWereLost := p.standby != nil || c.has(restart{nodeweir: true}) || c.has(restart{autoscaler: true, nodeweir: true})
	if p.leader.nodeweir == nil || countsWereLost || p.Added() == 0 {
		return
	}
	verdicts, err := p.leader.nodeweir.Metric(p.t.Context(), "nodeweir_guard_verdicts_total")
	p.Must(err)
	if verdicts == 0 {
		p.t.Fatalf("pools grew, but the guard was never asked: see %s", p.leader.autoscalerLog())
	}
}
