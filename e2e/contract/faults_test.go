package contract

import (
	"context"
	"path"
	"sync"
	"testing"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/gcesim"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// forEachWrite runs a test for each write, on three machines and one order.
func forEachWrite(t *testing.T, test func(s *served, write func() error, wantTarget int)) {
	t.Helper()
	for name, w := range map[string]struct {
		call   func(*served) error
		target int
	}{
		"increase": {func(s *served) error { return s.increase(2) }, 6},
		"delete":   {func(s *served) error { return s.delete(s.group.Instances[0].ID) }, 3},
		"decrease": {func(s *served) error { return s.decrease(1) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			serveEachCloud(t, func(s *served) {
				require.NoError(s.T, s.increase(1))
				time.Sleep(time.Minute)
				test(s, func() error { return w.call(s) }, w.target)
			})
		})
	}
}

func TestOneFailedWriteCostsASecondOrTwo(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Fail, sim.Throttle, sim.LoseReply} {
		t.Run(string(effect), func(t *testing.T) {
			forEachWrite(t, func(s *served, write func() error, wantTarget int) {
				s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: effect})
				s.within(2*time.Second, write)
				s.staysAt(wantTarget)
			})
		})
	}
}

func TestWritesOutlastTwentySecondsOfFaults(t *testing.T) {
	for calls, match := range map[string]func(sim.Call) bool{"reads": sim.Reads, "writes": sim.Writes, "all": nil} {
		for _, effect := range []sim.Effect{sim.Fail, sim.Throttle, sim.LoseReply} {
			t.Run(calls+"/"+string(effect), func(t *testing.T) {
				forEachWrite(t, func(s *served, write func() error, wantTarget int) {
					s.during(20*time.Second, sim.Fault{Match: match, Effect: effect})
					s.within(27*time.Second, write)
					s.staysAt(wantTarget)
				})
			})
		}
	}
}

// The first write is applied, and reads do not show it for 25 seconds.
func TestWriteThatShowsLateIsAppliedOnce(t *testing.T) {
	forEachWrite(t, func(s *served, write func() error, wantTarget int) {
		time.AfterFunc(25*time.Second, s.sim.Fleet().Freeze())
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.LoseReply})
		require.NoError(s.T, write())
		s.staysAt(wantTarget)
	})
}

func TestFaultInTheMiddleOfADeleteDelaysTheRestBySeconds(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Fail, sim.LoseReply} {
		t.Run(string(effect), func(t *testing.T) {
			serveAWS(t, func(s *served) {
				s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1})
				s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: effect})
				s.within(2*time.Second, func() error { return s.delete(s.ids(cloud.Running)...) })
				if got := s.pool().Target; got != 0 {
					s.Errorf("the pool shows target %d, want 0", got)
				}
				s.staysAt(0)
			})
		})
	}
}

func TestIncreaseThatIsResentDuringStaleReadsIsAppliedOnce(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		time.AfterFunc(25*time.Second, s.sim.Fleet().Freeze())
		s.during(5*time.Second, sim.Fault{Match: sim.Writes, Effect: sim.LoseReply})
		require.NoError(s.T, s.increase(1))
		s.staysAt(4)
	})
}

func TestThrottleAndThenASlowReplyIsASuccess(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 4, Effect: sim.Throttle})
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: 29 * time.Second})
		require.NoError(s.T, s.increase(1))
		time.Sleep(time.Minute)
		s.staysAt(4)
	})
}

func TestIncreaseDoesNotWaitForReads(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Fail, sim.Throttle} {
		t.Run(string(effect), func(t *testing.T) {
			serveEachCloud(t, func(s *served) {
				s.during(time.Minute, sim.Fault{Match: sim.Reads, Effect: effect})
				time.AfterFunc(3*time.Second, func() {
					if got := s.sim.Fleet().Group(s.group.Name).Target(); got != 4 {
						s.Errorf("after three seconds the target is %d, want 4", got)
					}
				})
				require.NoError(s.T, s.increase(1))
				time.Sleep(3 * time.Second)
				s.staysAt(4)
			})
		})
	}
}

// The autoscaler asks again in each loop in which it finds the pool too small.
func (s *served) askUntilTargetIs(target int32) error {
	for s.sim.Fleet().Group(s.group.Name).Target() < int(target) {
		if missing := target - int32(s.pool().Target); missing > 0 {
			if err := s.increase(missing); err != nil {
				return err
			}
		}
		time.Sleep(10 * time.Second)
	}
	return nil
}

