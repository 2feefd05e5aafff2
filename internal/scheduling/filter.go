package scheduling

import (
	"context"
	"errors"
	"strings"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// prepared is what some filters' PreFilter made of a pod.
type prepared struct {
	filters framework.Framework
	state   fwk.CycleState
	// status is a refusal if the pod fits no node at all.
	status *fwk.Status
}

func (v *Snapshot) preFilter(filters framework.Framework, pod *Pod, shown excerpt) prepared {
	p := prepared{filters: filters, state: framework.NewCycleState()}
	v.shown = shown
	_, p.status, _ = filters.RunPreFilterPlugins(v.ctx, p.state, pod.Pod)
	return p
}

func (p prepared) filter(ctx context.Context, pod *Pod, node *framework.NodeInfo) *fwk.Status {
	if !p.status.IsSuccess() {
		return p.status
	}
	return p.filters.RunFilterPlugins(ctx, p.state, pod.Pod, node)
}

// CheckPredicates is the scheduler's reason for not putting the pod on the node, or
// nil. It takes none of Seat's shortcuts.
func (v *Snapshot) CheckPredicates(pod *Pod, n *Node) error {
	return reasons(v.prepareOnAll(pod).filter(v.ctx, pod, n.info))
}

func (v *Snapshot) prepareOnAll(pod *Pod) prepared {
	all := make([]fwk.NodeInfo, len(v.nodes))
	for i, n := range v.nodes {
		all[i] = n.info
	}
	return v.preFilter(v.filters, pod, excerpt{all, all})
}

func reasons(status *fwk.Status) error {
	if status.IsSuccess() {
		return nil
	}
	return errors.New(strings.Join(status.Reasons(), ", "))
}
