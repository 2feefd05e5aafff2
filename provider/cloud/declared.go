package cloud

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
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

// CheckLabel reports what is wrong with a label.
func CheckLabel(key, value string) error {
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		return config.ValueError{Message: problems[0], Fix: "write a valid Kubernetes label, such as example.com/tier=batch"}
	}
	return nil
}

// DeclareLabel sets a label.
func (spec *MachineSpec) DeclareLabel(source, key, value string) {
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if err := CheckLabel(key, value); err != nil {
		spec.WarnInvalid(source, fmt.Sprintf("label %q", key+"="+value), err)
		return
	}
	put(&spec.Labels, key, value)
	put(&spec.Sources, LabelField(key), source)
}

// DeclareTaint adds a taint as config.ParseTaint reads it, in place of any with the
// same key and effect.
func (spec *MachineSpec) DeclareTaint(source, text string) {
	taint, err := config.ParseTaint(text)
	if err != nil {
		spec.WarnInvalid(source, "a taint", err)
		return
	}
	replaced := func(other corev1.Taint) bool { return other.MatchTaint(&taint) }
	spec.Taints, spec.UnverifiedTaints = append(slices.DeleteFunc(spec.Taints, replaced), taint), slices.DeleteFunc(spec.UnverifiedTaints, replaced)
	put(&spec.Sources, TaintField(taint), source)
}

// DeclareUnverifiedTaint is DeclareTaint for a taint that nodes may not keep, or may have
// with another value. It gives way to any taint with the same key and effect.
func (spec *MachineSpec) DeclareUnverifiedTaint(source string, taint corev1.Taint) {
	if !slices.ContainsFunc(spec.Taints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) }) {
		spec.Taints, spec.UnverifiedTaints = append(spec.Taints, taint), append(spec.UnverifiedTaints, taint)
		put(&spec.Sources, TaintField(taint), source)
	}
}

// DeclareResource sets the capacity and the allocatable amount of a resource, which is then exact.
func (spec *MachineSpec) DeclareResource(source, spelledName, amount string) {
	name := resourceName(spelledName)
	entry := fmt.Sprintf("resource %q", name)
	if problems := validation.IsQualifiedName(string(name)); len(problems) > 0 {
		spec.WarnInvalid(source, entry, config.ValueError{Message: problems[0], Fix: "write a valid resource name, such as memory or nvidia.com/gpu"})
		return
	}
	quantity, err := ParseQuantity(amount)
	if err == nil {
		err = spec.checkPlausible(name, quantity)
	}
	if err != nil {
		spec.WarnInvalid(source, entry, err)
		return
	}
	// The kubelet subtracts huge pages from the allocatable memory, so an estimate of that is
	// corrected. Memory that the operator declared is exact, and is left as it is.
	if least, estimated := spec.MinAllocatable[corev1.ResourceMemory]; estimated && IsHugePages(name) {
		fewest, most := spec.LeastAllocatable(name), spec.Allocatable[name]
		spec.SetResource(spec.Sources[ResourceField(corev1.ResourceMemory)]+", less the huge pages of "+source, corev1.ResourceMemory, *spec.Capacity.Memory(),
			Bytes(least.Value()+most.Value()-quantity.Value()), Bytes(spec.Allocatable.Memory().Value()+fewest.Value()-quantity.Value()))
	}
	spec.SetResource(source, name, quantity, quantity, quantity)
}

// DeclareOption sets one of the autoscaler's per-group options.
func (spec *MachineSpec) DeclareOption(source, name, value string) {
	if err := spec.Options.Set(name, value); err != nil {
		spec.WarnInvalid(source, fmt.Sprintf("option %q", name), err)
	}
}

// IsMachineLabel reports whether a label is set from the real machine, whatever the kubelet is told.
func IsMachineLabel(key string) bool {
	switch key {
	case corev1.LabelArchStable, corev1.LabelOSStable, corev1.LabelHostname, corev1.LabelInstanceTypeStable, corev1.LabelTopologyRegion, corev1.LabelTopologyZone:
		return true
	}
	return false
}

// SortedByKey yields declarations by key, so that their warnings come in the same order each time.
func SortedByKey(declarations map[string]string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for _, key := range slices.Sorted(maps.Keys(declarations)) {
			if !yield(key, declarations[key]) {
				return
			}
		}
	}
}