func TestFaultThatOutlastsTheDeadlineCausesNoBackoff(t *testing.T) {
	for calls, match := range map[string]func(sim.Call) bool{"writes": sim.Writes, "all": nil} {
		for _, effect := range []sim.Effect{sim.Fail, sim.Throttle} {
			for _, span := range []time.Duration{time.Minute, 4 * time.Minute} {
				t.Run(calls+"/"+string(effect)+"/"+span.String(), func(t *testing.T) {
					serveEachCloud(t, func(s *served) {
						s.during(span, sim.Fault{Match: match, Effect: effect})
						s.within(span+30*time.Second, func() error { return s.askUntilTargetIs(5) })
						s.staysAt(5)
					})
				})
			}
		}
	}
}

func TestLastingFaultIsReportedInTheEnd(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		s.during(8*time.Minute, sim.Fault{Match: sim.Writes, Effect: sim.Fail})
		if err := s.askUntilTargetIs(5); err == nil {
			s.Error("the autoscaler was never told to try another pool")
		}
		// It has bought the nodes elsewhere by the time that the fault ends.
		s.staysAt(3)
	})
}

func TestZoneThatIsDownIsReportedAtTheFirstDeadline(t *testing.T) {
	serveGCE(t, func(s *served) {
		s.addGroup(sim.Spec{Name: "elsewhere", Zones: []string{"b"}})
		require.NoError(s.T, s.store.ReadAll(s.Context()))
		project := s.sim.(*gcesim.Cloud)
		project.Behave(gcesim.Behaviour{Unreachable: []string{gcesim.Zone}})
		if s.increase(1) == nil {
			s.Error("the autoscaler was not told to try another pool")
		}
		time.Sleep(5 * time.Second)
		project.Behave(gcesim.Behaviour{})
		s.staysAt(3)
	})
}

func TestIncreaseWithoutAReadTerminatesNoNode(t *testing.T) {
	serveAWS(t, func(s *served) {
		s.during(45*time.Second, sim.Fault{Match: sim.Reads, Effect: sim.Throttle})
		s.change(func(g *sim.Group) {
			g.LaunchDelay = 0
			g.Resize(5)
		})
		s.join()
		require.NoError(s.T, s.increase(1))
		s.staysAt(5)
	})
}

// The autoscaler puts a node back in service when the call to delete it fails.
func TestDeleteIsNotResentAfterItsCallerLeft(t *testing.T) {
	for _, effect := range []sim.Effect{sim.Fail, sim.Throttle} {
		t.Run(string(effect), func(t *testing.T) {
			serveEachCloud(t, func(s *served) {
				s.during(35*time.Second, sim.Fault{Match: sim.Writes, Effect: effect})
				if s.delete(s.group.Instances[0].ID) == nil {
					s.Error("the delete succeeded")
				}
				s.staysAt(3)
			})
		})
	}
}

func TestDeleteThatHangsIsNotResentAfterItsCallerLeft(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: autoscalerDeadline + time.Second, Effect: sim.Fail})
		wantError(s.T, s.delete(s.group.Instances[0].ID), context.DeadlineExceeded)
		s.staysAt(3)
	})
}

// AWS takes one request for each instance. The third would be sent ten seconds after the deadline.
func TestSlowDeleteStopsWhenItsCallerLeaves(t *testing.T) {
	serveAWS(t, func(s *served) {
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Delay: 20 * time.Second})
		wantError(s.T, s.delete(s.ids(cloud.Running)...), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		s.staysAt(1)
	})
}

// The SDK renews its credentials inside a call, just before it sends the request.
func TestAWSDoesNotShrinkAGroupIfItsCallerLeftWhileCredentialsWereRenewed(t *testing.T) {
	for action, shrink := range map[string]func(*served) error{
		"TerminateInstanceInAutoScalingGroup": func(s *served) error { return s.delete(s.group.Instances[0].ID) },
		"SetDesiredCapacity":                  func(s *served) error { return s.decrease(1) },
	} {
		t.Run(action, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.connect(t, a.Selection(), sdkconfig.WithCredentialsProvider(awssdk.CredentialsProviderFunc(func(ctx context.Context) (awssdk.Credentials, error) {
					if middleware.GetOperationName(ctx) == action {
						time.Sleep(autoscalerDeadline + time.Second)
					}
					return awssdk.Credentials{AccessKeyID: "dummy", SecretAccessKey: "dummy", CanExpire: true, Expires: time.Now()}, nil
				})))
				// Otherwise the order would be abandoned, with no request.
				a.forbid("LaunchInstances")
				s := serve(t, a.subject)
				s.change(func(g *sim.Group) { g.Resize(4) })
				time.Sleep(2 * time.Minute)

				wantError(t, shrink(s), context.DeadlineExceeded)
				s.staysAt(4)
			})
		})
	}
}

