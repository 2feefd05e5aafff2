package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// describeSearch says what a listing that found nothing looked for, and what the region has instead.
func (c *Cloud) describeSearch(ctx context.Context) string {
	var tags, names []string
	for _, key := range slices.Sorted(maps.Keys(c.selection.Tags)) {
		tags = append(tags, strings.TrimSuffix(key+"="+c.selection.Tags[key], "="))
	}
	searched := fmt.Sprintf("no Auto Scaling group in %s has the %s", c.region, phrase.Named("tag", tags))
	page, err := c.autoscaling.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(groupsPerCall)})
	if err != nil {
		return searched
	}
	for _, asg := range page.AutoScalingGroups {
		names = append(names, aws.ToString(asg.AutoScalingGroupName))
	}
	if slices.Sort(names); len(names) == 0 {
		return searched + ", and the account has no group there at all"
	}
	return searched + "; the region has " + phrase.Named("group", names)
}
