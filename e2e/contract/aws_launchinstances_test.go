package contract

import (
	"crypto/rand"
	"errors"
	"slices"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

var awsTwoZones = sim.Spec{Zones: []string{"a", "b"}}

func awsLaunchRequest(zone string, count int) cloud.DirectLaunchRequest {
	return cloud.DirectLaunchRequest{Token: rand.Text(), Zone: awssim.Region + zone, Count: count}
}

func (a *awsAccount) launch(t *testing.T, g cloud.Group, zone string, count int) cloud.DirectLaunchResult {
	t.Helper()
	result, err := a.LaunchDirectly(t.Context(), g, awsLaunchRequest(zone, count))
	require.NoError(t, err)
	return result
}

func TestAWSLaunchesInAZoneAndLeavesNoOrder(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.AllowLaunchInstances()
		g := a.add(t, awsTwoZones)
		a.update(g, func(group *sim.Group) { group.Stock = map[string]int{"b": 3} })
		var launched []string
		for _, want := range []int{2, 1, 0} {
			result := a.launch(t, g, "b", 2)
			if soldOut := result.Failure != nil && result.Failure.OutOfResources; len(result.Instances) != want || soldOut != (want < 2) {
				t.Fatalf("got %+v, want %d instances", result, want)
			}
			for _, instance := range result.Instances {
				launched = append(launched, instance.ID)
			}
			g = a.wantSize(t, g, len(launched), len(launched))
		}
		if listed := idsIn(g, cloud.Running); !slices.Equal(listed, launched) || cloud.LiveByZone(g.Instances)[awssim.Region+"b"] != 3 {
			t.Errorf("launched %v, but the group lists %v", launched, listed)
		}
	})
}

func TestAWSLaunchMayBeRepeated(t *testing.T) {
	for effect, want := range map[sim.Effect]error{sim.LoseReply: cloud.ErrSafeToResend, sim.Fail: cloud.ErrSafeToResend, sim.Throttle: cloud.ErrThrottled} {
		t.Run(string(effect), func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.AllowLaunchInstances()
				g, request := a.add(t, awsTwoZones), awsLaunchRequest("b", 2)
				a.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: effect})
				_, err := a.LaunchDirectly(t.Context(), g, request)
				wantError(t, err, want)
				wantOnly(t, err, want)

				result, err := a.LaunchDirectly(t.Context(), g, request)
				require.NoError(t, err)
				if g = a.wantSize(t, g, 2, 2); len(result.Instances) != 2 || len(g.DirectLaunchZones) != 2 {
					t.Errorf("got %+v, and the group can launch in %v", result, g.DirectLaunchZones)
				}
			})
		})
	}
}

func TestAWSLaunchOutlastsItsCall(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.AllowLaunchInstances().SlowFleets(time.Minute)
		g, request := a.add(t, awsTwoZones), awsLaunchRequest("b", 2)
		for _, answer := range []string{"neither instances nor errors", "IdempotentCallInProgress"} {
			_, err := a.LaunchDirectly(t.Context(), g, request)
			wantError(t, err, cloud.ErrSafeToResend)
			wantMention(t, answer, err.Error())
			a.wantSize(t, g, 0, 0)
		}
		time.Sleep(2 * time.Minute)
		result, err := a.LaunchDirectly(t.Context(), g, request)
		require.NoError(t, err)
		if g = a.wantSize(t, g, 2, 2); len(result.Instances) != 2 || len(g.DirectLaunchZones) != 2 {
			t.Errorf("got %+v, and the group can launch in %v", result, g.DirectLaunchZones)
		}
	})
}

