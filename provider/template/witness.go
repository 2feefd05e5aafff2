package template

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// maxWitnesses keeps learning cheap in a large pool, and is still enough to outvote odd nodes.
const maxWitnesses = 15

// witness is a node that is in use, and made as the pool's next one will be.
type witness struct {
	*corev1.Node
	// mature is set once the node has had the time to become all that it will be.
	mature bool
	// working is set if it runs an ordinary pod, and so is evidently not broken.
	working bool
	static  corev1.ResourceList
}

// look is the witnesses that one version of a pool had at some time.
type look struct {
	pool      *pool.Pool
	at        time.Time
	witnesses []witness
}

// stillHolds reports whether another look could show no news but of pods, which
// can wait. Looking at every pool all the time is costly in a large cluster.
func (l look) stillHolds(p *pool.Pool, nodes Cluster, now time.Time) bool {
	const recent = 15 * time.Second
	complete := len(l.witnesses) > 0 && len(l.witnesses) >= min(len(p.Instances), maxWitnesses)
	return complete && l.pool == p && now.Sub(l.at) < recent && !slices.ContainsFunc(l.witnesses, func(w witness) bool {
		current, _ := nodes.Node(w.Spec.ProviderID)
		return !w.mature || current != w.Node
	})
}

func witnesses(p *pool.Pool, nodes Cluster, now time.Time) []witness {
	var found []witness
	for _, instance := range p.Instances {
		if !instance.State.Live() || instance.LaunchConfig != p.Machine.LaunchConfig || instance.Type != "" && instance.Type != p.Machine.Type {
			continue
		}
		node, joined := nodes.Node(instance.ID)
		// In a mixed pool, only the node may know which type it turned out to be.
		if !joined || !cluster.Usable(node) || p.Machine.Mixed && node.Labels[corev1.LabelInstanceTypeStable] != p.Machine.Type {
			continue
		}
		found = append(found, witness{Node: node, mature: now.Sub(node.CreationTimestamp.Time) >= WarmUp(p)})
	}
	// The newest mature nodes show best what the next one will settle into.
	slices.SortFunc(found, func(a, b witness) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	if young := slices.IndexFunc(found, func(w witness) bool { return w.mature }); young > 0 {
		found = slices.Concat(found[young:], found[:young])
	}
	found = found[:min(len(found), maxWitnesses)]
	for i := range found {
		pods := nodes.PodsOn(found[i].Name)
		found[i].working, found[i].static = slices.ContainsFunc(pods, cluster.Ordinary), cluster.StaticRequests(pods)
	}
	return found
}

// provenOf are the witnesses whose shortcomings are neither youth nor breakage.
func provenOf(all []witness) []witness {
	return slices.DeleteFunc(slices.Clone(all), func(w witness) bool { return !w.mature || !w.working })
}
