package aws

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// failureLifetime is how long a failed launch says something about the next.
// AWS keeps activities for six weeks, but keeps retrying a launch it still owes.
const failureLifetime = 15 * time.Minute

// launchError explains why a group is short of its target, if AWS has said.
func (c *Cloud) launchError(ctx context.Context, asg astypes.AutoScalingGroup) (*cloud.LaunchError, error) {
	if suspended(asg, "Launch") {
		return &cloud.LaunchError{Code: "LaunchSuspended", Message: launchSuspended}, nil
	}

	var latest astypes.Activity
	_, err := c.optional.try(describeActivities, anyResource, func() (err error) {
		latest, err = c.latestLaunch(ctx, aws.ToString(asg.AutoScalingGroupName))
		return err
	})
	if err != nil || !failed(latest) {
		return nil, err
	}

	failure := classifyFailure(cmp.Or(aws.ToString(latest.StatusMessage), aws.ToString(latest.Description)))
	failure.At = aws.ToTime(cmp.Or(latest.EndTime, latest.StartTime))
	return &failure, nil
}

// latestLaunch returns the group's last attempt to launch within
// failureLifetime, or the zero activity.
func (c *Cloud) latestLaunch(ctx context.Context, name string) (astypes.Activity, error) {
	pages := autoscaling.NewDescribeScalingActivitiesPaginator(c.autoscaling, &autoscaling.DescribeScalingActivitiesInput{
		AutoScalingGroupName: &name,
		Filters: []astypes.Filter{{
			Name:   aws.String("StartTimeLowerBound"),
			Values: []string{time.Now().Add(-failureLifetime).UTC().Format(time.RFC3339)},
		}},
	})
	var latest astypes.Activity
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, promptly)
		if err != nil {
			return astypes.Activity{}, err
		}
		for _, activity := range page.Activities {
			if !isLaunch(activity) {
				continue
			}
			if aws.ToTime(activity.StartTime).After(aws.ToTime(latest.StartTime)) {
				latest = activity
			}
			// Unfinished activities come first, whatever their age; the rest are newest first.
			if failed(activity) || activity.StatusCode == astypes.ScalingActivityStatusCodeSuccessful {
				return latest, nil
			}
		}
	}
	return latest, nil
}

func isLaunch(activity astypes.Activity) bool {
	description := aws.ToString(activity.Description)
	return strings.HasPrefix(description, "Launching a new EC2 instance") && !strings.Contains(description, "into warm pool")
}

func failed(activity astypes.Activity) bool {
	return activity.StatusCode == astypes.ScalingActivityStatusCodeFailed || activity.StatusCode == astypes.ScalingActivityStatusCodeCancelled
}

// shortages are the failures that another group may not share. An activity's
// message is free text, which sometimes has the code and sometimes only prose.
var shortages = []struct{ code, prose string }{
	{"InsufficientInstanceCapacity", "do not have sufficient"},
	{"ReservationCapacityExceeded", "sufficient compatible and available capacity"},
	{"UnfulfillableCapacity", "no spot capacity available"},
	{"SpotMaxPriceTooLow", "lower than the minimum required spot"},
	{"VcpuLimitExceeded", "current vcpu limit"},
	{"MaxSpotInstanceCountExceeded", "max spot instance count exceeded"},
	{"InstanceLimitExceeded", "current instance limit"},
	{"MaxFleetCountExceeded", "maximum number of fleets"},
	{"InsufficientFreeAddressesInSubnet", "not enough free addresses"},
}

// errorCode finds a code as EC2 quotes one: "Client.InternalError: ..." or "InvalidFleetConfiguration - ...".
var errorCode = regexp.MustCompile(`\b([A-Z][a-z]+(?:\.?[A-Z]+[a-z]*)+|Unsupported)(?::| -) `)

func classifyFailure(message string) cloud.LaunchError {
	lower := strings.ToLower(message)
	for _, shortage := range shortages {
		if strings.Contains(message, shortage.code) || strings.Contains(lower, shortage.prose) {
			return cloud.LaunchError{Code: shortage.code, Message: message, OutOfResources: true}
		}
	}
	// The autoscaler drops an error that has no code.
	code := "LaunchFailed"
	if match := errorCode.FindStringSubmatch(message); match != nil {
		code = match[1]
	}
	return cloud.LaunchError{Code: code, Message: message}
}
