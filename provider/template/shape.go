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

// learnedAnnotation marks a learned template, and the autoscaler's copies of it.
const learnedAnnotation = "nodeweir.io/learned"

// Format is the version of Learned's stored form.
const Format = 1

// Records holds the shapes of pools, by pool ID.
type Records map[string]Record

// Record is what real nodes have shown of one launch configuration.
type Record struct {
	LaunchConfig string `json:"launchConfig"`
	Type         string `json:"type,omitempty"`

	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	// Static is what the nodes' static pods take. The autoscaler's protocol
	// cannot carry pods with a template, so it is deducted from the node.
	Static corev1.ResourceList `json:"static,omitempty"`
	// Daemons is what DaemonSet pods took of the newest node to have finished starting, or nil.
	Daemons *corev1.ResourceList `json:"daemons,omitempty"`
	Labels  map[string]string    `json:"labels,omitempty"`
	// LiftedTaints are those that nodes lose as they start, declared by the cloud or not.
	LiftedTaints []corev1.Taint `json:"liftedTaints,omitempty"`
	// StartSeen reports that a node has been followed through its whole start.
	StartSeen bool `json:"startSeen,omitempty"`
	// Slow reports that the last such node took longer than the autoscaler alone would wait.
	Slow bool `json:"slow,omitempty"`
	// Seen is about when the pool last had a node, and Lapsed reports that this
	// is so long ago that a size may be put to the test.
	Seen   time.Time `json:"seen,omitzero"`
	Lapsed bool      `json:"lapsed,omitempty"`

	Restrictions Restrictions `json:"restrictions,omitzero"`
	// Suspected become restrictions if the next order fails in the same way.
	Suspected Restrictions `json:"suspected,omitzero"`
	// MissingSince is when the pool was first not listed, or zero while it is.
	MissingSince time.Time `json:"missingSince,omitzero"`
}

func (s Record) applyTo(node *corev1.Node) {
	maps.Copy(node.Labels, s.Labels)
	maps.Copy(node.Status.Capacity, s.Capacity)
	s.resize(node)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return cluster.HasTaint(s.LiftedTaints, taint) })
	s.Restrictions.applyTo(node)
	if s.LaunchConfig != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, learnedAnnotation, "true")
	}
}

// of is the part of the shape that holds for a machine, and reports whether that is all.
//
// The autoscaler alone keeps its copy of a pool's last node across a new launch
// configuration, which is most often just a new image. So the labels and devices
// that nothing declares are still expected, until a node shows otherwise, and the
// taints until a pod needs them gone.
func (s Record) of(m *cloud.MachineSpec) (_ Record, whole bool) {
	if s.LaunchConfig == m.LaunchConfig {
		return s, true
	}
	kept := Record{Labels: maps.Clone(s.Labels), LiftedTaints: s.LiftedTaints, Slow: s.Slow}
	if cmp.Or(s.Type, s.Labels[corev1.LabelInstanceTypeStable]) == m.Type || m.Mixed {
		kept.Capacity, kept.Allocatable = undeclaredDevices(s.Capacity, m), undeclaredDevices(s.Allocatable, m)
	}
	computed := fromMachine(m)
	maps.DeleteFunc(kept.Labels, func(key, _ string) bool {
		return metav1.HasLabel(computed.ObjectMeta, key) || cluster.IsZoneLabel(key) || strings.Contains(key, "beta.kubernetes.io/")
	})
	if s.Restrictions.Since.IsZero() && len(s.Restrictions.Taints) > 0 {
		kept.Restrictions = Restrictions{Taints: s.Restrictions.Taints, Lapsed: true}
	}
	return kept, false
}

// relaxed drops what has lapsed, wherever the cloud promises more.
func (s Record) relaxed(m *cloud.MachineSpec) Record {
	if s.Restrictions.Lapsed {
		s.Restrictions = Restrictions{}
	}
	if s.Lapsed {
		s.Static, s.Allocatable = nil, maps.Clone(s.Allocatable)
		maps.DeleteFunc(s.Allocatable, func(name corev1.ResourceName, learned resource.Quantity) bool {
			return learned.Cmp(m.Allocatable[name]) < 0
		})
	}
	return s
}

// unrestricted is what a node would be if the cloud's word held, with all else that was learned.
func (s Record) unrestricted(p *pool.Pool) *corev1.Node {
	s.Restrictions = Restrictions{}
	node := fromMachine(p.Machine)
	s.applyTo(node)
	return node
}

func (s Record) resize(node *corev1.Node) {
	for name, quantity := range s.Allocatable {
		left := quantity.DeepCopy()
		left.Sub(s.Static[name])
		node.Status.Allocatable[name] = left
	}
}
