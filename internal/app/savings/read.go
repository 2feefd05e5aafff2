package savings

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/app/doctor"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
)

const (
	hpasOrTargets = "HPAs or their targets"
	tooHigh       = "the saving may be too high"
	volumesStay   = "no pod with a volume is moved"
)

// ifUnread says, for each resource, how the report is affected if it cannot be read.
var ifUnread = map[string]string{
	"pods":                   "there is no use and no saving to show",
	"poddisruptionbudgets":   tooHigh,
	"daemonsets":             tooHigh,
	"csinodes":               tooHigh,
	"persistentvolumeclaims": volumesStay,
	"persistentvolumes":      volumesStay,
	hpasOrTargets:            "replicas that HPAs keep are left out",
	"configmaps":             "an installed nodeweir would not be seen",
}

// Read lists a cluster, and fills in the fields of an Input that come from the cluster. It fails only
// if the nodes cannot be read. The Cluster that it returns is for previewing pools.
func Read(ctx context.Context, client kubernetes.Interface, now time.Time) (Input, *cluster.Cluster, error) {
	in := Input{Now: now, Blockers: map[string][]Blocker{}}
	if err := client.CoreV1().RESTClient().Get().AbsPath("/version").Timeout(10 * time.Second).Do(ctx).Error(); err != nil {
		return in, nil, fmt.Errorf("cannot reach the cluster; check --kubeconfig and --context: %w", err)
	}
	drain, budgetsErr := disruption.ReadDrainCheck(ctx, client, now)

	var pods doctor.PodList
	listed, unread := cluster.List(ctx, client, func(pod *corev1.Pod) {
		if blocker, blocks := drain.Pod(ctx, pod); blocks {
			in.Blockers[pod.Spec.NodeName] = append(in.Blockers[pod.Spec.NodeName], Blocker{doctor.Workload(pod), blocker})
		}
		pods.Add(pod)
	})
	if err := unread["nodes"]; err != nil {
		return in, nil, fmt.Errorf("cannot list nodes, which is the least that savings needs: %w", err)
	}
	for _, node := range listed.Nodes() {
		if blocker, blocks := drain.Node(node); blocks {
			in.Blockers[node.Name] = append(in.Blockers[node.Name], Blocker{"Node " + node.Name, blocker})
		}
	}
	in.Objects, in.PodsUnread = listed.TakeChanges(), unread["pods"] != nil

	if budgetsErr != nil {
		unread["poddisruptionbudgets"] = budgetsErr
	}
	for _, resource := range slices.Sorted(maps.Keys(unread)) {
		in.noteUnread(resource, unread[resource])
	}
	var err error
	if in.Excess, err = pods.Excess(ctx, client, now); err != nil {
		in.noteUnread(hpasOrTargets, err)
	}
	return in, listed, ctx.Err()
}

// SetPools takes the pools from a status, or notes the error that kept it from being read.
func (in *Input) SetPools(current status.Status, err error) {
	switch {
	case apierrors.IsForbidden(err) && !in.PoolFlags:
		in.noteUnread("configmaps", err)
	case err != nil:
		in.Unread = append(in.Unread, "the pools: "+err.Error())
	case current.Server != nil && current.Stale(time.Now()):
		in.Unread = append(in.Unread, "the pools: the installed nodeweir has stopped reporting")
	default:
		in.Pools, in.Saved = current.Pools, current.Saved
		for _, fault := range current.Faults {
			in.Unread = append(in.Unread, "all of the pools: "+fault.String())
		}
		if current.Server == nil && !current.Time.IsZero() && len(current.Pools)+len(current.Faults) == 0 {
			in.Unread = append(in.Unread, "any pool: the pool flags select none; nodeweir pools shows why")
		}
	}
}

func (in *Input) noteUnread(resource string, err error) {
	if apierrors.IsForbidden(err) {
		in.forbidden = append(in.forbidden, resource)
	} else {
		in.Unread = append(in.Unread, resource+effectsOf(resource)+": "+err.Error())
	}
}

// allUnread returns Unread, plus one entry that names every resource that the user may not list.
func (in *Input) allUnread() []string {
	unread := append([]string{}, in.Unread...)
	if len(in.forbidden) > 0 {
		unread = append(unread, phrase.All(in.forbidden)+": you lack the right to list them"+effectsOf(in.forbidden...))
	}
	return unread
}

func effectsOf(resources ...string) string {
	if slices.Contains(resources, "pods") {
		resources = []string{"pods"}
	}
	var effects []string
	for _, resource := range resources {
		if effect := ifUnread[resource]; effect != "" && !slices.Contains(effects, effect) {
			effects = append(effects, effect)
		}
	}
	if len(effects) == 0 {
		return ""
	}
	return ", so " + phrase.All(effects)
}
