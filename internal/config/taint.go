package config

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// ParseTaint reads KEY=VALUE:EFFECT or KEY:EFFECT. The effect may be in any
// letter case, or spelled as cloud APIs do (NO_SCHEDULE).
func ParseTaint(text string) (corev1.Taint, error) {
	pair, spelledEffect, found := strings.Cut(text, ":")
	if !found {
		return corev1.Taint{}, ValueError{Message: fmt.Sprintf("taint %q has no effect", text), Fix: "write KEY=VALUE:NoSchedule"}
	}
	key, value, _ := strings.Cut(pair, "=")
	taint := corev1.Taint{Key: strings.TrimSpace(key), Value: strings.TrimSpace(value)}
	if problems := append(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)...); len(problems) > 0 {
		return corev1.Taint{}, ValueError{Message: fmt.Sprintf("taint %q: %s", text, problems[0]), Fix: "correct its key or value"}
	}

	spelledEffect = strings.ReplaceAll(strings.TrimSpace(spelledEffect), "_", "")
	for _, effect := range []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute} {
		if strings.EqualFold(spelledEffect, string(effect)) {
			taint.Effect = effect
			return taint, nil
		}
	}
	return corev1.Taint{}, ValueError{Message: fmt.Sprintf("taint %q has an unknown effect", text), Fix: "the effect must be NoSchedule, PreferNoSchedule or NoExecute"}
}
