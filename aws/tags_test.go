package aws

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func declared(tags map[string]string) cloud.MachineSpec {
	spec := cloud.MachineSpec{Labels: map[string]string{}, Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}}
	declareTags(&spec, tags)
	declareResourceTags(&spec, "tag", tags)
	spec.Sources = nil
	return spec
}

var goodTags = func() map[[2]string]cloud.MachineSpec {
	label := func(key, value string) cloud.MachineSpec {
		return cloud.MachineSpec{Labels: map[string]string{key: value}}
	}
	taint := func(value string, effect corev1.TaintEffect) cloud.MachineSpec {
		return cloud.MachineSpec{Taints: []corev1.Taint{{Key: "example.com/gpu", Value: value, Effect: effect}}}
	}
	amount := func(name corev1.ResourceName, text string) cloud.MachineSpec {
		list := corev1.ResourceList{name: resource.MustParse(text)}
		return cloud.MachineSpec{Capacity: list, Allocatable: list}
	}
	const p, option = templateTagPrefix, templateTagPrefix + "autoscaling-options/"
	return map[[2]string]cloud.MachineSpec{
		{p + "label/example.com/tier", "batch"}: label("example.com/tier", "batch"),
		{p + "label/node-role.example/x", ""}:   label("node-role.example/x", ""),
		{" " + p + "Label/tier ", " batch\r\n"}: label("tier", "batch"),
		{"eks:nodegroup-name", "batch"}:         label("nodegroup-name", "batch"),
		{"aws:eks:cluster-name", "prod"}:        label("cluster-name", "prod"),
		{"eks:note", "not a label value"}:       {},
		{"Name", "workers"}:                     {},

		{p + "taint/example.com/gpu", "true:NoSchedule"}:       taint("true", corev1.TaintEffectNoSchedule),
		{p + "taint/example.com/gpu", ":NoExecute"}:            taint("", corev1.TaintEffectNoExecute),
		{p + "taint/example.com/gpu", "a: PREFER_NO_SCHEDULE"}: taint("a", corev1.TaintEffectPreferNoSchedule),

		{p + "taints/example.com/gpu", "example.com/gpu=true:NoSchedule"}: taint("true", corev1.TaintEffectNoSchedule),
		{p + "taint/example.com/gpu", "NoSchedule"}:                       {Taints: taint("", corev1.TaintEffectNoSchedule).Taints, UnverifiedTaints: taint("", corev1.TaintEffectNoSchedule).Taints},
		{p + "labels/tier", `"batch"`}:                                    label("tier", "batch"),

		{p + "resource/Memory", "8 GiB"}:                 amount("memory", "8Gi"),
		{p + "resources/ephemeral_storage", "100GB"}:     amount("ephemeral-storage", "100G"),
		{p + "resources/nvidia.com/gpu", "0"}:            amount("nvidia.com/gpu", "0"),
		{p + "resources/ephemeral-storage", "100G"}:      amount("ephemeral-storage", "100G"),
		{p + "resources/vpc.amazonaws.com/pod-eni", "9"}: amount("vpc.amazonaws.com/pod-eni", "9"),

		{option + "scaledownutilizationthreshold", "0.7"}:    {Options: config.AutoscalingOptions{ScaleDownUtilizationThreshold: new(0.7)}},
		{option + "scaledowngpuutilizationthreshold", "50%"}: {Options: config.AutoscalingOptions{ScaleDownGPUUtilizationThreshold: new(0.5)}},
		{option + "scaledownunneededtime", "10m0s"}:          {Options: config.AutoscalingOptions{ScaleDownUnneededTime: new(10 * time.Minute)}},
		{option + "scaleDownUnreadyTime", "1h"}:              {Options: config.AutoscalingOptions{ScaleDownUnreadyTime: new(time.Hour)}},
		{option + "maxnodeprovisiontime", "5m"}:              {Options: config.AutoscalingOptions{MaxNodeProvisionTime: new(5 * time.Minute)}},
		{option + "ignoredaemonsetsutilization", "True"}:     {Options: config.AutoscalingOptions{IgnoreDaemonSetsUtilization: new(true)}},
	}
}()

