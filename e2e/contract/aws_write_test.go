package contract

import (
	"slices"
	"testing"
	"time"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const (
	awsResize    = "SetDesiredCapacity"
	awsTerminate = "TerminateInstanceInAutoScalingGroup"
	awsProtect   = "SetInstanceProtection"
	// awsScaleInDelay is how long the simulated AWS takes to act on a surplus.
	awsScaleInDelay = 5 * time.Second
)

// plainSDK is the SDK as it comes, to show what would happen without our precautions.
func (a *awsAccount) plainSDK(t *testing.T) *autoscaling.Client {
	t.Helper()
	sdk, err := sdkconfig.LoadDefaultConfig(t.Context(), sdkconfig.WithHTTPClient(a.Cloud))
	require.NoError(t, err)
	return autoscaling.NewFromConfig(sdk)
}

// addStalledGroup adds a group of two that was raised to four, whose launches wait.
func (a *awsAccount) addStalledGroup(t *testing.T) cloud.Group {
	t.Helper()
	g := a.add(t, sim.Spec{Size: 2})
	a.update(g, func(group *sim.Group) {
		group.LaunchDelay, group.ScaleInDelay = time.Hour, awsScaleInDelay
		group.Resize(4)
	})
	return a.read(t, g.ID)
}

// land starts a machine whose launch was in flight, whatever the target is by now.
func (a *awsAccount) land(g cloud.Group) {
	a.update(g, func(group *sim.Group) {
		target := group.Target()
		group.Order("i-late")
		group.Launch("i-late")
		group.Resize(target)
	})
}

// wantAfterScaleIn waits for AWS to act on any surplus, and checks what is left.
func (a *awsAccount) wantAfterScaleIn(t *testing.T, g cloud.Group, target int, terminated ...string) {
	t.Helper()
	time.Sleep(2 * awsScaleInDelay)
	if actual := a.Fleet().Group(g.Name); actual.Target() != target || !slices.Equal(actual.TerminatedByCloud, terminated) {
		t.Errorf("the target is %d and AWS terminated %q, want %d and %q", actual.Target(), actual.TerminatedByCloud, target, terminated)
	}
}

func (a *awsAccount) protected(g cloud.Group) (names []string) {
	for _, instance := range a.Fleet().Group(g.Name).Instances {
		if instance.Protected && instance.Phase == sim.Running {
			names = append(names, instance.Name)
		}
	}
	return names
}

func TestAWSNeverRetriesATermination(t *testing.T) {
	loseOneReply := func(t *testing.T, a *awsAccount) cloud.Group {
		g := a.add(t, sim.Spec{Size: 3})
		a.update(g, func(group *sim.Group) { group.DeleteDelay = time.Hour })
		a.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.LoseReply})
		return g
	}
	t.Run("nodeweir", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := loseOneReply(t, a)
			wantError(t, a.Delete(t.Context(), g, []string{g.Instances[0].ID}, nil), cloud.ErrOutcomeUnknown)
			a.wantAfterScaleIn(t, g, 2)
		})
	})
	t.Run("the SDK's default costs a second machine", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := loseOneReply(t, a)
			instances := a.Fleet().Group(g.Name).Instances
			_, err := a.plainSDK(t).TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
				InstanceId: &instances[0].Name, ShouldDecrementDesiredCapacity: new(true),
			})
			require.NoError(t, err)
			a.wantAfterScaleIn(t, g, 1, instances[1].Name)
		})
	})
}

func TestAWSMakesEachWriteOnce(t *testing.T) {
	for effect, want := range map[sim.Effect]error{
		sim.Throttle: cloud.ErrThrottled, sim.Forbid: cloud.ErrForbidden, sim.Fail: cloud.ErrOutcomeUnknown, sim.LoseReply: cloud.ErrOutcomeUnknown,
	} {
		t.Run(string(effect), func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.addStalledGroup(t)
				a.Faults().Inject(sim.Fault{Match: sim.Writes, Effect: effect})
				wantError(t, a.Cancel(t.Context(), g, 1, nil), want)
				wantError(t, a.Increase(t.Context(), g, 1), want)
				if effect == sim.Fail {
					want = cloud.ErrNotApplied // AWS still takes a write for the instance.
				}
				wantError(t, a.Delete(t.Context(), g, idsIn(g, cloud.Running), nil), want)
				if writes := a.Faults().Calls(sim.Writes); writes != 3 {
					t.Errorf("three writes took %d calls", writes)
				}
			})
		})
	}
}

func TestAWSKeepsToTheGroupsBounds(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Min: 2, Size: 2, Max: 3})
		for _, delta := range []int{0, -1, 2, 1 << 40} {
			wantError(t, a.Increase(t.Context(), g, delta), cloud.ErrRejected)
		}
		err := a.Delete(t.Context(), g, idsIn(g, cloud.Running), nil)
		wantError(t, err, cloud.ErrRejected)
		wantMention(t, "desiredSize equals minSize", err.Error())
		a.wantAfterScaleIn(t, g, 2)
	})
}

