package guard_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/expander/guard"
	ct "github.com/nodeweir/nodeweir/internal/cluster/clustertest"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// Here nothing ever places a pod and no node becomes ready, while pods are
// recreated and instances replaced. However that goes, the waiting must end.
func TestEveryHoldEnds(t *testing.T) {
	const shortWarmUp, loop = 2 * time.Minute, 10 * time.Second
	bounds := map[bool]time.Duration{true: maxHold, false: shortWarmUp}
	heldAtAll := 0
	for seed := range uint64(25) {
		scenario(t, fmt.Sprint("seed ", seed), func(f *fixture) {
			r := rand.New(rand.NewPCG(seed, 2))
			f.change("a", func(p *pool.Pool) { p.Settings.WarmUp = shortWarmUp })
			f.change("b", func(p *pool.Pool) { p.MachineSpec.MinAllocatable = nil })
			for i := range r.IntN(3) {
				f.Put(ct.RandomNode(r, fmt.Sprint("node-", i)))
			}
			var pods []*corev1.Pod
			for workload := range 1 + r.IntN(3) {
				for _, pod := range ct.RandomPods(r, workload, 1+r.IntN(4)) {
					// Each has requests of its own, so that a recreated pod's timers can be told apart.
					pod.Spec.Containers[0].Resources.Requests["memory"] = ct.Resources("memory", fmt.Sprint(100+len(pods), "Mi"))["memory"]
					pods = append(pods, pod)
					f.Put(pod)
				}
			}
			nodes := f.order("a", 1+r.IntN(4))

			type wait struct {
				pod      int
				existing bool
			}
			firstHeld := map[wait]time.Time{}
			for range 2 * shortWarmUp / loop {
				f.grants("b", len(pods), pods...)
				for _, h := range f.guard.Report().Holds {
					i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == h.UID })
					if !h.At.Equal(time.Now()) || h.Reason == guard.NeverFits {
						continue
					}
					key := wait{i, h.Reason == guard.FitsExistingNode}
					if firstHeld[key].IsZero() {
						firstHeld[key] = h.At
						heldAtAll++
					}
					if waited := time.Since(firstHeld[key]); waited >= bounds[key.existing] {
						f.t.Fatalf("%s is held as %s after %v", h.Name, h.Reason, waited)
					}
				}
				nodes = disturb(f, r, pods, nodes)
				f.advance(loop)
			}
		})
	}
	if heldAtAll < 50 {
		t.Errorf("only %d holds were tried", heldAtAll)
	}
}

// disturb does one thing that must not lengthen a wait, and returns the pool's nodes.
func disturb(f *fixture, r *rand.Rand, pods []*corev1.Pod, nodes []*corev1.Node) []*corev1.Node {
	switch i := r.IntN(len(pods)); r.IntN(4) {
	case 0:
		f.Delete(pods[i])
		successor := ct.Pod(pods[i].Name + "x")
		successor.Labels, successor.Spec = pods[i].Labels, pods[i].Spec
		pods[i] = successor
		f.Put(successor)
	case 1:
		f.Delete(nodes[0])
		f.change("a", func(p *pool.Pool) { p.Instances = p.Instances[1:] })
		return append(nodes[1:], f.order("a", 1)...)
	case 2:
		f.register(nodes[:1+r.IntN(len(nodes))], startupTaint)
	}
	return nodes
}
