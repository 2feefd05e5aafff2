package testenv

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
)

// StartAutoscaler starts the autoscaler, unless it is running. It begins with
// no memory of an earlier run.
func (g *Environment) StartAutoscaler() {
	g.t.Helper()
	if g.stopAutoscaler == nil {
		var err error
		g.stopAutoscaler, err = autoscaler.Start(context.WithoutCancel(g.t.Context()), g.autoscaler)
		g.Must(err)
	}
}

// StopAutoscaler ends the autoscaler abruptly, if it is running.
func (g *Environment) StopAutoscaler() {
	if g.stopAutoscaler != nil {
		g.stopAutoscaler()
		g.stopAutoscaler = nil
	}
}

// BetweenChecks runs act while a loop is halted between its two checks: it has
// found that some pod fits no existing node, and has yet to try the templates.
// It starts the autoscaler if need be, and returns once that loop is over.
func (g *Environment) BetweenChecks(act func()) {
	g.t.Helper()
	trap := g.tap.SetBreakpoint()
	g.StartAutoscaler()
	g.Await("a loop with a pod to help", trap.Hit)
	halted := g.tap.Loops()
	act()
	trap.Release()
	g.Await("the end of the halted loop", func() bool { return g.tap.Loops() > halted })
}

// Increases counts the autoscaler's requests for nodes, granted or not.
func (g *Environment) Increases() int { return g.tap.Increases() }

// Propose asks the expander about one option, as the autoscaler would.
func (g *Environment) Propose(pool string, nodes int, pods ...*corev1.Pod) (allowed bool) {
	g.t.Helper()
	allowed, err := g.direct.Propose(g.t.Context(), g.ids[pool], nodes, pods...)
	g.Must(err)
	return allowed
}

// Increase asks the provider for more nodes, as the autoscaler would.
func (g *Environment) Increase(pool string, delta int) {
	g.t.Helper()
	g.Must(g.direct.Increase(g.t.Context(), g.ids[pool], delta))
}

// DeleteNode asks the provider to delete a node, as the autoscaler would, and waits until it is gone.
func (g *Environment) DeleteNode(pool string, node *corev1.Node) {
	g.t.Helper()
	g.Must(g.direct.Delete(g.t.Context(), g.ids[pool], node))
	g.Await("node "+node.Name+" to go", func() bool {
		_, err := g.watched.nodes.Get(node.Name)
		return err != nil
	})
}
