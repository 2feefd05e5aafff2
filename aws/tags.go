package aws

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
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
		} else if name, found := clusterInTag(key); found && value == "owned" {
			// Any word may follow this prefix; only "owned" marks it as a cluster's name.
			clusters = append(clusters, name)
		}
	}
	slices.Sort(clusters)
	return slices.DeleteFunc(slices.Compact(clusters), func(name string) bool { return name == "" })
}

// clusterInTag returns NAME if the key may be k8s.io/cluster-autoscaler/NAME.
func clusterInTag(key string) (name string, found bool) {
	name, found = strings.CutPrefix(key, autoscalerTagPrefix)
	return name, found && name != "enabled" && !strings.Contains(name, "/")
}

// declareTags applies the node-template tags, except those for resources.
func declareTags(spec *cloud.MachineSpec, tags map[string]string) {
	for key, value := range cloud.SortedByKey(tags) {
		// The built-in provider makes labels of these too (extractLabelsFromAsg in
		// cloudprovider/aws/aws_manager.go). Nobody wrote them as labels, so an invalid one
		// gets no warning.
		if _, name, found := strings.Cut(key, "eks:"); found && cloud.CheckLabel(name, value) == nil {
			spec.DeclareLabel(fmt.Sprintf("tag %q", key), name, value)
		}
	}
	for key, value := range cloud.SortedByKey(tags) {
		kind, name, found := splitTemplateTag(key)
		switch source := fmt.Sprintf("tag %q", key); {
		case !found, kind == "resource":
		case kind == "label":
			spec.DeclareLabel(source, name, kubelet.Trim(value))
		case kind == "taint":
			declareTaintTag(spec, source, strings.TrimSpace(name), kubelet.Trim(value))
		case kind == "autoscaling-option":
			spec.DeclareOption(source, name, kubelet.Trim(value))
		default:
			spec.WarnTemplate(source+": ignoring it, since it is for none of label, taint, resources and autoscaling-options",
				"correct the part of the tag's key that follows node-template/")
		}
	}
}

func declareResourceTags(spec *cloud.MachineSpec, source string, tags map[string]string) {
	for key, value := range cloud.SortedByKey(tags) {
		if kind, name, _ := splitTemplateTag(key); kind == "resource" {
			spec.DeclareResource(fmt.Sprintf("%s %q", source, key), name, kubelet.Trim(value))
		}
	}
}

// splitTemplateTag splits PREFIX/KIND/NAME, and returns the kind in the singular. Like the
// built-in provider (cloudprovider/aws/aws_manager.go), it allows text before the prefix.
func splitTemplateTag(key string) (kind, name string, found bool) {
	_, rest, found := strings.Cut(key, templateTagPrefix)
	kind, name, _ = strings.Cut(rest, "/")
	return strings.TrimSuffix(strings.ToLower(kind), "s"), name, found
}

// declareTaintTag takes VALUE:EFFECT, the whole taint, or only an effect.
func declareTaintTag(spec *cloud.MachineSpec, source, key, value string) {
	if strings.Contains(value, ":") {
		spec.DeclareTaint(source, key+"="+strings.TrimPrefix(strings.TrimPrefix(value, key+"="), "="))
		return
	}
	// The tag gives only an effect, so the taint is unverified. If the real taint has a value, this
	// one would hide the group from the pods that tolerate only that value.
	if taint, err := config.ParseTaint(key + ":" + value); err == nil {
		spec.DeclareUnverifiedTaint(source, taint)
	} else {
		spec.WarnTemplate(fmt.Sprintf("%s: ignoring %q, which is not VALUE:EFFECT", source, value), "write true:NoSchedule, or :NoSchedule for no value")
	}
}
