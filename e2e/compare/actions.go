package compare

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// action is what a step does. Each is a comparable value.
type action interface {
	fmt.Stringer
	apply(*caseRun)
}

// scale sets the replicas of one of a team's workloads, which it creates if need be.
type scale struct {
	team     Team
	needs    feature
	replicas int
}

func (a scale) String() string {
	return fmt.Sprintf("workload %s is scaled to %d", a.team.workload(a.needs).Name, a.replicas)
}

func (a scale) apply(run *caseRun) {
	workload := a.team.workload(a.needs)
	workload.Replicas = a.replicas
	if isNew := run.recorder.want(a.team, workload.Name, a.replicas); isNew {
		run.Create(workload)
	} else {
		run.Scale(workload.Name, a.replicas)
	}
}

// evict deletes the pods of a workload, as a drain or a kubelet under pressure does.
type evict struct{ workload string }

func (a evict) String() string     { return "the pods of " + a.workload + " are evicted" }
func (a evict) apply(run *caseRun) { run.DeletePods(a.workload) }

// addDaemonSet runs a pod on each of a team's nodes that has the label.
type addDaemonSet struct{ team, cpu string }

func (a addDaemonSet) String() string {
	return fmt.Sprintf("a DaemonSet of %s is added for the labelled nodes of %s", a.cpu, a.team)
}

func (a addDaemonSet) apply(run *caseRun) {
	run.CreateDaemonSet(testenv.Workload{Name: a.team + "-agent", CPU: a.cpu, Adjust: func(pod *corev1.PodSpec) {
		pod.NodeSelector = map[string]string{teamLabel: a.team, kubelet.Label: "true"}
	}})
}

// The actions on nodes change every node of a pool. The autoscaler may copy any one of them as the
// pool's template, so changing only some would leave the result to chance.

type addTaint struct{ pool, key string }

func (a addTaint) String() string { return "the nodes of " + a.pool + " gain the taint " + a.key }

func (a addTaint) apply(run *caseRun) {
	run.updateNodes(a.pool, func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: a.key, Effect: corev1.TaintEffectNoSchedule})
	})
}

type addLabel struct{ pool string }

func (a addLabel) String() string { return "the nodes of " + a.pool + " gain the label" }

func (a addLabel) apply(run *caseRun) {
	run.updateNodes(a.pool, func(node *corev1.Node) { node.Labels[kubelet.Label] = "true" })
}

type setDevices struct {
	pool  string
	count int
}

func (a setDevices) String() string {
	return fmt.Sprintf("the nodes of %s now offer %d devices", a.pool, a.count)
}

func (a setDevices) apply(run *caseRun) {
	patch := fmt.Appendf(nil, `{"status": {"capacity": {%[1]q: "%[2]d"}, "allocatable": {%[1]q: "%[2]d"}}}`, kubelet.Device, a.count)
	for _, node := range run.Nodes(a.pool) {
		_, err := run.Client.CoreV1().Nodes().Patch(run.t.Context(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
		run.Must(ignoreNotFound(err))
	}
}

func (run *caseRun) updateNodes(pool string, change func(*corev1.Node)) {
	ctx, nodes := run.t.Context(), run.Client.CoreV1().Nodes()
	for _, listed := range run.Nodes(pool) {
		run.Must(ignoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			node, err := nodes.Get(ctx, listed.Name, metav1.GetOptions{})
			if err == nil {
				change(node)
				_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
			}
			return err
		})))
	}
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// interruptSpot terminates the instances that have had a spot notice. The group either replaces
// them or shrinks, as it does when a termination handler terminates them.
type interruptSpot struct {
	pool     string
	replaced bool
}

func (a interruptSpot) String() string {
	if a.replaced {
		return "the instances on notice in " + a.pool + " are lost, and the group replaces them"
	}
	return "the instances on notice in " + a.pool + " are lost, and the group shrinks"
}

func (a interruptSpot) apply(run *caseRun) {
	onNotice := sets.New[string]()
	for _, node := range run.Nodes(a.pool) {
		if slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == spotNotice }) {
			onNotice.Insert(node.Spec.ProviderID)
		}
	}
	run.Cloud.Fleet().Update(a.pool, func(group *sim.Group) {
		for _, instance := range slices.Clone(group.Instances) {
			switch {
			case !onNotice.Has(awssim.ProviderID(instance)):
			case a.replaced:
				group.Replace(instance.Name)
			default:
				group.Delete(instance.Name)
			}
		}
	})
}

// setSoldOut makes a pool's launches fail, or work again.
type setSoldOut struct {
	pool    string
	soldOut bool
}

func (a setSoldOut) String() string {
	if a.soldOut {
		return a.pool + " sells out"
	}
	return a.pool + " has capacity again"
}

func (a setSoldOut) apply(run *caseRun) {
	run.Cloud.Fleet().Update(a.pool, func(group *sim.Group) {
		group.Failure = nil
		if a.soldOut {
			group.Failure = &sim.Failure{}
		}
	})
}

// cloudError fails the next few reads or writes, or all of them for a while.
type cloudError struct {
	effect sim.Effect
	writes bool
	times  int
	lasts  time.Duration
}

func (a cloudError) String() string {
	calls := "reads"
	if a.writes {
		calls = "writes"
	}
	result := map[sim.Effect]string{sim.Fail: "get a 500", sim.LoseReply: "are served, but the connection is reset", sim.Throttle: "are throttled"}[a.effect]
	if a.times > 0 {
		return fmt.Sprintf("the next %d cloud %s %s", a.times, calls, result)
	}
	return fmt.Sprintf("cloud %s %s for %s", calls, result, seconds(a.lasts))
}

func (a cloudError) apply(run *caseRun) {
	fault := sim.Fault{Match: sim.Reads, Effect: a.effect, Times: a.times}
	if a.writes {
		fault.Match = sim.Writes
		run.recorder.noteWritesRefused(a.lasts)
	}
	if lift := run.Cloud.Faults().Inject(fault); a.times == 0 {
		time.AfterFunc(a.lasts, lift)
	}
}

// restart kills programs and starts them again. The baseline has no nodeweir to lose.
type restart struct{ autoscaler, nodeweir bool }

func (a restart) String() string {
	switch {
	case !a.nodeweir:
		return "the autoscaler restarts"
	case !a.autoscaler:
		return "nodeweir restarts"
	}
	return "the autoscaler and nodeweir restart"
}

func (a restart) apply(run *caseRun) {
	if a.autoscaler {
		run.leader.KillAutoscaler()
	}
	if a.nodeweir {
		run.leader.KillNodeweir()
		run.Must(run.leader.StartNodeweir(run.t.Context()))
	}
	if a.autoscaler {
		run.Must(run.leader.StartAutoscaler(run.t.Context()))
	}
}

// killLeader is the first half of a failover.
type killLeader struct{}

func (killLeader) String() string     { return "the leading pod dies" }
func (killLeader) apply(run *caseRun) { run.leader.Kill() }

// promoteStandby is the second half of a failover. The standby's nodeweir has run all along. Its
// autoscaler would only have waited for the Lease, so it starts now.
type promoteStandby struct{}

func (promoteStandby) String() string { return "the standby takes over" }

func (promoteStandby) apply(run *caseRun) {
	run.leader = run.standby
	run.Must(run.leader.StartAutoscaler(run.t.Context()))
}
