package template

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// maxWitnesses keeps learning cheap in a large pool, and is still enough to outvote odd nodes.
const maxWitnesses = 15

const unknownLaunchConfig = "unknown"

// witness is a node that is in use, and made as the pool's next one will be.
type witness struct {
	*lifecycle.Member
	// teaches is set if what it has may be taken for the pool's. A node that was
	// not seen young may have picked anything up since, so it only confirms or
	// contradicts, unless there is nothing else to go by.
	teaches bool
	// working is set if it runs an ordinary pod.
	working bool
	// static and daemons are what its static pods and DaemonSet pods take.
	static, daemons corev1.ResourceList
}

// useless reports that the node never came to take a pod.
func (w witness) useless() bool { return !w.working && (w.Failed || len(w.LateTaints) > 0) }

// look is the witnesses that one version of a pool had at some time.
type look struct {
	pool      *pool.Pool
	members   []*lifecycle.Member
	at        time.Time
	witnesses []witness
}

// stillHolds reports whether another look could show no news but of pods, which
// can wait. Looking at every pool all the time is costly in a large cluster.
func (l look) stillHolds(p *pool.Pool, members []*lifecycle.Member, now time.Time) bool {
	const recent = 15 * time.Second
	return l.pool == p && now.Sub(l.at) < recent && slices.Equal(l.members, members)
}

// IsRepresentative reports whether a member has a usable Node that is made as the pool's next may be.
func IsRepresentative(p *pool.Pool, m *lifecycle.Member) bool {
	return p.Machine != nil && m.Node != nil && m.State.Live() && cluster.IsUsable(m.Node) &&
		cmp.Or(m.LaunchConfig, unknownLaunchConfig) == p.Machine.LaunchConfig && (p.Machine.Mixed || m.Type == "" || m.Type == p.Machine.Type)
}

// ofTemplateType reports whether a typical member has the size that the template
// stands for. In a mixed pool, only the node may know which type it turned out to be.
func ofTemplateType(p *pool.Pool, m *lifecycle.Member) bool {
	return !p.Machine.Mixed || m.Node.Labels[corev1.LabelInstanceTypeStable] == p.Machine.Type
}

// asLaunched is the pool as it was when its newest usable node was launched, as far
// as that node tells, if none is typical of it now. Otherwise it is the pool itself.
func asLaunched(p *pool.Pool, members []*lifecycle.Member) *pool.Pool {
	usable := slices.DeleteFunc(slices.Clone(members), func(m *lifecycle.Member) bool { return m.Node == nil || !cluster.IsUsable(m.Node) })
	if len(usable) == 0 || slices.ContainsFunc(usable, func(m *lifecycle.Member) bool { return m.LaunchConfig == p.Machine.LaunchConfig }) {
		return p
	}
	newest, then, machine := slices.MinFunc(usable, newestFirst), *p, *p.Machine
	machine.LaunchConfig, machine.Type = cmp.Or(newest.LaunchConfig, unknownLaunchConfig), cmp.Or(newest.Type, machine.Type)
	machine.Labels, machine.Taints, machine.Allocatable = nil, nil, nil
	then.Machine = &machine
	return &then
}

// witnesses lists the newest first.
func witnesses(p *pool.Pool, members []*lifecycle.Member, nodes Cluster, firstLook bool) []witness {
	var young, mature []witness
	for _, m := range slices.SortedFunc(slices.Values(members), newestFirst) {
		switch w := (witness{Member: m, teaches: m.SeenYoung || firstLook}); {
		case !IsRepresentative(p, m):
		case m.Mature || m.Failed:
			mature = append(mature, w)
		default:
			young = append(young, w)
		}
	}
	// A wave of young nodes must not crowd out those that show what it will settle into.
	mature = mature[:min(len(mature), maxWitnesses-min(len(young), maxWitnesses/3))]
	found := slices.Concat(young[max(0, len(young)+len(mature)-maxWitnesses):], mature)
	for i := range found {
		pods := nodes.PodsOn(found[i].Node.Name)
		found[i].working = slices.ContainsFunc(pods, cluster.IsWorkloadPod)
		found[i].static, found[i].daemons = cluster.StaticRequests(pods), cluster.DaemonRequests(pods)
	}
	return found
}

func newestFirst(a, b *lifecycle.Member) int {
	return cmp.Or(b.OrderedAt.Compare(a.OrderedAt), cmp.Compare(a.ID, b.ID))
}

// orderedSince keeps the witnesses that are no older than a time.
func orderedSince(all []witness, since time.Time) []witness {
	return slices.DeleteFunc(slices.Clone(all), func(w witness) bool { return w.OrderedAt.Before(since) })
}
