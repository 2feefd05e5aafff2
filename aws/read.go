package aws

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// groupsPerCall is the most that DescribeAutoScalingGroups takes or returns.
const groupsPerCall = 100

// List returns the selected groups with their instances, a hundred to a call.
// A group that was selected by name but does not exist is listed as refused.
func (c *Cloud) List(ctx context.Context) (cloud.Listing, error) {
	found := map[string]astypes.AutoScalingGroup{}
	if len(c.selection.Tags) > 0 {
		if err := c.describeInto(ctx, found, autoscaling.DescribeAutoScalingGroupsInput{Filters: tagFilters(c.selection.Tags)}); err != nil {
			return cloud.Listing{}, err
		}
	}
	for names := range slices.Chunk(c.namesMissingFrom(found), groupsPerCall) {
		if err := c.describeInto(ctx, found, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names}); err != nil {
			return cloud.Listing{}, err
		}
	}

	var listing cloud.Listing
	for _, name := range slices.Sorted(maps.Keys(found)) {
		listing.Groups = append(listing.Groups, c.translate(found[name]))
	}
	for _, name := range c.namesMissingFrom(found) {
		listing.Groups = append(listing.Groups, cloud.Group{
			ID: name, Name: name, Scope: c.scope(astypes.AutoScalingGroup{}), InstancesListed: true,
			Refusal: condition.New(condition.GroupNotFound, "there is no Auto Scaling group of this name in "+c.region, "check the name, the region and the account"),
		})
	}
	if len(listing.Groups) == 0 {
		listing.SearchSummary = c.describeSearch(ctx)
	}
	c.removeExpiredProtection(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.described = found
	return listing, nil
}

// Read returns one group. It costs a second call while launches are outstanding.
func (c *Cloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	asg, err := c.describe(ctx, id)
	if err != nil {
		return cloud.Group{}, err
	}
	group := c.translate(asg)
	if group.Orders() > 0 && group.Refusal.IsZero() {
		// A failure here must not fail the read: every write starts with a read, and no
		// write needs to know why launches fail.
		if group.LaunchError, err = c.launchError(ctx, asg); err != nil {
			c.log.Debug("could not read scaling activities", "pool", id, "error", err)
			group.LaunchErrorUnknown = true
			group.Warnings = append(group.Warnings, condition.New(condition.LaunchErrorsUnknown,
				"its scaling activities cannot be read just now, so a failed launch may be noticed late",
				"if this lasts, run nodeweir with --log-level=debug to see AWS's error"))
		}
	}
	return group, nil
}

// scope includes the account, so that a group is never confused with one of the same name in
// another account.
func (c *Cloud) scope(asg astypes.AutoScalingGroup) string {
	parsed, _ := arn.Parse(aws.ToString(asg.AutoScalingGroupARN)) // A group that does not exist has none.
	return path.Join("aws", parsed.AccountID, c.region)
}

// describe asks AWS for one selected group.
func (c *Cloud) describe(ctx context.Context, name string) (astypes.AutoScalingGroup, error) {
	found := map[string]astypes.AutoScalingGroup{}
	if err := c.describeInto(ctx, found, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}}, withShortBackoff); err != nil {
		return astypes.AutoScalingGroup{}, err
	}
	asg, exists := found[name]
	if !exists {
		return asg, fmt.Errorf("group %q: %w among those selected in %s", name, cloud.ErrNotFound, c.region)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.described[name] = asg
	return asg, nil
}

// lookUp returns the AWS description of g. It reads the group again if a slow listing has
// replaced the cached description with an older one.
func (c *Cloud) lookUp(ctx context.Context, g cloud.Group) (astypes.AutoScalingGroup, error) {
	c.mu.Lock()
	asg, known := c.described[g.ID]
	c.mu.Unlock()
	if known && machineRevision(asg) == g.MachineRevision {
		return asg, nil
	}
	return c.describe(ctx, g.ID)
}

func (c *Cloud) describeInto(ctx context.Context, found map[string]astypes.AutoScalingGroup, query autoscaling.DescribeAutoScalingGroupsInput, options ...func(*autoscaling.Options)) error {
	query.MaxRecords = aws.Int32(groupsPerCall)
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(c.autoscaling, &query); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx, options...)
		if err != nil {
			return readError("autoscaling:DescribeAutoScalingGroups", err)
		}
		for _, asg := range page.AutoScalingGroups {
			if c.selects(asg) {
				found[aws.ToString(asg.AutoScalingGroupName)] = asg
			}
		}
	}
	return nil
}

// selects is checked on every response, so that a group whose tag is removed is left alone
// from that moment, not from the next listing.
func (c *Cloud) selects(asg astypes.AutoScalingGroup) bool {
	if slices.Contains(c.selection.Names, aws.ToString(asg.AutoScalingGroupName)) {
		return true
	}
	tags := tagsOf(asg)
	for key, want := range c.selection.Tags {
		if value, tagged := tags[key]; !tagged || want != "" && value != want {
			return false
		}
	}
	return len(c.selection.Tags) > 0
}

func (c *Cloud) namesMissingFrom(found map[string]astypes.AutoScalingGroup) []string {
	names := slices.Compact(slices.Sorted(slices.Values(c.selection.Names)))
	return slices.DeleteFunc(names, func(name string) bool {
		_, exists := found[name]
		return exists
	})
}

// tagFilters makes one filter for each tag, since DescribeAutoScalingGroups returns the
// groups that match every filter, but any one of a filter's values.
func tagFilters(tags map[string]string) []astypes.Filter {
	var filters []astypes.Filter
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if value := tags[key]; value == "" {
			filters = append(filters, astypes.Filter{Name: aws.String("tag-key"), Values: []string{key}})
		} else {
			filters = append(filters, astypes.Filter{Name: aws.String("tag:" + key), Values: []string{value}})
		}
	}
	return filters
}
