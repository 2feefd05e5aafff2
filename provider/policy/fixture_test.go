package policy_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/config/configtest"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// fixture is a Controller of one pool, on a virtual clock that starts at midnight UTC on a Saturday.
type fixture struct {
	ct.Cluster
	t          *testing.T
	controller *policy.Controller
	pool       *pool.Pool
	serial     int

	stored           policy.Removals
	loadErr, saveErr error
	calls            int
}

func settings(t *testing.T, rule string) config.Pool {
	t.Helper()
	parsed, err := configtest.ParsePools("[{match: a, " + rule + "}]")
	if err != nil {
		t.Fatal(err)
	}
	return parsed.Pools[0].Pool
}

func withPolicy(t *testing.T, rule string, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, pool: &pool.Pool{ID: "a", Max: 20, Settings: settings(t, rule)}}
		if minimum := f.pool.Settings.Min; minimum != nil {
			f.pool.Min = *minimum
		}
		f.restart()
		test(f)
	})
}

func (f *fixture) Snapshot() *pool.Snapshot { return pool.NewSnapshot(f.pool) }

func (f *fixture) Load(context.Context) (policy.Removals, error) {
	f.calls++
	return maps.Clone(f.stored), f.loadErr
}

func (f *fixture) Save(_ context.Context, stored policy.Removals) error {
	if f.calls++; f.saveErr == nil {
		f.stored, f.loadErr = maps.Clone(stored), nil
	}
	return f.saveErr
}

func (f *fixture) restart() {
	f.controller = policy.New(policy.Config{Pools: f, Cluster: f, Storage: f})
	f.advance(0)
}

func (f *fixture) advance(d time.Duration) {
	for end := time.Now().Add(d); ; time.Sleep(min(10*time.Second, time.Until(end))) {
		f.controller.Update()
		if err := f.controller.Save(f.t.Context()); err != nil && f.loadErr == nil && f.saveErr == nil {
			f.t.Fatal(err)
		}
		if !time.Now().Before(end) {
			return
		}
	}
}

func (f *fixture) change(change func(*pool.Pool)) {
	p := *f.pool
	p.Instances = slices.Clone(p.Instances)
	change(&p)
	f.pool = &p
}

// launch adds an instance, and returns the node of 1000m that it would register.
func (f *fixture) launch() *corev1.Node {
	f.serial++
	node := ct.Node(fmt.Sprint("node-", f.serial))
	node.Status.Allocatable = ct.Resources("cpu", "1000m", "memory", "1000Mi", "pods", "110")
	f.change(func(p *pool.Pool) {
		p.Target, p.Instances = p.Target+1, append(p.Instances, cloud.Instance{ID: node.Name, State: cloud.Running})
	})
	return node
}

func (f *fixture) join(count int) []*corev1.Node {
	nodes := make([]*corev1.Node, count)
	for i := range nodes {
		nodes[i] = f.launch()
		f.Put(nodes[i])
	}
	return nodes
}

func (f *fixture) remove(node *corev1.Node) {
	f.change(func(p *pool.Pool) {
		p.Target--
		p.Instances[slices.IndexFunc(p.Instances, func(i cloud.Instance) bool { return i.ID == node.Name })].State = cloud.Deleting
	})
}

func (f *fixture) run(node *corev1.Node, requests ...string) *corev1.Pod {
	f.serial++
	pod := ct.On(node.Name, ct.Pod(fmt.Sprint("pod-", f.serial), requests...))
	f.Put(pod)
	return pod
}

func (f *fixture) runDaemon(node *corev1.Node, requests ...string) {
	f.Put(ct.OwnedBy(ct.DaemonSet("agent"), f.run(node, requests...)))
}

func (f *fixture) wantMinimum(want int, setBy string) {
	f.t.Helper()
	if got := f.controller.Report(f.pool).Minimum; got != (policy.Minimum{Nodes: want, SetBy: setBy}) || f.controller.ScaleUpMinimum(f.pool) != want {
		f.t.Errorf("at %s the minimum is %v, want %d by %s", time.Now().Format(time.TimeOnly), got, want, setBy)
	}
}

// wantRemovable checks how many nodes like this one the autoscaler may remove.
func (f *fixture) wantRemovable(node *corev1.Node, want int) {
	f.t.Helper()
	if got := max(0, f.pool.Target-f.controller.ScaleDownMinimum(f.pool, node.Name)); got != want {
		f.t.Errorf("at %s %d nodes may go, want %d (%s)", time.Now().Format(time.TimeOnly), got, want, f.controller.Report(f.pool).RemovalsBlocked)
	}
}