// Both wait for a slow increase, and so form one batch.
func TestDeleteSucceedsAlthoughAnotherCallerOfItsBatchLeaves(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: 28 * time.Second})
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: 15 * time.Second})
		ids := s.ids(cloud.Running)
		var others sync.WaitGroup
		defer others.Wait()
		others.Go(func() { _ = s.increase(1) })
		time.Sleep(time.Second)
		others.Go(func() { _ = s.delete(ids[0]) })
		time.Sleep(25 * time.Second)
		s.sim.Fleet().Freeze()
		require.NoError(s.T, s.delete(ids[1]))
		s.wantTarget(2)
	})
}

// One request cannot name both a queued instance and one that has a URL.
func TestGCESlowCancellationStopsWhenItsCallerLeaves(t *testing.T) {
	serveGCE(t, func(s *served) {
		require.NoError(s.T, s.increase(2))
		queued := s.sim.Fleet().Group(s.group.Name).Instances[4].Name
		s.sim.(*gcesim.Cloud).Customize(s.group.Name, gcesim.Group{Member: func(member *compute.ManagedInstance) {
			if member.Name == queued {
				member.Instance = ""
			}
		}})
		time.Sleep(time.Minute)
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: autoscalerDeadline + time.Second})
		wantError(s.T, s.decrease(2), context.DeadlineExceeded)
		time.Sleep(time.Minute)
		s.staysAt(4)
	})
}

func TestGCECancellationIsNotResentOnceALaunchHasTakenThePlaceOfALostInstance(t *testing.T) {
	serveGCE(t, func(s *served) {
		require.NoError(s.T, s.increase(1))
		time.Sleep(time.Minute)
		s.sim.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Delay: 10 * time.Second, Effect: sim.Fail, Before: func() {
			s.change(func(g *sim.Group) {
				g.Launch(g.Instances[3].Name)
				g.Failure, g.Instances[0].Phase = &sim.Failure{}, sim.Ordered
			})
		}})
		wantError(s.T, s.decrease(1), cloud.ErrOutcomeUnknown)
		s.staysAt(4)
	})
}

func TestCancellationIsNotResentOnceALaunchHasLanded(t *testing.T) {
	for name, delay := range map[string]time.Duration{"fails at once": 0, "hangs": 15 * time.Second} {
		t.Run(name, func(t *testing.T) {
			serveEachCloud(t, func(s *served) {
				require.NoError(s.T, s.increase(2))
				time.Sleep(time.Minute)
				s.during(10*time.Second, sim.Fault{Match: sim.Writes, Delay: delay, Effect: sim.Fail})
				time.AfterFunc(5*time.Second, func() { s.change(func(g *sim.Group) { g.Launch(g.Instances[3].Name) }) })
				wantError(s.T, s.decrease(1), cloud.ErrOutcomeUnknown)
				s.staysAt(5)
			})
		})
	}
}

func TestDeletingAReplacedInstanceMakesNoRoom(t *testing.T) {
	serveEachCloud(t, func(s *served) {
		require.NoError(s.T, s.increase(3))
		time.Sleep(3 * time.Second)
		s.sim.Fleet().Freeze()
		lost := s.group.Instances[0].ID
		s.change(func(g *sim.Group) {
			g.DeleteDelay = 0
			g.Replace(path.Base(lost))
		})
		require.NoError(s.T, s.delete(lost))
		wantError(s.T, s.store.Increase(s.call(), s.group.ID, 1, nil), pool.ErrOutOfBounds)
		s.wantTarget(6)
	})
}

func TestGCEDeletingACancelledOrderMakesNoRoom(t *testing.T) {
	serveGCE(t, func(s *served) {
		require.NoError(s.T, s.increase(3))
		time.Sleep(time.Minute)
		s.sim.Fleet().Freeze()
		require.NoError(s.T, s.decrease(2))
		// No read says which two went, so the order that is still listed may be one of them.
		require.NoError(s.T, s.delete(s.ids(cloud.Ordered)...))
		require.NoError(s.T, s.store.Increase(s.call(), s.group.ID, 6-s.pool().Target, nil))
		s.wantTarget(6)
	})
}
