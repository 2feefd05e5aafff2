package aws

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/smithy-go"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	fromNodegroup = "node group"

	// eksTimeout is short because a VPC with no route to EKS drops the packets.
	eksTimeout = 5 * time.Second
	// retryEKSAfter is how long no group asks EKS after it has given no answer.
	retryEKSAfter = 2 * time.Minute
)

// nodegroup returns the EKS managed node group that the tags name, or the zero value. If EKS
// denies the request or does not know the node group, the result has only a name, and spec
// gets a warning. If EKS cannot be reached, the result is its last answer, or again only a name,
// and retryAt says when to ask again.
func (c *Cloud) nodegroup(ctx context.Context, spec *cloud.MachineSpec, tags map[string]string) (_ ekstypes.Nodegroup, retryAt time.Time, _ error) {
	cluster, name := tags[clusterTag], tags[nodegroupTag]
	if cluster == "" || name == "" {
		return ekstypes.Nodegroup{}, time.Time{}, nil
	}
	id := cluster + "/" + name
	nodegroup := ekstypes.Nodegroup{NodegroupName: &name}
	if at := c.retryEKSAt.Load(); at != nil && time.Now().Before(*at) {
		spec.Warn(condition.New(condition.EKSUnreachable, "the EKS API gives no answer, so the template may lack the labels and taints of the managed node group",
			"in a private VPC, add an interface endpoint for eks, or declare the labels and taints in node-template tags"))
		if last, known := c.nodegroups.load(id); known {
			nodegroup = last
		}
		return nodegroup, *at, nil
	}

	permitted, err := c.optionalActions.try(describeNodegroup, id, func() error {
		asking, cancel := context.WithTimeout(ctx, eksTimeout)
		defer cancel()
		response, err := c.eks.DescribeNodegroup(asking, &eks.DescribeNodegroupInput{ClusterName: &cluster, NodegroupName: &name},
			func(o *eks.Options) { o.Retryer = shortBackoff(o.Retryer) })
		if err == nil && response.Nodegroup != nil {
			nodegroup = *response.Nodegroup
			c.nodegroups.store(id, nodegroup)
		}
		return err
	})
	_, answered := errors.AsType[smithy.APIError](err)
	switch {
	case !permitted:
		describeNodegroup.warn(spec)
	case errors.Is(err, cloud.ErrNotFound):
		spec.WarnTemplate(fmt.Sprintf("the group's tags name node group %q of cluster %q, which EKS does not know", name, cluster),
			"correct the tags "+clusterTag+" and "+nodegroupTag+", or remove them if the group is self-managed")
	case answered, errors.Is(err, cloud.ErrThrottled), errors.Is(err, cloud.ErrRejected), errors.Is(err, cloud.ErrForbidden), err != nil && ctx.Err() != nil:
		// The error should be temporary, so fail instead of returning a template without the group's
		// taints. That would cause scale-ups for pods that cannot run there.
		return ekstypes.Nodegroup{}, time.Time{}, err
	case err != nil:
		c.log.Debug("the EKS API gave no answer", "error", err)
		c.retryEKSAt.Store(new(time.Now().Add(retryEKSAfter)))
		return c.nodegroup(ctx, spec, tags)
	}
	return nodegroup, time.Time{}, nil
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
	for key, value := range cloud.SortedByKey(labels) {
		if value != "" && cloud.CheckLabel(key, value) == nil {
			spec.DeclareLabel(fromNodegroup, key, value)
		}
	}
	for key, value := range cloud.SortedByKey(nodegroup.Labels) {
		spec.DeclareLabel(fromNodegroup, key, value)
	}
	for _, taint := range nodegroup.Taints {
		spec.DeclareTaint(fromNodegroup, fmt.Sprintf("%s=%s:%s", aws.ToString(taint.Key), aws.ToString(taint.Value), taint.Effect))
	}
}
