package contract

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// These tests replay faults reported against the built-in provider, with
// pool.Store in front of the aws package as it is in production.

// awsNodes is a cluster that every running instance of its own groups has joined.
type awsNodes struct{ account *awssim.Cloud }

func (awsNodes) NodesSynced() bool { return true }

func (n awsNodes) Nodes() (nodes []*corev1.Node) {
	for _, group := range n.account.Fleet().Groups() {
		for _, instance := range group.Instances {
			if group.Spec.Cluster == sim.ClusterName && instance.Phase == sim.Running {
				nodes = append(nodes, n.account.Node(instance))
			}
		}
	}
	return nodes
}

func (n awsNodes) Node(providerID string) (*corev1.Node, bool) {
	for _, node := range n.Nodes() {
		if node.Spec.ProviderID == providerID {
			return node, true
		}
	}
	return nil, false
}

// awsStore is a running pool.Store.
type awsStore struct{ *pool.Store }

func (a *awsAccount) runStore(t *testing.T, rules ...config.PoolRule) awsStore {
	t.Helper()
	store := pool.New(pool.Config{Clouds: []cloud.Cloud{a.subject.Cloud}, Rules: rules, Nodes: awsNodes{a.Cloud}})
	require.NoError(t, store.Load(t.Context()))
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { store.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return awsStore{store}
}

func (s awsStore) pool(t *testing.T, id string) *pool.Pool {
	t.Helper()
	return require.Value(s.Find(id))(t)
}

func (s awsStore) ids(t *testing.T, id string, state cloud.State) []string {
	t.Helper()
	return idsIn(cloud.Group{Instances: s.pool(t, id).Instances}, state)
}

func awsOutOfCapacity(group *sim.Group) {
	group.Failure, group.LaunchDelay, group.ScaleInDelay = &sim.Failure{}, 2*time.Second, awsScaleInDelay
}

// kubernetes/autoscaler#5829 and #9182
func TestAWSPoolKeepsALaunchThatLandsAsPlaceholdersAreDeleted(t *testing.T) {
	for _, justBefore := range []string{"DescribeAutoScalingGroups", "DescribeScalingActivities", awsProtect, awsResize} {
		t.Run(justBefore, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.add(t, sim.Spec{Size: 2})
				a.update(g, awsOutOfCapacity)
				store := a.runStore(t)
				require.NoError(t, store.Increase(t.Context(), g.ID, 2, nil))
				time.Sleep(10*time.Second + time.Millisecond)

				placeholders := store.ids(t, g.ID, cloud.Ordered)
				if len(placeholders) != 2 {
					t.Fatalf("got placeholders %q, want two", placeholders)
				}
				a.before(justBefore, func() { a.land(g) })
				require.NoError(t, store.Delete(t.Context(), g.ID, placeholders))

				a.wantAfterScaleIn(t, g, 3)
				if p := store.pool(t, g.ID); p.Target != 3 || len(store.ids(t, g.ID, cloud.Running)) != 3 {
					t.Errorf("the pool has target %d and instances %+v", p.Target, p.Instances)
				}
			})
		})
	}
}

// kubernetes/autoscaler#9043
func TestAWSPoolAtItsMinimumCannotRelaunch(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g, other := a.add(t, sim.Spec{Min: 2, Size: 2, Spot: true}), a.add(t, sim.Spec{Name: "other", Max: 100})
		store := a.runStore(t)
		a.update(g, func(group *sim.Group) {
			awsOutOfCapacity(group)
			group.Replace(group.Instances[0].Name)
		})

		for range 12 {
			time.Sleep(5 * time.Minute)
			wantError(t, store.Delete(t.Context(), g.ID, store.ids(t, g.ID, cloud.Ordered)), pool.ErrOutOfBounds)
			wantError(t, store.DecreaseTargetSize(t.Context(), g.ID, 1), pool.ErrOutOfBounds)
			// With fewer instances than its target, the autoscaler would end each loop fixing the size.
			if p := store.pool(t, g.ID); p.Target != 2 || len(p.Instances) != 2 {
				t.Fatalf("the pool has target %d and instances %+v", p.Target, p.Instances)
			}
			require.NoError(t, store.Increase(t.Context(), other.ID, 1, nil))
		}
		a.wantAfterScaleIn(t, g, 2)
		a.wantAfterScaleIn(t, other, 12)
		if writes := a.Faults().Calls(sim.Writes); writes != 12 {
			t.Errorf("made %d writes, want only the other pool's 12", writes)
		}
	})
}

