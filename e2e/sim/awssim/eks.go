package awssim

import (
	"maps"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// Nodegroup is an EKS managed node group.
type Nodegroup struct {
	Name         string            `json:"nodegroupName"`
	AMIType      string            `json:"amiType"`
	CapacityType string            `json:"capacityType"`
	Version      string            `json:"version"`
	DiskSize     int               `json:"diskSize,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Taints       []Taint           `json:"taints,omitempty"`
	Tags         map[string]string `json:"tags,omitempty"`
}

// Taint is a taint as EKS spells it.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

var taintEffects = map[corev1.TaintEffect]string{
	corev1.TaintEffectNoSchedule:       "NO_SCHEDULE",
	corev1.TaintEffectPreferNoSchedule: "PREFER_NO_SCHEDULE",
	corev1.TaintEffectNoExecute:        "NO_EXECUTE",
}

func (c *Cloud) describeNodegroup(q query) (any, *apiError) {
	spec := c.fleet.Group(q.Get("Nodegroup")).Spec
	if !spec.Managed || spec.Cluster != q.Get("Cluster") {
		return nil, &apiError{http.StatusNotFound, "ResourceNotFoundException", "No node group found for name: " + q.Get("Nodegroup") + "."}
	}
	return map[string]Nodegroup{"nodegroup": c.nodegroup(spec)}, nil
}

func (c *Cloud) nodegroup(spec sim.Spec) Nodegroup {
	nodegroup := Nodegroup{Name: spec.Name, AMIType: "AL2023_x86_64_STANDARD", CapacityType: "ON_DEMAND", Version: "1.36", Labels: maps.Clone(spec.Labels)}
	if spec.Spot {
		nodegroup.CapacityType = "SPOT"
	}
	for _, taint := range spec.Taints {
		nodegroup.Taints = append(nodegroup.Taints, Taint{Key: taint.Key, Value: taint.Value, Effect: taintEffects[taint.Effect]})
	}
	if edit := c.setup(spec.Name).Nodegroup; edit != nil {
		edit(&nodegroup)
	}
	return nodegroup
}
