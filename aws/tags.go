package aws

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	autoscalerTagPrefix = "k8s.io/cluster-autoscaler/"
	templateTagPrefix   = autoscalerTagPrefix + "node-template/"
	clusterTag          = "eks:cluster-name"
	nodegroupTag        = "eks:nodegroup-name"
)

func tagsOf(asg astypes.AutoScalingGroup) map[string]string {
	tags := make(map[string]string, len(asg.Tags))
	for _, tag := range asg.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// clustersOf returns the clusters that a group's tags assign it to.
func clustersOf(tags map[string]string) []string {
	var clusters []string
	for key, value := range tags {
		if key == clusterTag || key == "KubernetesCluster" {
			clusters = append(clusters, value)
		} else if name, found := strings.CutPrefix(key, "kubernetes.io/cluster/"); found {
			clusters = append(clusters, name)
		} else if name, found := strings.CutPrefix(key, autoscalerTagPrefix); found && value == "owned" && name != "enabled" && !strings.Contains(name, "/") {
			// Any word may follow this prefix; only "owned" marks it as a cluster's name.
			clusters = append(clusters, name)
		}
	}
	slices.Sort(clusters)
	return slices.DeleteFunc(slices.Compact(clusters), func(name string) bool { return name == "" })
}

// declareTags applies the node-template tags.
func declareTags(spec *cloud.MachineSpec, tags map[string]string) {
	keys := slices.Sorted(maps.Keys(tags))
	for _, key := range keys {
		// The built-in provider makes labels of these too (extractLabelsFromAsg in
		// cloudprovider/aws/aws_manager.go). Nobody wrote them as labels, so an invalid one
		// gets no warning.
		if _, name, found := strings.Cut(key, "eks:"); found {
			var quiet cloud.MachineSpec
			quiet.DeclareLabel(key, name, tags[key])
			maps.Copy(spec.Labels, quiet.Labels)
		}
	}
	for _, key := range keys {
		if kind, name, found := splitTemplateTag(key); found {
			declareTag(spec, fmt.Sprintf("tag %q", key), kind, name, tags[key])
		}
	}
}

// splitTemplateTag splits PREFIX/KIND/NAME. Like the built-in provider
// (cloudprovider/aws/aws_manager.go), it allows text before the prefix.
func splitTemplateTag(key string) (kind, name string, found bool) {
	_, rest, found := strings.Cut(key, templateTagPrefix)
	kind, name, _ = strings.Cut(rest, "/")
	return strings.ToLower(kind), name, found
}

func declareTag(spec *cloud.MachineSpec, source, kind, name, value string) {
	switch kind {
	case "label":
		spec.DeclareLabel(source, name, value)
	case "taint":
		// A value is not guessed for a bare effect: with the wrong value, the taint would
		// hide the group from pods that tolerate the real one.
		if !strings.Contains(value, ":") {
			spec.WarnTemplate(fmt.Sprintf("%s: ignoring %q, which is not VALUE:EFFECT", source, value), "write true:NoSchedule, or :NoSchedule for no value")
			return
		}
		spec.DeclareTaint(source, name+"="+value)
	case "resources":
		spec.DeclareResource(source, name, value)
	case "autoscaling-options":
		spec.DeclareOption(source, name, value)
	default:
		spec.WarnTemplate(fmt.Sprintf("%s: ignoring it, since %q is none of label, taint, resources and autoscaling-options", source, kind),
			"correct the part of the tag's key that follows node-template/")
	}
}