func TestAWSPoolOfAnotherCluster(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		ours, theirs := a.add(t, sim.Spec{Size: 1}), a.add(t, sim.Spec{Name: "theirs", Size: 2, Cluster: "staging"})
		store := a.runStore(t)
		for range 2 {
			err := store.Delete(t.Context(), theirs.ID, idsIn(theirs, cloud.Running))
			wantError(t, err, pool.ErrUnsafe)
			wantMention(t, `"theirs" is not managed: it is tagged for cluster "staging"`, err.Error())
			wantError(t, store.Delete(t.Context(), ours.ID, idsIn(theirs, cloud.Running)), pool.ErrInvalid)
			time.Sleep(20 * time.Minute)
		}
		a.wantAfterScaleIn(t, theirs, 2)
	})
}

func TestAWSPoolFollowsARollingUpgrade(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 2, Max: 2, Managed: true})
		store := a.runStore(t)
		a.update(g, func(group *sim.Group) {
			group.Version, group.Spec.Max = 2, 4
			group.Resize(4)
		})
		time.Sleep(2 * time.Minute)

		p := store.pool(t, g.ID)
		if p.Target != 4 || p.Max != 4 {
			t.Errorf("the pool has target %d and maximum %d, want 4 and 4", p.Target, p.Max)
		}
		for _, instance := range p.Instances {
			if old := slices.Contains(idsIn(g, cloud.Running), instance.ID); old == (instance.LaunchConfig == p.MachineSpec.LaunchConfig) {
				t.Errorf("%s (old: %t) is from %q, and the machine from %q", instance.ID, old, instance.LaunchConfig, p.MachineSpec.LaunchConfig)
			}
		}

		a.update(g, func(group *sim.Group) {
			group.Resize(2)
			group.Spec.Max = 2
		})
		time.Sleep(2 * time.Minute)
		if target, writes := store.pool(t, g.ID).Target, a.Faults().Calls(sim.Writes); target != 2 || writes != 0 {
			t.Errorf("the upgrade ended with target %d and %d writes of ours", target, writes)
		}
	})
}

// kubernetes/autoscaler#6128
func TestAWSPoolDecreaseTargetSize(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		short, full := a.addStalledGroup(t), a.add(t, sim.Spec{Name: "full", Size: 4})
		store := a.runStore(t)

		require.NoError(t, store.DecreaseTargetSize(t.Context(), short.ID, 2))
		a.wantAfterScaleIn(t, short, 2)

		wantError(t, store.DecreaseTargetSize(t.Context(), full.ID, 2), pool.ErrUnsafe)
		a.wantAfterScaleIn(t, full, 4)
		if listed := store.ids(t, full.ID, cloud.Running); len(listed) != 4 {
			t.Errorf("listed %q, want all four", listed)
		}
	})
}

// kubernetes/autoscaler#5411
func TestAWSPoolDeletesAnInstanceInALifecycleHookOnce(t *testing.T) {
	for name, trouble := range map[string]func(*awsAccount){
		"as it comes":       func(*awsAccount) {},
		"with stale reads":  func(a *awsAccount) { a.Fleet().Freeze() },
		"with a lost reply": func(a *awsAccount) { a.Faults().Inject(sim.Fault{Match: sim.Writes, Times: 1, Effect: sim.LoseReply}) },
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.add(t, sim.Spec{Size: 4})
				a.update(g, func(group *sim.Group) { group.DeleteDelay = time.Hour })
				store := a.runStore(t)
				trouble(a)
				for range 3 {
					require.NoError(t, store.Delete(t.Context(), g.ID, []string{g.Instances[0].ID}))
					time.Sleep(10 * time.Second)
				}
				a.wantAfterScaleIn(t, g, 3)
				if calls := a.calls(awsTerminate); calls != 1 {
					t.Errorf("terminated %d times", calls)
				}
			})
		})
	}
}

// kubernetes/autoscaler#6025 and #4851
func TestAWSPoolsScaleBesideBrokenOnes(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		unmatched := a.addWith(t, sim.Spec{Name: "unmatched"}, awssim.Setup{Group: awsOverrides(awsRequirements(4096, 0))})
		weighted := a.addWith(t, sim.Spec{Name: "weighted"}, awssim.Setup{Group: awsWeights("1", "2")})
		sound := a.add(t, sim.Spec{})
		store := a.runStore(t)

		wantMention(t, "no x86_64 instance type meets", store.pool(t, unmatched.ID).Faults.Strings()...)
		wantMention(t, `"weighted" is not managed: an instance type has weight 2`, fmt.Sprint(store.Increase(t.Context(), weighted.ID, 1, nil)))
		require.NoError(t, store.Increase(t.Context(), sound.ID, 1, nil))
		a.wantAfterScaleIn(t, weighted, 0)
		a.wantAfterScaleIn(t, sound, 1)
	})
}

