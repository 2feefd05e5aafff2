package testenv

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
)

// StartAutoscaler starts the autoscaler, unless it is running. It begins with
// no memory of an earlier run.
func (e *Environment) StartAutoscaler() {
	e.t.Helper()
	if e.stopAutoscaler == nil {
		var err error
		e.stopAutoscaler, err = autoscaler.Start(context.WithoutCancel(e.t.Context()), e.autoscaler)
		e.Must(err)
	}
}

// StopAutoscaler kills the autoscaler, if it is running.
func (e *Environment) StopAutoscaler() {
	if e.stopAutoscaler != nil {
		e.stopAutoscaler()
		e.stopAutoscaler = nil
	}
}

// BetweenChecks runs act while an autoscaler loop is paused between its two checks: it has found
// that some pod fits no existing node, and has not yet tried the templates. BetweenChecks starts
// the autoscaler if necessary, and returns when that loop has finished.
func (e *Environment) BetweenChecks(act func()) {
	e.t.Helper()
	breakpoint := e.proxy.SetBreakpoint()
	e.StartAutoscaler()
	e.Await("a loop with an unschedulable pod", breakpoint.Hit)
	pausedLoop := e.proxy.Loops()
	act()
	breakpoint.Resume()
	e.Await("the end of the paused loop", func() bool { return e.proxy.Loops() > pausedLoop })
}

// Increases counts the autoscaler's requests for nodes, granted or not.
func (e *Environment) Increases() int { return e.proxy.Increases() }

// Propose asks the expander about one option, as the autoscaler would.
func (e *Environment) Propose(pool string, nodes int, pods ...*corev1.Pod) (allowed bool) {
	e.t.Helper()
	allowed, err := e.directClient.Propose(e.t.Context(), e.ids[pool], nodes, pods...)
	e.Must(err)
	return allowed
}

// Increase asks the provider for more nodes, as the autoscaler would.
func (e *Environment) Increase(pool string, delta int) {
	e.t.Helper()
	e.Must(e.directClient.Increase(e.t.Context(), e.ids[pool], delta))
}

// DeleteNode asks the provider to delete a node, as the autoscaler would, and waits until it is gone.
func (e *Environment) DeleteNode(pool string, node *corev1.Node) {
	e.t.Helper()
	e.Must(e.directClient.Delete(e.t.Context(), e.ids[pool], node))
	e.Await("node "+node.Name+" to go", func() bool {
		_, err := e.listers.nodes.Get(node.Name)
		return err != nil
	})
}