func TestAWSLaunchesOnAfterAFailureOfOneCall(t *testing.T) {
	for code, message := range map[string]string{
		"InvalidFleetConfiguration": "Your requested instance type (m5.large) is not supported in your requested Availability Zone (b).",
		"InternalError":             "An internal error has occurred.",
		"RequestLimitExceeded":      "Request limit exceeded.",
	} {
		t.Run(code, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.AllowLaunchInstances()
				g := a.add(t, awsTwoZones)
				a.update(g, func(group *sim.Group) { group.Failure = &sim.Failure{Code: code, Message: message} })
				result := a.launch(t, g, "b", 1)
				if result.Failure == nil || result.Failure.Code != code || result.Throttled != (code == "RequestLimitExceeded") {
					t.Errorf("got %+v", result)
				}
				if g = a.wantSize(t, g, 0, 0); len(g.DirectLaunchZones) != 2 {
					t.Errorf("the group can launch in %v", g.DirectLaunchZones)
				}
			})
		})
	}
}

func TestAWSStopsLaunchingQuietly(t *testing.T) {
	for name, obstruct := range map[string]func(*awsAccount, cloud.Group){
		"the action is denied": func(a *awsAccount, _ cloud.Group) { a.forbid("LaunchInstances") },
		"the fleet is invalid in any zone": func(a *awsAccount, g cloud.Group) {
			a.update(g, func(group *sim.Group) {
				group.Failure = &sim.Failure{Code: "InvalidFleetConfiguration", Message: "The image does not suit the instance type."}
			})
		},
		"the fleet is denied": func(a *awsAccount, g cloud.Group) {
			a.update(g, func(group *sim.Group) {
				group.Failure = &sim.Failure{Code: "UnauthorizedOperation", Message: "Not authorized."}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.AllowLaunchInstances()
				g := a.add(t, awsTwoZones)
				obstruct(a, g)
				for range 2 {
					_, err := a.LaunchDirectly(t.Context(), g, awsLaunchRequest("b", 1))
					wantError(t, err, cloud.ErrCannotLaunchDirectly)
					if g = a.wantSize(t, g, 0, 0); len(g.DirectLaunchZones) > 0 || len(g.Warnings) > 0 {
						t.Fatalf("the group can launch in %v, and has the warnings %v", g.DirectLaunchZones, g.Warnings)
					}
					time.Sleep(15 * time.Minute)
					g = a.read(t, g.ID)
				}
				if a.logs.count("LaunchInstances is not available") != 1 || a.logs.count("level=WARN") > 0 {
					t.Errorf("want one line and no warning in %s", a.logs.text.String())
				}
			})
		})
	}
}

func TestAWSGroupsThatCanLaunchDirectly(t *testing.T) {
	type group = astypes.AutoScalingGroup
	shares := func(base, percent int32) func(*group) {
		return func(asg *group) {
			awsTypes("m5.large")(asg)
			asg.MixedInstancesPolicy.InstancesDistribution = &astypes.InstancesDistribution{OnDemandBaseCapacity: &base, OnDemandPercentageAboveBaseCapacity: &percent}
		}
	}
	for name, test := range map[string]struct {
		edit  func(*group)
		zones int
	}{
		"a launch template":       {nil, 2},
		"all Spot":                {shares(0, 0), 2},
		"all On-Demand":           {shares(1, 100), 2},
		"a share of each":         {shares(0, 50), 0},
		"Spot above a base":       {shares(1, 0), 0},
		"a launch configuration":  {awsLaunchConfiguration("workers"), 0},
		"a warm pool":             {func(asg *group) { asg.WarmPoolConfiguration = &astypes.WarmPoolConfiguration{MinSize: new(int32(1))} }, 0},
		"AZRebalance":             {func(asg *group) { asg.SuspendedProcesses = nil }, 0},
		"AZRebalance in one zone": {func(asg *group) { asg.SuspendedProcesses, asg.AvailabilityZones = nil, asg.AvailabilityZones[:1] }, 1},
		"Launch suspended": {func(asg *group) {
			asg.SuspendedProcesses = append(asg.SuspendedProcesses, astypes.SuspendedProcess{ProcessName: new("Launch")})
		}, 0},
		"zonal shift": {func(asg *group) {
			asg.AvailabilityZoneImpairmentPolicy = &astypes.AvailabilityZoneImpairmentPolicy{ZonalShiftEnabled: new(true)}
		}, 0},
		"balanced only": {func(asg *group) {
			asg.AvailabilityZoneDistribution = &astypes.AvailabilityZoneDistribution{CapacityDistributionStrategy: astypes.CapacityDistributionStrategyBalancedOnly}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.AllowLaunchInstances()
				if g := a.addWith(t, awsTwoZones, awssim.Setup{Group: test.edit}); len(g.DirectLaunchZones) != test.zones {
					t.Errorf("the group can launch in %v, want %d zones", g.DirectLaunchZones, test.zones)
				}
			})
		})
	}
}