// kubernetes/autoscaler#1559
func TestAWSPoolBoundsYieldToTheGroups(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Min: 3, Max: 3, Size: 3})
		p := a.runStore(t, config.PoolRule{Match: g.Name, Pool: config.Pool{Min: new(1), Max: new(4)}}).pool(t, g.ID)
		if p.Min != 3 || p.Max != 3 {
			t.Errorf("got bounds %d..%d", p.Min, p.Max)
		}
		wantMention(t, "1..4", p.Warnings.Strings()...)
	})
}

// kubernetes/autoscaler#8045
func TestAWSPoolOfForeignProviderIDs(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 1})
		snapshot := a.runStore(t).Snapshot()
		for id, want := range map[string]bool{
			g.Instances[0].ID: true,
			"":                false,
			"aws:///us-east-1a/0a1b2c3d/fargate-ip-10-0-0-1.ec2.internal": false,
			"eks-hybrid:///us-east-1/prod/mi-0123456789abcdef0":           false,
		} {
			if _, found := snapshot.ForInstance(id); found != want {
				t.Errorf("%q has a pool: %t", id, found)
			}
		}
	})
}

func TestAWSPoolReportsAStockOutWithinSeconds(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{})
		a.update(g, awsOutOfCapacity)
		store := a.runStore(t)
		for order := range 2 {
			require.NoError(t, store.Increase(t.Context(), g.ID, 1, nil))
			time.Sleep(time.Second)
			if failure := store.pool(t, g.ID).Instances[0].LaunchError; failure != nil {
				t.Errorf("order %d inherited a failure before AWS tried it: %+v", order, failure)
			}
			time.Sleep(5 * time.Second)
			if failure := store.pool(t, g.ID).Instances[0].LaunchError; failure == nil || failure.Code != "InsufficientInstanceCapacity" || !failure.OutOfResources {
				t.Errorf("order %d has launch error %+v", order, failure)
			}
			require.NoError(t, store.Delete(t.Context(), g.ID, store.ids(t, g.ID, cloud.Ordered)))
			time.Sleep(time.Minute)
		}
		a.wantAfterScaleIn(t, g, 0)
	})
}

func TestAWSPoolIsChangedWhileItsActivitiesCannotBeRead(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 2})
		a.update(g, awsOutOfCapacity)
		store := a.runStore(t)
		require.NoError(t, store.Increase(t.Context(), g.ID, 2, nil))
		time.Sleep(10 * time.Second)
		failingSince := store.pool(t, g.ID).FailingSince

		a.Faults().Inject(sim.Fault{Match: sim.Operation("DescribeScalingActivities"), Effect: sim.Throttle})
		require.NoError(t, store.Increase(t.Context(), g.ID, 1, nil))
		if p := store.pool(t, g.ID); failingSince.IsZero() || !p.FailingSince.Equal(failingSince) {
			t.Errorf("launches were failing since %v, and now since %v", failingSince, p.FailingSince)
		}
		require.NoError(t, store.Delete(t.Context(), g.ID, idsIn(g, cloud.Running)[:1]))
		a.wantAfterScaleIn(t, g, 4)
	})
}

func TestAWSPoolOfTheSameNameInAnotherAccountIsAnother(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		in := func(account string) awssim.Setup {
			return awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
				asg.AutoScalingGroupARN = new("arn:aws:autoscaling:us-east-1:" + account + ":autoScalingGroup:1:autoScalingGroupName/workers")
			}}
		}
		other := &awsAccount{Cloud: awssim.InMemory(), logs: &awsLog{}}
		other.addGroup, other.sim = other.AddGroup, other.Cloud
		other.connect(t, other.Selection())
		a.addWith(t, sim.Spec{Size: 1}, in("111111111111"))
		theirs := other.addWith(t, sim.Spec{Size: 1, Zones: []string{"us-east-1f"}, Cluster: "staging"}, in("222222222222"))
		store := a.runStore(t)

		require.NoError(t, store.Replace(t.Context(), []cloud.Cloud{a.subject.Cloud, other.subject.Cloud}, nil))
		wantMention(t, "has the same ID", store.Snapshot().Faults().Strings()...)

		// That the first account's group has Nodes here says nothing of this one.
		require.NoError(t, store.Replace(t.Context(), []cloud.Cloud{other.subject.Cloud}, nil))
		wantError(t, store.Delete(t.Context(), theirs.ID, idsIn(theirs, cloud.Running)), pool.ErrUnsafe)
	})
}
