package doctor

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
)

const (
	// listingLag is how long a new instance may be missing from the status.
	listingLag = 3 * time.Minute
	// scaleDownDisabledAnnotation marks a node that is meant to stay.
	scaleDownDisabledAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

	// See removeOldUnregisteredNodes in the autoscaler's core/static_autoscaler.go.
	deletesUnregistered = "the autoscaler deletes an instance that it cannot match to a Node after 15 minutes"
)

// externallyManagedLabels mark the nodes that something else manages.
var externallyManagedLabels = []string{"node-role.kubernetes.io/control-plane", "karpenter.sh/nodepool", "eks.amazonaws.com/compute-type"}

// unmatchedNodes looks both ways: for instances without a Node, and for Nodes without an instance.
func unmatchedNodes(s *snapshot) ([]Finding, error) {
	if err := s.poolsAndNodesErr(); err != nil {
		return nil, err
	}
	unmatched := slices.DeleteFunc(slices.Clone(s.nodes.items), func(node *corev1.Node) bool { return s.poolOf[node.Name] != nil })
	byInstanceName := map[string]*corev1.Node{}
	for _, node := range unmatched {
		host, _, _ := strings.Cut(node.Name, ".")
		byInstanceName[host], byInstanceName[path.Base(node.Spec.ProviderID)] = node, node
	}

	var findings []Finding
	matched := map[*corev1.Node]bool{}
	for _, pool := range s.status.Pools {
		var overdue []string
		var wrongID []member
		for _, instance := range s.unregistered(pool) {
			// A new Node gets its provider ID a moment after it registers.
			if node := byInstanceName[path.Base(instance.ID)]; node != nil && (node.Spec.ProviderID != "" || s.olderThan(node, listingLag)) {
				matched[node], wrongID = true, append(wrongID, member{node, instance})
			} else if since := s.knownSince(instance); !since.IsZero() && s.now.Sub(since) > pool.WarmUp.Duration {
				overdue = append(overdue, path.Base(instance.ID))
			}
		}
		if len(wrongID) > 0 {
			findings = append(findings, wrongProviderIDs(pool, wrongID))
		}
		if len(overdue) > 0 {
			findings = append(findings, s.neverRegistered(pool, overdue))
		}
	}
	return append(findings, s.unmanaged(slices.DeleteFunc(unmatched, func(node *corev1.Node) bool { return matched[node] }))...), nil
}

func wrongProviderIDs(pool status.Pool, nodes []member) Finding {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return Finding{
		Severity: Blocks, Object: phrase.Named("node", names),
		Problem: fmt.Sprintf("spec.providerID is not the ID of the instance in pool %s: %s has %q for %q",
			pool.Name, nodes[0].Name, nodes[0].Spec.ProviderID, nodes[0].instance.ID),
		Effect: deletesUnregistered + ", with no drain",
		Fix:    "run the cloud controller manager, or correct the kubelet's --provider-id, and replace the nodes",
	}
}

func (s *snapshot) neverRegistered(pool status.Pool, instances []string) Finding {
	// If other nodes did register, this may be a reclaimed instance that the cloud still lists.
	severity := Wastes
	if len(s.members[pool.ID]) == 0 {
		severity = Blocks
	}
	return Finding{
		Severity: severity, Object: "pool " + pool.Name,
		Problem: fmt.Sprintf("after more than %s, no Node has the provider ID of %s", phrase.Age(pool.WarmUp.Duration), phrase.Named("instance", instances)),
		Effect:  "the instances are paid for and take no pod; " + deletesUnregistered,
		Fix:     "see the kubelet's log on one; if the pool is only slow to start, raise its warmUp",
	}
}

func (s *snapshot) unregistered(pool status.Pool) []status.Instance {
	if pool.Refused() {
		return nil
	}
	registered := map[string]bool{}
	for _, m := range s.members[pool.ID] {
		registered[m.instance.ID] = true
	}
	return slices.DeleteFunc(slices.Clone(pool.Instances), func(i status.Instance) bool { return !isRunning(i) || registered[i.ID] })
}

// knownSince returns a time at which the instance already existed, or zero if none is known.
func (s *snapshot) knownSince(instance status.Instance) time.Time {
	if instance.Created.IsZero() && s.status.Server != nil {
		return s.status.Server.Started
	}
	return instance.Created
}

func (s *snapshot) olderThan(node *corev1.Node, age time.Duration) bool {
	return s.now.Sub(node.CreationTimestamp.Time) > age
}

func (s *snapshot) unmanaged(unmatched []*corev1.Node) []Finding {
	// While pools are missing, their nodes look unmanaged, and another finding already reports the cause.
	if len(s.status.Pools) == 0 || len(s.status.Faults) > 0 {
		return nil
	}
	var names []string
	for _, node := range unmatched {
		scheme, _, _ := strings.Cut(node.Spec.ProviderID, "://")
		externallyManaged := slices.ContainsFunc(externallyManagedLabels, func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) })
		if (scheme == "aws" || scheme == "gce") && !externallyManaged && node.Annotations[scaleDownDisabledAnnotation] != "true" &&
			!cluster.IsBeingRemoved(node) && s.olderThan(node, listingLag) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Warning, Object: phrase.Named("node", names),
		Problem: "no pool has an instance for " + phrase.Count(len(names), "node"),
		Effect:  "the autoscaler never removes such a node, however idle",
		Fix: "add the group to nodeweir's selection; if the instance has left its group, drain and delete it; " +
			"if it is meant to stay, annotate the node " + scaleDownDisabledAnnotation + "=true",
	}}
}
