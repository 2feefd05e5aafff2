package gce

import (
	"path"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// reuseNamesFor outlasts any lag of reads. Reuse has to end, since a name may
// belong to a VM that left the group unseen.
const reuseNamesFor = 5 * time.Minute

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
}

func (n *namer) names(g cloud.Group, base string, count int) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var names []string
	if earlier := n.unconfirmed[g.ID]; time.Now().Before(earlier.until) {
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
func (n *namer) doubt(groupID string, names []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unconfirmed == nil {
		n.unconfirmed = map[string]unconfirmedNames{}
	}
	n.unconfirmed[groupID] = unconfirmedNames{names, time.Now().Add(reuseNamesFor)}
}

// confirm ends the doubt about a group if any of its names is among those that exist.
func (n *namer) confirm(groupID string, existing []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.ContainsFunc(n.unconfirmed[groupID].names, func(name string) bool { return slices.Contains(existing, name) }) {
		delete(n.unconfirmed, groupID)
	}
}
