package cloud

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
)

// The methods in this file apply what an operator declared in tags or metadata. One bad
// entry must not stop a pool from scaling, so it becomes a warning that names its source.

// Warn adds a warning, unless the spec already has it.
func (spec *MachineSpec) Warn(warning condition.Condition) {
	if !slices.Contains(spec.Warnings, warning) {
		spec.Warnings = append(spec.Warnings, warning)
	}
}

// WarnTemplate warns of something that keeps the template from being exact, such
// as a tag that was ignored.
func (spec *MachineSpec) WarnTemplate(message, fix string) {
	spec.Warn(condition.New(condition.TemplateInputIgnored, message, fix))
}

// WarnInvalid warns that an entry of a source was ignored because of err. The
// fix is that of the config.ValueError in err, which every parser returns.
func (spec *MachineSpec) WarnInvalid(source, entry string, err error) {
	invalid, ok := errors.AsType[config.ValueError](err)
	if !ok {
		invalid = config.ValueError{Message: err.Error(), Fix: "correct or remove it"}
	}
	spec.WarnTemplate(fmt.Sprintf("%s: ignoring %s: %s", source, entry, invalid.Message), invalid.Fix)
}

// DeclareLabel sets a label.
func (spec *MachineSpec) DeclareLabel(source, key, value string) {
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		spec.WarnInvalid(source, fmt.Sprintf("label %q", key+"="+value), config.ValueError{Message: problems[0], Fix: "write a valid Kubernetes label, such as example.com/tier=batch"})
		return
	}
	if spec.Labels == nil {
		spec.Labels = map[string]string{}
	}
	spec.Labels[key] = value
}

// DeclareTaint adds a taint as config.ParseTaint reads it, in place of any with the
// same key and effect.
func (spec *MachineSpec) DeclareTaint(source, text string) {
	taint, err := config.ParseTaint(text)
	if err != nil {
		spec.WarnInvalid(source, "a taint", err)
		return
	}
	spec.Taints = append(slices.DeleteFunc(spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }), taint)
}

// DeclareResource sets the capacity and the allocatable amount of a resource, which is then exact.
func (spec *MachineSpec) DeclareResource(source, name, amount string) {
	name = strings.TrimSpace(name)
	entry := fmt.Sprintf("resource %q", name)
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		spec.WarnInvalid(source, entry, config.ValueError{Message: problems[0], Fix: "write a valid resource name, such as memory or nvidia.com/gpu"})
		return
	}
	quantity, err := ParseQuantity(amount)
	if err != nil {
		spec.WarnInvalid(source, entry, err)
		return
	}
	spec.Capacity[corev1.ResourceName(name)] = quantity
	spec.Allocatable[corev1.ResourceName(name)] = quantity
	delete(spec.MinAllocatable, corev1.ResourceName(name))
}

// DeclareOption sets one of the autoscaler's per-group options.
func (spec *MachineSpec) DeclareOption(source, name, value string) {
	if err := spec.Options.Set(name, value); err != nil {
		spec.WarnInvalid(source, fmt.Sprintf("option %q", name), err)
	}
}

// ParseQuantity reads an amount that is not negative.
func ParseQuantity(text string) (resource.Quantity, error) {
	text = strings.Join(strings.Fields(text), "")
	// An exponent such as 1e999999999 takes minutes and gigabytes to work with.
	if i := strings.IndexAny(text, "eE"); i < 0 || len(text)-i <= len("e+99") {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.Sign() >= 0 {
			return quantity, nil
		}
	}
	return resource.Quantity{}, config.ValueError{Message: fmt.Sprintf("%q is not an amount", text), Fix: "write 2, 500m or 100Gi"}
}