func TestAWSCanLaunchDirectlyChangesNothing(t *testing.T) {
	for effect, want := range map[sim.Effect]struct{ can, fails bool }{
		sim.Proceed: {can: true}, sim.Forbid: {}, sim.Throttle: {fails: true}, sim.Fail: {fails: true}, sim.LoseReply: {fails: true},
	} {
		t.Run(string(effect), func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.AllowLaunchInstances()
				g := a.add(t, sim.Spec{Size: 1})
				a.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: effect})
				if can, err := a.CanLaunchDirectly(t.Context(), g.ID); can != want.can || (err != nil) != want.fails || errors.Is(err, cloud.ErrOutcomeUnknown) {
					t.Errorf("got %v and the error %v, want %+v", can, err, want)
				}
				a.wantSize(t, g, 1, 1)
			})
		})
	}
}

// AWS replaces an instance, and capacity returns at the worst moment: just before any call
// that lowers the size arrives.
func TestAWSReplacementLaunchesAsItIsCancelled(t *testing.T) {
	cancellations := map[string]func(*served) error{
		"by a decrease": func(s *served) error { return s.decrease(1) },
		"by a deletion": func(s *served) error { return s.delete(s.ids(cloud.Ordered)...) },
	}
	for name, cancel := range cancellations {
		for role, want := range map[string]struct{ target, lost int }{"with LaunchInstances": {3, 0}, "without it": {2, 1}} {
			t.Run(name+" "+role, func(t *testing.T) {
				inAWS(t, func(t *testing.T, a *awsAccount) {
					if want.lost == 0 {
						a.AllowLaunchInstances()
					}
					s := serve(t, a.subject)
					s.change(func(g *sim.Group) {
						g.LaunchDelay, g.Failure = 0, &sim.Failure{}
						g.Replace(g.Instances[0].Name)
					})
					time.Sleep(2 * time.Minute)
					restock := func() { s.change(func(g *sim.Group) { g.Failure = nil }) }
					a.Faults().Inject(sim.Fault{Match: sim.Operation("SetDesiredCapacity"), Before: restock})

					require.NoError(t, cancel(s))
					if target := s.pool().Target; target != 2 {
						t.Errorf("after the cancellation the pool shows target %d, want 2", target)
					}
					restock()
					time.Sleep(5 * time.Minute)
					g := a.Fleet().Group(s.group.Name)
					if len(g.TerminatedByCloud) != want.lost || g.Target() != want.target || s.pool().Target != want.target {
						t.Errorf("AWS terminated %v and has target %d, and the pool shows %d; want %+v", g.TerminatedByCloud, g.Target(), s.pool().Target, want)
					}
				})
			})
		}
	}
}

func TestAWSMotoLacksLaunchInstances(t *testing.T) {
	m := startMoto(t)
	g := m.add(t, sim.Spec{Name: "workers-" + m.run})
	if require.Value(m.CanLaunchDirectly(t.Context(), g.ID))(t) {
		t.Error("CanLaunchDirectly is true")
	}
	_, err := m.LaunchDirectly(t.Context(), g, awsLaunchRequest("a", 1))
	wantError(t, err, cloud.ErrCannotLaunchDirectly)
	require.NoError(t, m.Increase(t.Context(), g, 1))
	m.wantSize(t, g, 1, 1)
}
