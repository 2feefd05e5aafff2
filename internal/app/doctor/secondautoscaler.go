package doctor

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

const conflictEffect = "both resize the same pools: each orders nodes for the same pods, and removes nodes that the other counts on"

func secondAutoscaler(s *snapshot) ([]Finding, error) {
	own, err := s.autoscaler()
	if err != nil {
		return nil, err
	}
	var findings []Finding
	if _, elects := own.lease(); !elects && own.runningReplicas > 1 {
		findings = append(findings, Finding{
			Severity: Blocks, Object: own.workload.String(),
			Problem: fmt.Sprintf("%d of its pods run with --leader-elect=false", own.runningReplicas),
			Effect:  conflictEffect, Fix: "remove the flag, or run one replica",
		})
	}
	for _, other := range s.autoscalers[1:] {
		if finding := s.conflictWith(own, other); finding != nil {
			finding.Object = other.workload.String()
			findings = append(findings, *finding)
		}
	}
	return findings, nil
}

func (s *snapshot) conflictWith(own, other *component) *Finding {
	remove := fmt.Sprintf("remove it or scale it to zero, and leave the pools to %s", own.workload)
	ownLease, ownElects := own.lease()
	if lease, elects := other.lease(); elects && ownElects && lease == ownLease {
		return &Finding{
			Severity: Blocks, Problem: fmt.Sprintf("it competes with %s for %s", own.workload, lease),
			Effect: "only the holder scales anything, with its own pools and flags, and any restart may hand the Lease to the other",
			Fix:    remove + "; or, if they manage different pools, give each its own --leader-elect-resource-name",
		}
	}
	switch shared, known := s.sharedPools(own, other); {
	case len(shared) > 0:
		return &Finding{Severity: Blocks, Problem: "this second autoscaler also manages " + phrase.Named("pool", shared), Effect: conflictEffect, Fix: remove}
	case !known:
		return &Finding{
			Severity: Warning, Problem: fmt.Sprintf("it runs beside %s, and it is not known whether their pools overlap", own.workload),
			Effect: "if they do, " + conflictEffect, Fix: "make sure that no group is selected by both",
		}
	}
	return nil
}

// sharedPools names the pools that both nodeweir and the other autoscaler manage.
func (s *snapshot) sharedPools(own, other *component) (shared []string, known bool) {
	if s.statusErr != nil {
		return nil, false
	}
	names, prefixes, known := other.selectedGroups()
	// A ConfigMap that both write shows only the groups of whichever wrote last.
	if !known && other.groups.err == nil && other.statusConfigMap() != own.statusConfigMap() {
		names, known = append(names, other.groups.items...), true
	}
	selected := sets.New(names...)
	for _, pool := range s.status.Pools {
		prefixed := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pool.Name, prefix) })
		if prefixed || selected.Has(pool.ID) || selected.Has(pool.Name) {
			shared = append(shared, pool.Name)
		}
	}
	return shared, known
}

// selectedGroups returns the groups that an autoscaler's flags select. The answer is
// complete unless it selects by tag or has an external provider.
func (c *component) selectedGroups() (names, prefixes []string, complete bool) {
	complete = c.provider() != externalProvider && c.provider() != unknownValue
	for _, spec := range c.flags["nodes"] {
		if parts := strings.SplitN(spec, ":", 3); len(parts) == 3 {
			names = append(names, path.Base(parts[2]))
		} else {
			complete = false
		}
	}
	for _, spec := range c.flags["node-group-auto-discovery"] {
		_, rest, byPrefix := strings.Cut(spec, "namePrefix=")
		if prefix, _, _ := strings.Cut(rest, ","); byPrefix {
			prefixes = append(prefixes, prefix)
		}
		complete = complete && byPrefix
	}
	return names, prefixes, complete
}

func groupsOf(ctx context.Context, client kubernetes.Interface, ca *component) listResult[string] {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	name := ca.statusConfigMap()
	configMap, err := client.CoreV1().ConfigMaps(name.namespace).Get(ctx, name.name, metav1.GetOptions{})
	if err != nil {
		return listResult[string]{err: err}
	}
	var published struct{ NodeGroups []struct{ Name string } }
	groups := listResult[string]{err: yaml.Unmarshal([]byte(configMap.Data["status"]), &published)}
	for _, group := range published.NodeGroups {
		groups.items = append(groups.items, group.Name)
	}
	return groups
}
