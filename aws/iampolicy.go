package aws

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/internal/condition"
)

// policyWarnings says if deploy/iam/aws.json would deny writes to a group, which AWS shows only
// at the first scale-up. The warning ends when a write proves that the role has another policy.
func (c *Cloud) policyWarnings(asg astypes.AutoScalingGroup) condition.List {
	if _, permitted := c.writePermitted.load(aws.ToString(asg.AutoScalingGroupName)); permitted {
		return nil
	}
	tags := tagsOf(asg)
	clusters := clustersOf(tags)
	for key := range tags {
		name, found := clusterInTag(key)
		_, selectedBy := c.selection.Tags[key]
		if found && (selectedBy || len(clusters) == 0 || slices.ContainsFunc(clusters, func(cluster string) bool { return strings.EqualFold(cluster, name) })) {
			return nil
		}
	}
	key := autoscalerTagPrefix + cmp.Or(append(clusters, "CLUSTER_NAME")...)
	return condition.List{condition.New(condition.OutsideShippedPolicy,
		fmt.Sprintf("the group has no tag %q, so the IAM policy in deploy/iam would not let nodeweir resize it", key),
		"add that tag with any value, unless nodeweir's role has a policy of your own")}
}
