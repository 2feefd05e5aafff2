package cloud

import (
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

// Warnf warns of an input that was ignored.
func (m *MachineSpec) Warnf(format string, args ...any) {
	m.Warn(condition.New(condition.TemplateInputIgnored, fmt.Sprintf(format, args...), "correct or remove it"))
}

// DeclareLabel sets a label.
func (m *MachineSpec) DeclareLabel(source, key, value string) {
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		m.Warnf("%s: ignoring label %q: %s", source, key+"="+value, problems[0])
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
		m.Warnf("%s: ignoring %v", source, err)
		return
	}
	m.Taints = append(slices.DeleteFunc(m.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }), taint)
}

// DeclareResource sets the capacity and allocatable amount of a resource, which
// is then no estimate.
func (m *MachineSpec) DeclareResource(source, name, amount string) {
	name = strings.TrimSpace(name)
	if problems := validation.IsQualifiedName(name); len(problems) > 0 {
		m.Warnf("%s: ignoring resource %q: %s", source, name, problems[0])
		return
	}
	quantity, err := ParseQuantity(amount)
	if err != nil {
		m.Warnf("%s: ignoring resource %q: %v", source, name, err)
		return
	}
	m.Capacity[corev1.ResourceName(name)] = quantity
	m.Allocatable[corev1.ResourceName(name)] = quantity
	delete(m.MinAllocatable, corev1.ResourceName(name))
}

// DeclareOption sets one of the autoscaler's per-group options.
func (m *MachineSpec) DeclareOption(source, name, value string) {
	if err := m.Options.Set(name, value); err != nil {
		m.Warnf("%s: ignoring option %q: %v", source, name, err)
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
	return resource.Quantity{}, fmt.Errorf("%q is not an amount: write 2, 500m or 100Gi", text)
}
