package template

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// learnedAnnotation marks a learned template, so that the autoscaler's copies of it can be recognized.
const learnedAnnotation = "nodeweir.io/learned"

// Format is the version of the stored form of Records.
const Format = 1

// Records holds what was learned about each pool, by pool ID.
type Records map[string]Record

// Record is what real nodes have shown about one launch configuration. Its JSON names
// are a stored format and must not change.
type Record struct {
	LaunchConfig string `json:"launchConfig"`
	Type         string `json:"type,omitempty"`

	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	// StaticPodRequests is subtracted from Allocatable, because the externalgrpc protocol
	// cannot carry pods with a template.
	StaticPodRequests corev1.ResourceList `json:"static,omitempty"`
	// DaemonSetRequests is the total of the DaemonSet pods on the newest Ready node, or nil.
	DaemonSetRequests *corev1.ResourceList `json:"daemons,omitempty"`
	Labels            map[string]string    `json:"labels,omitempty"`
	// RemovedTaints are the taints that nodes lose as they start, whether or not the cloud declares
	// them, and those that the cloud declares but nodes never have.
	RemovedTaints []corev1.Taint `json:"liftedTaints,omitempty"`
	// StartupObserved reports that a node was observed through its entire start.
	StartupObserved bool `json:"startSeen,omitempty"`
	// Slow reports that the last node whose start was observed took longer than the autoscaler
	// alone would wait.
	Slow bool `json:"slow,omitempty"`
	// LastSeen is roughly when the pool last had a node. NoRecentNode reports that this was at least
	// maxTrialBackoff ago. The learned size may then be checked with a trial node, and Slow is ignored.
	LastSeen     time.Time `json:"seen,omitzero"`
	NoRecentNode bool      `json:"lapsed,omitempty"`

	Restrictions Restrictions `json:"restrictions,omitzero"`
	// SuspectedRestrictions have been seen on one failed node, which may just have been broken. They
	// become Restrictions if the next order fails in the same way.
	SuspectedRestrictions Restrictions `json:"suspected,omitzero"`
	// UnverifiedSpecTaints are those of the machine spec that no node has verified yet.
	UnverifiedSpecTaints []corev1.Taint `json:"-"`
	// MissingSince is when the pool left the listing or lost its machine spec. It is zero while the
	// pool has both.
	MissingSince time.Time `json:"missingSince,omitzero"`
}

func (rec Record) applyTo(node *corev1.Node) {
	maps.Copy(node.Labels, rec.Labels)
	maps.Copy(node.Status.Capacity, rec.Capacity)
	rec.applyAllocatable(node)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return cluster.HasTaint(rec.RemovedTaints, taint) })
	rec.Restrictions.applyTo(node)
	if rec.LaunchConfig != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, learnedAnnotation, "true")
	}
}

// forMachine returns the part of the record that applies to a machine spec. It reports
// whether the record is of the current launch configuration, in which case all of it
// applies.
//
// The autoscaler alone keeps its copy of a pool's last node when the launch
// configuration changes (cluster-autoscaler,
// processors/nodeinfosprovider/mixed_nodeinfos_processor.go, nodeInfoCache), and most
// changes are only a new image. So undeclared labels and devices are still expected
// until a node shows otherwise, and taints until a pod needs a trial.
func (rec Record) forMachine(m *cloud.MachineSpec) (_ Record, current bool) {
	if rec.LaunchConfig == m.LaunchConfig {
		return rec, true
	}
	kept := Record{Labels: maps.Clone(rec.Labels), RemovedTaints: rec.RemovedTaints, Slow: rec.Slow}
	if cmp.Or(rec.Type, rec.Labels[corev1.LabelInstanceTypeStable]) == m.Type || m.Mixed {
		kept.Capacity, kept.Allocatable = undeclaredDevices(rec.Capacity, m), undeclaredDevices(rec.Allocatable, m)
	}
	computed := fromMachine(m)
	maps.DeleteFunc(kept.Labels, func(key, _ string) bool {
		return metav1.HasLabel(computed.ObjectMeta, key) || cluster.IsZoneLabel(key) || strings.Contains(key, "beta.kubernetes.io/")
	})
	if rec.Restrictions.OrderedSince.IsZero() && len(rec.Restrictions.Taints) > 0 {
		kept.Restrictions = Restrictions{Taints: rec.Restrictions.Taints, TrialDue: true}
	}
	return kept, false
}

// cappedByOtherTypes drops a size that was learned from one type of a mixed pool if another of
// its types has less. The machine spec's smaller size then applies.
func (rec Record) cappedByOtherTypes(m *cloud.MachineSpec) Record {
	if len(m.LimitedByOtherTypes) > 0 {
		rec.Capacity, rec.Allocatable = maps.Clone(rec.Capacity), maps.Clone(rec.Allocatable)
	}
	for _, name := range m.LimitedByOtherTypes {
		if learned := rec.Allocatable[name]; learned.Cmp(m.Allocatable[name]) > 0 {
			delete(rec.Capacity, name)
			delete(rec.Allocatable, name)
		}
	}
	return rec
}

// forTrial returns the record without what a trial node is due to check: restrictions, unverified
// taints, and old learned sizes that are smaller than the machine spec's.
func (rec Record) forTrial(m *cloud.MachineSpec) Record {
	if rec.Restrictions.TrialDue {
		rec.Restrictions = Restrictions{}
	}
	rec.RemovedTaints = slices.Concat(rec.RemovedTaints, rec.UnverifiedSpecTaints)
	if rec.NoRecentNode {
		rec.StaticPodRequests, rec.Allocatable = nil, maps.Clone(rec.Allocatable)
		maps.DeleteFunc(rec.Allocatable, func(name corev1.ResourceName, learned resource.Quantity) bool {
			return learned.Cmp(m.Allocatable[name]) < 0
		})
	}
	return rec
}

// templateWithoutRestrictions returns the template with everything that was learned except the restrictions.
func (rec Record) templateWithoutRestrictions(p *pool.Pool) *corev1.Node {
	rec.Restrictions = Restrictions{}
	node := fromMachine(p.MachineSpec)
	rec.applyTo(node)
	return node
}

func (rec Record) applyAllocatable(node *corev1.Node) {
	for name, quantity := range rec.Allocatable {
		left := quantity.DeepCopy()
		left.Sub(rec.StaticPodRequests[name])
		node.Status.Allocatable[name] = left
	}
}
