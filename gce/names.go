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

// reuseFor is how long instance names and request IDs are reused. It is longer than reads
// can be stale. They are not reused for ever, because an instance may have been created with the
// name and have left the group before any read showed it.
const reuseFor = 5 * time.Minute

// namer names new instances. After a createInstances whose outcome is unknown, it gives the
// group's next one the same names. A name cannot exist twice, so at most one of the two
// takes effect. The zero value is ready.
type namer struct {
	mu          sync.Mutex
	unconfirmed map[string]unconfirmedNames
}

type unconfirmedNames struct {
	names []string
	until time.Time
	// groupFingerprint identifies the state of the group that the names were to be added to.
	groupFingerprint string
	// seen is set once a read has listed any of the names. They are then reused only for a
	// caller whose group still has that fingerprint, since the target in a read can be older
	// than its list of instances.
	seen bool
}

func fingerprint(g cloud.Group) string { return fmt.Sprint(g.Revision, " ", g.Target) }

func (n *namer) names(g cloud.Group, base string, count int) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var names []string
	if earlier := n.unconfirmed[g.ID]; time.Now().Before(earlier.until) && (!earlier.seen || earlier.groupFingerprint == fingerprint(g)) {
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

// markUnconfirmed records names that may or may not have been created.
func (n *namer) markUnconfirmed(g cloud.Group, names []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unconfirmed == nil {
		n.unconfirmed = map[string]unconfirmedNames{}
	}
	n.unconfirmed[g.ID] = unconfirmedNames{names: names, until: time.Now().Add(reuseFor), groupFingerprint: fingerprint(g)}
}

// markSeen records whether any of a group's unconfirmed names is among those that exist.
func (n *namer) markSeen(groupID string, existing []string) {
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
