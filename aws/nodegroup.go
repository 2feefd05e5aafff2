package aws

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// nodegroup returns the EKS managed node group that the tags name, or the zero value. If EKS
// denies the request or does not know the node group, the result has only a name, and spec
// gets a warning.
func (c *Cloud) nodegroup(ctx context.Context, spec *cloud.MachineSpec, tags map[string]string) (ekstypes.Nodegroup, error) {
	cluster, name := tags[clusterTag], tags[nodegroupTag]
	if cluster == "" || name == "" {
		return ekstypes.Nodegroup{}, nil
	}

	nodegroup := ekstypes.Nodegroup{NodegroupName: &name}
	permitted, err := c.optional.try(describeNodegroup, cluster+"/"+name, func() error {
		response, err := c.eks.DescribeNodegroup(ctx, &eks.DescribeNodegroupInput{ClusterName: &cluster, NodegroupName: &name})
		if err == nil && response.Nodegroup != nil {
			nodegroup = *response.Nodegroup
		}
		return err
	})
	switch {
	case !permitted:
		describeNodegroup.warn(spec)
	case errors.Is(err, cloud.ErrNotFound):
		spec.WarnTemplate(fmt.Sprintf("the group's tags name node group %q of cluster %q, which EKS does not know", name, cluster),
			"correct the tags "+clusterTag+" and "+nodegroupTag+", or remove them if the group is self-managed")
	case err != nil:
		// A template without the group's taints would cause scale-ups for pods that cannot run there.
		return ekstypes.Nodegroup{}, err
	}
	return nodegroup, nil
}

// declareNodegroup overrides the group's tags, since EKS is what configures the kubelet.
func declareNodegroup(spec *cloud.MachineSpec, nodegroup ekstypes.Nodegroup) {
	labels := map[string]string{
		"eks.amazonaws.com/nodegroup":    aws.ToString(nodegroup.NodegroupName),
		"eks.amazonaws.com/capacityType": string(nodegroup.CapacityType),
		// No real node has amiType, k8sVersion or diskSize, but the built-in provider's
		// templates do (cloudprovider/aws/aws_wrapper.go).
		"amiType":    string(nodegroup.AmiType),
		"k8sVersion": aws.ToString(nodegroup.Version),
	}
	if nodegroup.DiskSize != nil {
		labels["diskSize"] = strconv.Itoa(int(*nodegroup.DiskSize))
	}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	maps.Copy(spec.Labels, labels)
	maps.Copy(spec.Labels, nodegroup.Labels)

	for _, taint := range nodegroup.Taints {
		spec.DeclareTaint("node group", fmt.Sprintf("%s=%s:%s", aws.ToString(taint.Key), aws.ToString(taint.Value), taint.Effect))
	}
	for _, key := range slices.Sorted(maps.Keys(nodegroup.Tags)) {
		if kind, name, _ := splitTemplateTag(key); kind == "resources" {
			spec.DeclareResource(fmt.Sprintf("node group tag %q", key), name, nodegroup.Tags[key])
		}
	}
}
