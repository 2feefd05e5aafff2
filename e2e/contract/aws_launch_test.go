package contract

import (
	"slices"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// addShortGroup adds a group with one launch outstanding and the given history.
func (a *awsAccount) addShortGroup(t *testing.T, history ...astypes.Activity) cloud.Group {
	t.Helper()
	return a.addWith(t, sim.Spec{}, awssim.Setup{
		Group:      func(asg *astypes.AutoScalingGroup) { asg.DesiredCapacity = new(int32(1)) },
		Activities: func([]astypes.Activity) []astypes.Activity { return slices.Clone(history) },
	})
}

func awsActivity(description string, status astypes.ScalingActivityStatusCode, age time.Duration) astypes.Activity {
	return astypes.Activity{Description: &description, StatusCode: status, StartTime: new(time.Now().Add(-age))}
}

const awsLaunching = "Launching a new EC2 instance"

func TestAWSClassifiesLaunchFailures(t *testing.T) {
	for _, tc := range []struct {
		message, code string
		shortage      bool
	}{
		{"We currently do not have sufficient m5.large capacity in us-east-1a.", "InsufficientInstanceCapacity", true},
		{"Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity available.", "InsufficientInstanceCapacity", true},
		{"Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity.", "UnfulfillableCapacity", true},
		{"There is no Spot capacity available that matches your request.", "UnfulfillableCapacity", true},
		{"SpotMaxPriceTooLow - Your price is too low.", "SpotMaxPriceTooLow", true},
		{"You have requested more vCPU capacity than your current vCPU limit of 32 allows.", "VcpuLimitExceeded", true},
		{"Max spot instance count exceeded. Launching EC2 instance failed.", "MaxSpotInstanceCountExceeded", true},
		{"InsufficientFreeAddressesInSubnet - subnet-1 is full.", "InsufficientFreeAddressesInSubnet", true},
		{"Could not launch On-Demand Instances. InvalidFleetConfiguration - Not supported in this zone.", "InvalidFleetConfiguration", false},
		{"Could not launch On-Demand Instances. Unsupported - Not supported in this zone.", "Unsupported", false},
		{"Termination Reason: Client.InternalError: Client error on launch", "Client.InternalError", false},
		{"The key pair 'ops' does not exist.", "LaunchFailed", false},
	} {
		t.Run(tc.code, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				activity := awsActivity(awsLaunching, "Failed", time.Second)
				activity.StatusMessage = &tc.message
				got := a.addShortGroup(t, activity).LaunchError
				if got == nil || got.Code != tc.code || got.OutOfResources != tc.shortage || got.Message != tc.message || !got.At.Equal(*activity.StartTime) {
					t.Errorf("got %+v, want %+v", got, tc)
				}
			})
		})
	}
}

func TestAWSFindsTheCurrentFailure(t *testing.T) {
	type entry struct {
		description string
		status      astypes.ScalingActivityStatusCode
		age         time.Duration
	}
	failure := entry{awsLaunching, "Failed", time.Minute}
	for name, tc := range map[string]struct {
		history []entry
		want    bool
	}{
		"no history":              {nil, false},
		"failed":                  {[]entry{failure}, true},
		"cancelled":               {[]entry{{awsLaunching + ": i-1", "Cancelled", time.Minute}}, true},
		"failed long ago":         {[]entry{{awsLaunching, "Failed", 48 * time.Hour}}, false},
		"succeeded since":         {[]entry{{awsLaunching + ": i-1", "Successful", time.Second}, failure}, false},
		"booting since":           {[]entry{{awsLaunching + ": i-1", "PreInService", time.Second}, failure}, false},
		"behind an older launch":  {[]entry{{awsLaunching + ": i-1", "MidLifecycleAction", 5 * time.Minute}, failure}, true},
		"behind terminations":     {append(slices.Repeat([]entry{{"Terminating EC2 instance: i-1", "Successful", time.Second}}, 150), failure), true},
		"a failed termination":    {[]entry{{"Terminating EC2 instance: i-1", "Failed", time.Second}}, false},
		"a failure to stock warm": {[]entry{{awsLaunching + " into warm pool.", "Failed", time.Second}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				var history []astypes.Activity
				for _, e := range tc.history {
					history = append(history, awsActivity(e.description, e.status, e.age))
				}
				if got := a.addShortGroup(t, history...).LaunchError; (got != nil) != tc.want {
					t.Errorf("got launch error %+v", got)
				}
			})
		})
	}
}

func TestAWSSuspendedLaunch(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.addWith(t, sim.Spec{}, awssim.Setup{Group: awsSuspend("Launch")})
		wantError(t, a.Increase(t.Context(), g, 1), cloud.ErrRejected)

		a.update(g, func(group *sim.Group) {
			group.LaunchDelay = time.Hour
			group.Resize(1)
		})
		if failure := a.wantSize(t, g, 1, 0).LaunchError; failure == nil || failure.Code != "LaunchSuspended" || failure.OutOfResources {
			t.Errorf("got launch error %+v", failure)
		}
	})
}