// kubernetes/autoscaler#5829 and #9182
func TestAWSCancelRacesWithALaunch(t *testing.T) {
	t.Run("it lands before the last read", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.before(awsProtect, func() { a.land(g) })
			wantError(t, a.Cancel(t.Context(), g, 2, nil), cloud.ErrRejected)
			require.NoError(t, a.Cancel(t.Context(), a.wantSize(t, g, 4, 3), 1, nil))
			a.wantAfterScaleIn(t, g, 3)
		})
	})
	t.Run("it lands between the read and the write", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.forbid(awsProtect)
			a.before(awsResize, func() { a.land(g) })
			wantError(t, a.Cancel(t.Context(), g, 2, nil), cloud.ErrOutcomeUnknown)
			a.wantAfterScaleIn(t, g, 3)
		})
	})
	t.Run("a plain write there costs a running machine", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			oldest := a.Fleet().Group(g.Name).Instances[0].Name
			a.before(awsResize, func() { a.land(g) })
			_, err := a.plainSDK(t).SetDesiredCapacity(t.Context(), &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: &g.Name, DesiredCapacity: new(int32(2))})
			require.NoError(t, err)
			a.wantAfterScaleIn(t, g, 2, oldest)
		})
	})
	t.Run("it lands after the write, and only it can be terminated", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			require.NoError(t, a.Cancel(t.Context(), g, 2, nil))
			a.land(g)
			a.list(t)
			a.wantAfterScaleIn(t, g, 2, "i-late")
		})
	})
	t.Run("the window that remains without protection", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			oldest := a.Fleet().Group(g.Name).Instances[0].Name
			a.forbid(awsProtect)
			require.NoError(t, a.Cancel(t.Context(), g, 2, nil))
			a.land(g)
			a.wantAfterScaleIn(t, g, 2, oldest)
		})
	})
}

func TestAWSRacesWithSomeoneElsesResize(t *testing.T) {
	raise := func(a *awsAccount, g cloud.Group, launchDelay time.Duration) func() {
		return func() {
			a.update(g, func(group *sim.Group) {
				group.LaunchDelay = launchDelay
				group.Resize(8)
			})
		}
	}
	t.Run("a cancellation sees it in time", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.before(awsProtect, raise(a, g, time.Hour))
			wantError(t, a.Cancel(t.Context(), g, 2, nil), cloud.ErrRejected)
			a.wantAfterScaleIn(t, g, 8)
		})
	})
	t.Run("a cancellation keeps their machines", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.before(awsResize, raise(a, g, 0))
			wantError(t, a.Cancel(t.Context(), g, 2, nil), cloud.ErrOutcomeUnknown)
			a.wantAfterScaleIn(t, g, 8)
		})
	})
	t.Run("an increase keeps their machines", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.before(awsResize, raise(a, g, 0))
			require.NoError(t, a.Increase(t.Context(), g, 1))
			a.wantAfterScaleIn(t, g, 8)
		})
	})
	t.Run("the window that remains: their order is lost, but no machine", func(t *testing.T) {
		inAWS(t, func(t *testing.T, a *awsAccount) {
			g := a.addStalledGroup(t)
			a.before(awsResize, raise(a, g, time.Hour))
			require.NoError(t, a.Increase(t.Context(), g, 1))
			a.wantAfterScaleIn(t, g, 5)
		})
	})
}

func TestAWSStaleReadDoesNotRestoreADeletedSize(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 5})
		a.Fleet().Freeze()
		require.NoError(t, a.Delete(t.Context(), g, idsIn(g, cloud.Running)[1:], nil))
		g.Target, g.Instances = 1, g.Instances[:1]
		require.NoError(t, a.Increase(t.Context(), g, 1))
		a.wantAfterScaleIn(t, g, 2)
	})
}

func TestAWSRemovesOnlyItsOwnProtection(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 120, Max: 200})
		a.update(g, func(group *sim.Group) {
			group.LaunchDelay, group.DeleteDelay, group.Instances[0].Protected = time.Hour, time.Hour, true
			group.Resize(122)
		})
		theirs := a.protected(g)
		for range 2 {
			require.NoError(t, a.Cancel(t.Context(), a.read(t, g.ID), 1, nil))
		}
		if protected := len(a.protected(g)); protected != 120 {
			t.Fatalf("%d of 120 instances are protected", protected)
		}
		// Protection must not get in the way of a named deletion, nor the reverse.
		require.NoError(t, a.Delete(t.Context(), a.read(t, g.ID), []string{g.Instances[5].ID}, nil))

		a.Faults().Inject(sim.Fault{Match: sim.Operation(awsProtect), Times: 3, Effect: sim.Throttle})
		for range 2 {
			time.Sleep(time.Minute)
			a.list(t)
		}
		if protected := a.protected(g); !slices.Equal(protected, theirs) {
			t.Errorf("still protected: %q, want only %q", protected, theirs)
		}
	})
}
