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
	// keepAnnotation tells the autoscaler, and so the doctor, that a node is meant to stay.
	keepAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

	deletesUnregistered = "the autoscaler deletes an instance that it cannot match to a Node after 15 minutes"
)

// othersLabels mark the nodes that something else manages.
var othersLabels = []string{"node-role.kubernetes.io/control-plane", "karpenter.sh/nodepool", "eks.amazonaws.com/compute-type"}

// unmatchedNodes looks both ways: for instances without a Node, and for Nodes without an instance.
func unmatchedNodes(s *survey) ([]Finding, error) {
	if err := s.poolsAndNodesErr(); err != nil {
		return nil, err
	}
	strays := slices.DeleteFunc(slices.Clone(s.nodes.items), func(node *corev1.Node) bool { return s.poolOf[node.Name] != nil })
	byMachine := map[string]*corev1.Node{}
	for _, node := range strays {
		host, _, _ := strings.Cut(node.Name, ".")
		byMachine[host], byMachine[path.Base(node.Spec.ProviderID)] = node, node
	}

	var findings []Finding
	claimed := map[*corev1.Node]bool{}
	for _, pool := range s.status.Pools {
		var overdue []string
		var misnamed []member
		for _, instance := range s.unjoined(pool) {
			// A new Node gets its provider ID a moment after it registers.
			if node := byMachine[path.Base(instance.ID)]; node != nil && (node.Spec.ProviderID != "" || s.olderThan(node, listingLag)) {
				claimed[node], misnamed = true, append(misnamed, member{node, instance})
			} else if since := s.knownSince(instance); !since.IsZero() && s.now.Sub(since) > pool.WarmUp.Duration {
				overdue = append(overdue, path.Base(instance.ID))
			}
		}
		if len(misnamed) > 0 {
			findings = append(findings, wrongProviderIDs(pool, misnamed))
		}
		if len(overdue) > 0 {
			findings = append(findings, s.neverJoined(pool, overdue))
		}
	}
	return append(findings, s.unmanaged(slices.DeleteFunc(strays, func(node *corev1.Node) bool { return claimed[node] }))...), nil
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
		Fix:    "run the cloud controller manager, or mend the kubelet's --provider-id, and replace the nodes",
	}
}

func (s *survey) neverJoined(pool status.Pool, instances []string) Finding {
	// Beside nodes that did join, it may be a reclaimed machine that the cloud still lists.
	severity := Wastes
	if len(s.members[pool.ID]) == 0 {
		severity = Blocks
	}
	return Finding{
		Severity: severity, Object: "pool " + pool.Name,
		Problem: fmt.Sprintf("after more than %s, no Node has the provider ID of %s", phrase.Age(pool.WarmUp.Duration), phrase.Named("instance", instances)),
		Effect:  "the machines are paid for and take no pod; " + deletesUnregistered,
		Fix:     "see the kubelet's log on one; if the pool is only slow to start, raise its warmUp",
	}
}

func (s *survey) unjoined(pool status.Pool) []status.Instance {
	if pool.Refused() {
		return nil
	}
	joined := map[string]bool{}
	for _, m := range s.members[pool.ID] {
		joined[m.instance.ID] = true
	}
	return slices.DeleteFunc(slices.Clone(pool.Instances), func(i status.Instance) bool { return !isRunning(i) || joined[i.ID] })
}

// knownSince is zero for an instance of unknown age that was only just listed.
func (s *survey) knownSince(instance status.Instance) time.Time {
	if instance.Created.IsZero() && s.status.Server != nil {
		return s.status.Server.Started
	}
	return instance.Created
}

func (s *survey) olderThan(node *corev1.Node, age time.Duration) bool {
	return s.now.Sub(node.CreationTimestamp.Time) > age
}

func (s *survey) unmanaged(strays []*corev1.Node) []Finding {
	// While pools are missing, their nodes are a symptom and no news.
	if len(s.status.Pools) == 0 || len(s.status.Faults) > 0 {
		return nil
	}
	var names []string
	for _, node := range strays {
		scheme, _, _ := strings.Cut(node.Spec.ProviderID, "://")
		others := slices.ContainsFunc(othersLabels, func(label string) bool { return metav1.HasLabel(node.ObjectMeta, label) })
		if (scheme == "aws" || scheme == "gce") && !others && node.Annotations[keepAnnotation] != "true" &&
			!cluster.IsLeaving(node) && s.olderThan(node, listingLag) {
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
		Fix: "add the group to nodeweir's selection; if the machine has left its group, drain and delete it; " +
			"if it is meant to stay, annotate the node " + keepAnnotation + "=true",
	}}
}