func TestTags(t *testing.T) {
	for tag, want := range goodTags {
		if diff := cmp.Diff(want, declared(map[string]string{tag[0]: tag[1]}), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", tag, diff)
		}
	}
}

// badTags maps a tag, less its prefix, to a fragment of its warning.
var badTags = map[[2]string]string{
	{"label/tier", "two words"}:                          "ignoring label",
	{"label/", "batch"}:                                  "ignoring label",
	{"annotation/tier", "batch"}:                         "is for none of",
	{"taint/gpu", "true"}:                                "write true:NoSchedule, or :NoSchedule",
	{"taint/gpu", "true:Never"}:                          "the effect must be",
	{"resources/memory", "1e99"}:                         "no node of this group can have",
	{"resources/memory", "8192"}:                         "no node of this group can have",
	{"resources/pods", "0"}:                              "no node of this group can have",
	{"resources/cpu", "0"}:                               "no node of this group can have",
	{"resources/memory", "plenty"}:                       "not an amount",
	{"resources/cpu", "-1"}:                              "not an amount",
	{"resources/cpu", "1e999999999"}:                     "not an amount",
	{"autoscaling-options/scaledownunneededtime", "ten"}: "not a duration",
	{"autoscaling-options/scaledowndelay", "1m"}:         "unknown autoscaler option",
}

func TestABadTagIsNamedAndSparesTheOthers(t *testing.T) {
	for tag, cause := range badTags {
		key := templateTagPrefix + tag[0]
		got := declared(map[string]string{key: tag[1], templateTagPrefix + "label/kept": "yes"})
		if len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0].String(), key) || !strings.Contains(got.Warnings[0].String(), cause) {
			t.Errorf("%q: got warnings %q, want one naming the tag and %q", tag, got.Warnings, cause)
		}
		got.Warnings = nil
		if diff := cmp.Diff(cloud.MachineSpec{Labels: map[string]string{"kept": "yes"}}, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", tag, diff)
		}
	}
}

func TestALabelTagBeatsAnEKSTag(t *testing.T) {
	if got := declared(map[string]string{"zz:eks:tier": "eks", templateTagPrefix + "label/tier": "label"}).Labels["tier"]; got != "label" {
		t.Errorf("got %q", got)
	}
}

// FuzzTags checks that any tag gives a Node that the API server would accept,
// and that a template tag never goes without either an effect or a warning.
func FuzzTags(f *testing.F) {
	for tag := range goodTags {
		f.Add(tag[0], tag[1])
	}
	for tag := range badTags {
		f.Add(templateTagPrefix+tag[0], tag[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		tags := map[string]string{key: value}
		spec := declared(tags)
		if problems := metav1validation.ValidateLabels(spec.Labels, nil); len(problems) > 0 {
			t.Errorf("labels %q: %v", spec.Labels, problems)
		}
		for _, taint := range spec.Taints {
			if problems := metav1validation.ValidateLabels(map[string]string{taint.Key: taint.Value}, nil); len(problems) > 0 || taint.Effect == "" {
				t.Errorf("taint %+v: %v", taint, problems)
			}
		}
		for name, quantity := range spec.Allocatable {
			if len(validation.IsQualifiedName(string(name))) > 0 || quantity.Sign() < 0 {
				t.Errorf("resource %q of %s", name, &quantity)
			}
		}
		if strings.Contains(key, templateTagPrefix) && cmp.Equal(spec, cloud.MachineSpec{}, cmpopts.EquateEmpty()) {
			t.Error("the tag was dropped silently")
		}
		for _, warning := range spec.Warnings {
			if strings.ContainsAny(warning.Message, "\r\n") {
				t.Errorf("warning %q spans lines", warning)
			}
		}
		if clusters := clustersOf(tags); len(clusters) > 1 || slices.Contains(clusters, "") {
			t.Errorf("one tag names the clusters %q", clusters)
		}
	})
}
