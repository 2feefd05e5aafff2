package gce

import (
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// repeatWithin is how long names and request IDs are reused. It outlasts any lag
// of reads, but has to end, since a name may belong to a VM that left the group unseen.
const repeatWithin = 5 * time.Minute

// namer names new instances. After a creation whose outcome is unknown, it gives
// the group's next one the same names: a name cannot exist twice, so at most one
// of the two takes effect. The zero value is ready.
type namer struct {
	mu          sync.Mutex
	unconfirmed map[string]unconfirmedNames
}

type unconfirmedNames struct {
	names []string
	until time.Time
	// basis is the state of the group that they were to be added to.
	basis string
	// seen is set once a read has listed any of them. They are then given only to
	// a caller that still goes by basis: a read's target can be older than its list.
	seen bool
}

func basisOf(g cloud.Group) string { return fmt.Sprint(g.Revision, " ", g.Target) }

func (n *namer) names(g cloud.Group, base string, count int) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var names []string
	if earlier := n.unconfirmed[g.ID]; time.Now().Before(earlier.until) && (!earlier.seen || earlier.basis == basisOf(g)) {
		names = slices.Clone(earlier.names)
	}
	taken := make(map[string]bool, len(g.Instances)+count)
	for _, name := range names {
		taken[name] = true
	}
	for _, member := range g.Instances {
		taken[path.Base(member.ID)] = true
	}
	for len(names) < count {
		if name := base + "-" + rand.String(4); !taken[name] {
			taken[name] = true
			names = append(names, name)
		}
	}
	return names[:count]
}

// doubt records names that may or may not have been created.
func (n *namer) doubt(g cloud.Group, names []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unconfirmed == nil {
		n.unconfirmed = map[string]unconfirmedNames{}
	}
	n.unconfirmed[g.ID] = unconfirmedNames{names: names, until: time.Now().Add(repeatWithin), basis: basisOf(g)}
}

// confirm notes whether any of a group's names in doubt is among those that exist.
func (n *namer) confirm(groupID string, existing []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if earlier := n.unconfirmed[groupID]; slices.ContainsFunc(earlier.names, func(name string) bool { return slices.Contains(existing, name) }) {
		earlier.seen = true
		n.unconfirmed[groupID] = earlier
	}
}

func (n *namer) forget(groupID string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.unconfirmed, groupID)
}
