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

// The methods here take what an operator declared in tags or metadata. One bad
// entry must not stop a pool from scaling, so it becomes a warning that names
// its source.

// Warn adds a warning, unless the spec already has it.
func (m *MachineSpec) Warn(warning condition.Condition) {
	if !slices.Contains(m.Warnings, warning) {
		m.Warnings = append(m.Warnings, warning)
	}
}

// WarnTemplate warns of something that keeps the template from being exact, such
// as a tag that was ignored.
func (m *MachineSpec) WarnTemplate(message, fix string) {
	m.Warn(condition.New(condition.TemplateInputIgnored, message, fix))
}

// WarnInvalid warns that an entry of a source was ignored because of err. The
// fix is that of the config.ValueError in err, which every parser returns.
func (m *MachineSpec) WarnInvalid(source, entry string, err error) {
	invalid, ok := errors.AsType[config.ValueError](err)
	if !ok {
		invalid = config.ValueError{Message: err.Error(), Fix: "correct or remove it"}
	}
	m.WarnTemplate(fmt.Sprintf("%s: ignoring %s: %s", source, entry, invalid.Message), invalid.Fix)
}

// DeclareLabel sets a label.
func (m *MachineSpec) DeclareLabel(source, key, value string) {
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		m.WarnInvalid(source, fmt.Sprintf("label %q", key+"="+value), config.ValueError{Message: problems[0], Fix: "write a valid Kubernetes label, such as example.com/tier=batch"})
		return
	}
	if m.Labels == nil {
		m.Labels = map[string]string{}
	}
	m.Labels[key] = value
}

// DeclareTaint adds a taint as config.ParseTaint reads it, in place of any with the
// same key and effect.
func (m *MachineSpec) DeclareTaint(source, text string) {
	taint, err := config.ParseTaint(text)
	if err != nil {
		m.WarnInvalid(source, "a taint", err)
		return
	}
	m.Taints = append(slices.DeleteFunc(m.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }), taint)
}

// DeclareResource sets the capacity and allocatable amount of a resource, which
// is then no estimate.
func (m *MachineSpec) DeclareResource(source, name, amount string) {
	name = strings.TrimSpace(name)
	entry := fmt.Sprintf("resource %q", name)
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		m.WarnInvalid(source, entry, config.ValueError{Message: problems[0], Fix: "write a valid resource name, such as memory or nvidia.com/gpu"})
		return
	}
	quantity, err := ParseQuantity(amount)
	if err != nil {
		m.WarnInvalid(source, entry, err)
		return
	}
	m.Capacity[corev1.ResourceName(name)] = quantity
	m.Allocatable[corev1.ResourceName(name)] = quantity
	delete(m.MinAllocatable, corev1.ResourceName(name))
}

// DeclareOption sets one of the autoscaler's per-group options.
func (m *MachineSpec) DeclareOption(source, name, value string) {
	if err := m.Options.Set(name, value); err != nil {
		m.WarnInvalid(source, fmt.Sprintf("option %q", name), err)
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
