package cloud

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
)

// MachineSpec is what a cloud's API and a group's tags say a new node will be.
type MachineSpec struct {
	// LaunchConfig identifies exactly what the group launches, with aliases resolved. What
	// is learned from real nodes is valid only while it stays the same.
	LaunchConfig string
	// Expires is when to ask again, if the spec depends on something that can change while
	// the group does not. The Cloud chooses the time, since it knows what asking costs.
	Expires time.Time

	// Type is the one that the group launches first, or else the smallest that it may launch.
	Type string
	// Mixed reports that the group may launch other types too.
	Mixed bool
	// Arch and OS are spelled as in the kubernetes.io labels.
	Arch, OS string
	Region   string
	// Zones are those in which the group may launch; there is at least one.
	Zones []string
	// ZoneLabels are the cloud's own label keys whose value is the node's zone.
	ZoneLabels []string
	Spot       bool
	// Billing has no types if they could not be described.
	Billing Billing

	// Labels add to those that follow from the fields above, and override them.
	Labels map[string]string
	Taints []corev1.Taint
	// UnverifiedTaints are those of Taints that only a real node can verify. A taint in user
	// data, for example, may be a startup taint.
	UnverifiedTaints []corev1.Taint

	// Capacity and Allocatable are upper bounds where they are estimates, because a template
	// that is too small hides the group from pods that would fit it.
	Capacity, Allocatable corev1.ResourceList
	// MinAllocatable is the least that Allocatable may turn out to be. It names only
	// the resources that are estimates.
	MinAllocatable corev1.ResourceList
	// LimitedByOtherTypes are the resources of which another of the group's types has less than Type.
	LimitedByOtherTypes []corev1.ResourceName

	// Sources says, for the operator, where each label, taint and resource came from.
	Sources map[Field]string

	Options config.AutoscalingOptions
	// Warnings name what keeps the spec from being exact, such as a tag that was ignored.
	Warnings condition.List
}

// Field names one label, taint or resource of a node.
type Field string

// LabelField is the Field of a label.
func LabelField(key string) Field { return Field("label " + key) }

// TaintField is the Field of a taint.
func TaintField(taint corev1.Taint) Field { return Field("taint " + taint.ToString()) }

// ResourceField is the Field of a resource.
func ResourceField(name corev1.ResourceName) Field { return Field(name) }
