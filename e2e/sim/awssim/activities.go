package awssim

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

func (c *Cloud) describeActivities(q query) (any, *apiError) {
	name := q.Get("AutoScalingGroupName")
	group, exists := c.fleet.VisibleGroup(name)
	if !exists {
		return nil, groupNotFound(name)
	}
	var activities []astypes.Activity
	for i, launch := range slices.Backward(group.Launches) {
		activity := launchActivity(launch, typeFor(group.Spec))
		activity.ActivityId, activity.AutoScalingGroupName = aws.String(name+"-"+strconv.Itoa(i)), &name
		activities = append(activities, activity)
	}
	if edit := c.setup(name).Activities; edit != nil {
		activities = edit(activities)
	}

	for _, f := range q.filters("Filters.member", "Values.member") {
		if f.name != "StartTimeLowerBound" || len(f.values) != 1 {
			return nil, badRequest("ValidationError", "The filter %s is not simulated", f.name)
		}
		earliest, err := time.Parse(time.RFC3339, f.values[0])
		if err != nil {
			return nil, badRequest("ValidationError", "%s is not an ISO 8601 timestamp", f.values[0])
		}
		activities = slices.DeleteFunc(activities, func(activity astypes.Activity) bool { return activity.StartTime.Before(earliest) })
	}

	activities, next, apiErr := page(c, q, paging{"MaxRecords", 100, 100}, activities)
	return struct {
		Activities []astypes.Activity
		NextToken  *string
	}{activities, next}, apiErr
}

func launchActivity(launch sim.Launch, instanceType string) astypes.Activity {
	activity := astypes.Activity{
		Description: aws.String("Launching a new EC2 instance: " + launch.Instance),
		StatusCode:  astypes.ScalingActivityStatusCodeSuccessful,
		StartTime:   &launch.At,
		EndTime:     &launch.At,
	}
	if launch.Failure == nil {
		return activity
	}
	// As at AWS, the commonest failure comes without its code.
	message := fmt.Sprintf("We currently do not have sufficient %s capacity in the Availability Zone you requested (%s).", instanceType, Region+launch.Zone)
	if launch.Failure.Code != "" {
		message = launch.Failure.Code + " - " + launch.Failure.Message
	} else if launch.Failure.Message != "" {
		message += " " + launch.Failure.Message
	}
	message += " Launching EC2 instance failed."
	activity.StatusCode, activity.StatusMessage = astypes.ScalingActivityStatusCodeFailed, &message
	activity.Description = aws.String("Launching a new EC2 instance.  Status Reason: " + message)
	return activity
}
