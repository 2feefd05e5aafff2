package pool

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const placeholderScheme = "nodeweir://placeholder/"

// PlaceholderFor returns an ID under which a Node's instance may be listed as if it
// had not joined. Snapshot.ForInstance knows its pool, and deleting it does nothing.
func PlaceholderFor(poolID, nodeName string) string {
	return placeholderScheme + poolID + "/starting-" + nodeName
}

// placeholderPool returns the ID of the pool that a placeholder was made for.
func placeholderPool(providerID string) (string, bool) {
	rest, found := strings.CutPrefix(providerID, placeholderScheme)
	slash := strings.LastIndexByte(rest, '/')
	if !found || slash < 0 {
		return "", false
	}
	return rest[:slash], true
}

// placeholders stand for the orders that the cloud does not list. No ID is used
// twice, because the autoscaler keeps its timers by ID and reacts only to a
// failure that it has not seen (updateUnregisteredNodes and
// handleInstanceCreationErrorsForNodeGroup in clusterstate/clusterstate.go).
type placeholders struct {
	// instances are in order of creation.
	instances []cloud.Instance
	serial    int
}

// resize brings the placeholders to a number. A launch fills the oldest.
func (p *placeholders) resize(poolID string, n int, created time.Time) {
	p.instances = p.instances[max(0, len(p.instances)-n):]
	for len(p.instances) < n {
		p.serial++
		id := placeholderScheme + poolID + "/" + strconv.Itoa(p.serial)
		p.instances = append(p.instances, cloud.Instance{ID: id, State: cloud.Ordered, Created: created})
	}
}

// count returns how many of the IDs are current placeholders.
func (p *placeholders) count(ids sets.Set[string]) int {
	n := 0
	for _, placeholder := range p.instances {
		if ids.Has(placeholder.ID) {
			n++
		}
	}
	return n
}

// remove drops up to n of the placeholders with the IDs.
func (p *placeholders) remove(ids sets.Set[string], n int) {
	p.instances = slices.DeleteFunc(p.instances, func(placeholder cloud.Instance) bool {
		if n == 0 || !ids.Has(placeholder.ID) {
			return false
		}
		n--
		return true
	})
}

// removeNewest drops the placeholders of an increase that failed.
func (p *placeholders) removeNewest(n int) {
	p.instances = p.instances[:max(0, len(p.instances)-n)]
}
