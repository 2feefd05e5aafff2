package template

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// learnedAnnotation marks a learned template, and the autoscaler's copies of it.
const learnedAnnotation = "nodeweir.io/learned"

// Format is the version of Learned's stored form.
const Format = 1

// Learned holds the shapes of pools, by pool ID.
type Learned map[string]Shape

// Shape is what real nodes have shown of one launch configuration.
type Shape struct {
	LaunchConfig string `json:"launchConfig"`

	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
	// Static is what the nodes' static pods take. The autoscaler's protocol
	// cannot carry pods with a template, so it is deducted from the node.
	Static corev1.ResourceList `json:"static,omitempty"`
	Labels map[string]string   `json:"labels,omitempty"`
	// LiftedTaints are those that the cloud declares, but that nodes lose once they have started.
	LiftedTaints []corev1.Taint `json:"liftedTaints,omitempty"`

	Restrictions Restrictions `json:"restrictions,omitzero"`
	// MissingSince is when the pool was first not listed, or zero while it is.
	MissingSince time.Time `json:"missingSince,omitzero"`
}

// Restrictions are the ways in which real nodes take fewer pods than the cloud's
// word suggests. A wrong one would keep a pool from ever getting the node that
// disproves it, so they need more evidence than the rest, and expire.
type Restrictions struct {
	Taints           []corev1.Taint        `json:"taints,omitempty"`
	MissingLabels    []string              `json:"missingLabels,omitempty"`
	MissingResources []corev1.ResourceName `json:"missingResources,omitempty"`
	// Seen is about when nodes last bore them out.
	Seen time.Time `json:"seen"`
	// Lapsed ones are left out of the template.
	Lapsed bool `json:"lapsed,omitempty"`
}

func (s Shape) applyTo(node *corev1.Node) {
	maps.Copy(node.Labels, s.Labels)
	maps.Copy(node.Status.Capacity, s.Capacity)
	s.resize(node)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return slices.Contains(s.LiftedTaints, taint) })
	s.Restrictions.current().applyTo(node)
	if s.LaunchConfig != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, learnedAnnotation, "true")
	}
}

func (r Restrictions) current() Restrictions {
	if r.Lapsed {
		return Restrictions{}
	}
	return r
}

func (s Shape) resize(node *corev1.Node) {
	for resource, quantity := range s.Allocatable {
		left := quantity.DeepCopy()
		left.Sub(s.Static[resource])
		node.Status.Allocatable[resource] = left
	}
}

func (r Restrictions) applyTo(node *corev1.Node) {
	addTaints(node, r.Taints)
	for _, key := range r.MissingLabels {
		delete(node.Labels, key)
	}
	for _, resource := range r.MissingResources {
		delete(node.Status.Capacity, resource)
		delete(node.Status.Allocatable, resource)
	}
}

func (r Restrictions) empty() bool {
	return len(r.Taints)+len(r.MissingLabels)+len(r.MissingResources) == 0
}
