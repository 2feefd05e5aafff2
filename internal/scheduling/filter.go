package scheduling

import (
	"context"
	"errors"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// preFilterResult is the outcome of running a framework's PreFilter plugins on a pod.
type preFilterResult struct {
	filters framework.Framework
	state   fwk.CycleState
	// status is a failure if the pod fits no node at all.
	status *fwk.Status
}

func (snap *Snapshot) preFilter(filters framework.Framework, pod *Pod, input preFilterInput) preFilterResult {
	p := preFilterResult{filters: filters, state: framework.NewCycleState()}
	snap.preFilterInput = input
	_, p.status, _ = filters.RunPreFilterPlugins(snap.ctx, p.state, pod.Pod)
	return p
}

func (p preFilterResult) filter(ctx context.Context, pod *Pod, node *framework.NodeInfo) *fwk.Status {
	if !p.status.IsSuccess() {
		return p.status
	}
	return p.filters.RunFilterPlugins(ctx, p.state, pod.Pod, node)
}

// CheckPredicates returns the scheduler's reason for rejecting the node, or nil. It takes none
// of Schedule's shortcuts.
func (snap *Snapshot) CheckPredicates(pod *Pod, n *Node) error {
	return statusError(snap.preFilterOnAllNodes(pod).filter(snap.ctx, pod, n.info))
}

func (snap *Snapshot) preFilterOnAllNodes(pod *Pod) preFilterResult {
	all := make([]fwk.NodeInfo, len(snap.nodes))
	for i, n := range snap.nodes {
		all[i] = n.info
	}
	return snap.preFilter(snap.filters, pod, preFilterInput{all, all})
}

func statusError(status *fwk.Status) error {
	if status.IsSuccess() {
		return nil
	}
	return errors.New(strings.Join(status.Reasons(), ", "))
}
