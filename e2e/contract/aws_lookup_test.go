package contract

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

// These tests follow a running pool.Store as it keeps its pools' machines current.

func TestAWSPoolFollowsAnAliasWhenAnInstanceShowsItMoved(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		setup := awssim.Setup{Group: awsVersion("$Latest"), Template: awsGrowingTemplate}
		groups := []cloud.Group{a.addWith(t, sim.Spec{Name: "first", Size: 1}, setup), a.addWith(t, sim.Spec{Name: "second", Size: 1}, setup)}
		store := a.runStore(t)
		// The second group must not be answered from the lookup that the first caused.
		for _, g := range groups {
			a.update(g, func(group *sim.Group) { group.Version++ })
			require.NoError(t, store.Increase(t.Context(), g.ID, 1, nil))
			time.Sleep(10 * time.Second)
			if got := store.pool(t, g.ID).MachineSpec.Type; got != "m5.xlarge" {
				t.Errorf("the machine of %s is still %s", g.Name, got)
			}
		}
	})
}

// forbidEC2 leaves the autoscaler's minimal policy.
func (a *awsAccount) forbidEC2() (removeFault func()) {
	return a.forbid("DescribeLaunchTemplateVersions", "DescribeInstanceTypes", "DescribeImages", awsProtect)
}

func TestAWSPoolResizesWithNoEC2Permission(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.forbidEC2()
		g := a.add(t, sim.Spec{Size: 1})
		store := a.runStore(t)
		wantMention(t, "ec2:DescribeLaunchTemplateVersions: not permitted", store.pool(t, g.ID).Faults.Strings()...)
		require.NoError(t, store.Increase(t.Context(), g.ID, 2, nil))
		require.NoError(t, store.Delete(t.Context(), g.ID, idsIn(g, cloud.Running)))
		a.wantAfterScaleIn(t, g, 2)
	})
}

func TestAWSPoolKeepsItsTagsWithNoEC2Permission(t *testing.T) {
	const prefix = awsTemplateTag
	inAWS(t, func(t *testing.T, a *awsAccount) {
		removeFault := a.forbidEC2()
		tags := map[string]string{prefix + "autoscaling-options/scaledownunneededtime": "3m", prefix + "label/tier": "batch", prefix + "taint/tier": "batch:NoSchedule"}
		sizeless := a.addWith(t, sim.Spec{Name: "sizeless"}, awssim.Setup{Group: awsTags(tags)})
		sized := a.addWith(t, sim.Spec{Name: "sized"}, awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			awsTags(tags)(asg)
			awsTags(map[string]string{prefix + "resources/cpu": "2", prefix + "resources/memory": "3Gi"})(asg)
			awsTypes("t4g.medium")(asg)
		}})
		store := a.runStore(t)

		for _, g := range []cloud.Group{sizeless, sized} {
			if got := store.pool(t, g.ID).Options().ScaleDownUnneededTime; got == nil || *got != 3*time.Minute {
				t.Errorf("%s has unneeded time %v, want its tag's", g.ID, got)
			}
		}
		if m := store.pool(t, sizeless.ID).MachineSpec; m != nil {
			t.Errorf("a machine of no size is offered: %+v", m)
		}
		m := store.pool(t, sized.ID).MachineSpec
		if m == nil {
			t.Fatal("the tags give a size, yet there is no machine")
		}
		got := fmt.Sprintln(m.Type, m.Arch, m.OS, m.Allocatable.Cpu(), m.Allocatable.Memory(), m.Allocatable.Pods(), m.Labels["tier"], len(m.Taints))
		if want := "t4g.medium arm64 linux 2 3Gi 110 batch 1\n"; got != want {
			t.Errorf("the machine is %q, want %q", got, want)
		}

		removeFault()
		time.Sleep(5*time.Minute + 5*time.Second)
		for _, p := range store.Snapshot().Pools() {
			if p.MachineSpec == nil || len(p.Faults) > 0 {
				t.Errorf("the policy was corrected, yet %s has faults %q", p.ID, p.Faults)
			}
		}
	})
}

func TestAWSPoolsRereadTheirNodeGroupsOneAtATime(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		var tier atomic.Int32
		for i := range 3 {
			a.addWith(t, sim.Spec{Name: fmt.Sprint("group-", i), Managed: true}, awssim.Setup{Nodegroup: func(nodegroup *awssim.Nodegroup) {
				nodegroup.Labels = map[string]string{"tier": fmt.Sprint(tier.Load())}
			}})
		}
		store := a.runStore(t)
		for range 2 {
			want := fmt.Sprint(tier.Add(1))
			for refresh := 1; refresh <= 3; refresh++ {
				time.Sleep(5*time.Minute + time.Second)
				stale := slices.DeleteFunc(slices.Clone(store.Snapshot().Pools()), func(p *pool.Pool) bool { return p.MachineSpec.Labels["tier"] == want })
				if len(stale) != 3-refresh {
					t.Fatalf("%d pools lack the new label after %d refreshes", len(stale), refresh)
				}
			}
		}
	})
}

func TestAWSPoolFollowsAnAliasThatNoInstanceShows(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.addWith(t, sim.Spec{}, awssim.Setup{Group: awsVersion("$Latest"), Template: awsGrowingTemplate})
		store := a.runStore(t)
		a.update(g, func(group *sim.Group) { group.Version++ })
		time.Sleep(20*time.Minute + time.Second)
		if got := store.pool(t, g.ID).MachineSpec.Type; got != "m5.xlarge" {
			t.Errorf("the machine is still %s", got)
		}
	})
}

func TestAWSFiftyQuietGroups(t *testing.T) {
	const minutes = 61
	for name, tc := range map[string]struct {
		managed, noEC2 bool
		setup          awssim.Setup
	}{
		"pinned versions": {},
		"$Latest":         {setup: awssim.Setup{Group: awsVersion("$Latest")}},
		"EKS":             {managed: true, setup: awssim.Setup{Group: awsTypes("m5.large", "m5.xlarge")}},
		"minimal policy":  {noEC2: true},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				if tc.noEC2 {
					a.forbidEC2()
				}
				for i := range 50 {
					a.SetUp(a.AddGroup(sim.Spec{Name: fmt.Sprint("group-", i), Size: 1, Max: 5, Managed: tc.managed}), tc.setup)
				}
				store := a.runStore(t)
				if p := store.pool(t, "group-49"); p.MachineSpec == nil && !tc.noEC2 {
					t.Fatalf("no machine: %q", p.Faults)
				}
				atStart := a.Faults().Calls(nil)
				time.Sleep(minutes * time.Minute)
				calls := a.Faults().Calls(nil) - atStart
				t.Logf("%d calls at the start, %d in the next %d minutes", atStart, calls, minutes)
				if calls > minutes {
					t.Error("want at most one a minute")
				}
			})
		})
	}
}

func TestAWSPoolsRereadTheirNodeGroupsWhileAPodWaits(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		const groups = 20
		var tier atomic.Int32
		for i := range groups {
			a.addWith(t, sim.Spec{Name: fmt.Sprint("group-", i), Managed: true}, awssim.Setup{Nodegroup: func(nodegroup *awssim.Nodegroup) {
				nodegroup.Labels = map[string]string{"tier": fmt.Sprint(tier.Load())}
			}})
		}
		store := a.runStore(t)
		tier.Add(1)
		before := a.calls("DescribeNodegroup")
		for range 20 {
			store.RefreshMachineSpecs()
			time.Sleep(10 * time.Second)
		}
		for _, p := range store.Snapshot().Pools() {
			if p.MachineSpec.Labels["tier"] != "1" {
				t.Errorf("%s lacks the edit after 200 seconds", p.ID)
			}
		}
		if calls := a.calls("DescribeNodegroup") - before; calls != groups {
			t.Errorf("made %d calls, want one for each group", calls)
		}
	})
}

// privateVPC is an HTTP client whose requests to EKS may fail before they arrive.
type privateVPC struct {
	*awssim.Cloud
	routed atomic.Bool
	fail   func(*http.Request) error
}

func (v *privateVPC) Do(r *http.Request) (*http.Response, error) {
	if !v.routed.Load() && strings.Contains(r.URL.Path, "/node-groups/") {
		return nil, v.fail(r)
	}
	return v.Cloud.Do(r)
}

func TestAWSPoolGoesByItsTagsWithNoRouteToEKS(t *testing.T) {
	for name, fail := range map[string]func(*http.Request) error{
		"dropped packets": func(r *http.Request) error { <-r.Context().Done(); return r.Context().Err() },
		"no DNS name":     func(*http.Request) error { return &net.DNSError{Err: "no such host", IsNotFound: true} },
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				vpc := &privateVPC{Cloud: a.Cloud, fail: fail}
				var err error
				a.subject.Cloud, err = aws.New(t.Context(), a.Selection(), slog.New(slog.DiscardHandler), sdkconfig.WithHTTPClient(vpc))
				require.NoError(t, err)
				tags := map[string]string{awsTemplateTag + "label/tier": "batch", awsTemplateTag + "autoscaling-options/scaledownunneededtime": "3m"}
				for i := range 30 {
					a.addWith(t, sim.Spec{Name: fmt.Sprint("group-", i), Managed: true, Taints: []corev1.Taint{batchTaint}}, awssim.Setup{Group: awsTags(tags)})
				}
				began := time.Now()
				store := a.runStore(t)
				if took := time.Since(began); took > 10*time.Second {
					t.Errorf("the start took %s", took)
				}
				for _, p := range store.Snapshot().Pools() {
					if p.MachineSpec == nil || p.MachineSpec.Labels["tier"] != "batch" || p.Options().ScaleDownUnneededTime == nil || !p.Warnings.Has(condition.EKSUnreachable) {
						t.Fatalf("got %+v", p)
					}
				}

				// The route appears, and later fails. The last answer then stands.
				for _, warned := range []bool{false, true} {
					vpc.routed.Store(!warned)
					time.Sleep(4 * time.Minute)
					store.RefreshMachineSpecs()
					time.Sleep(10 * time.Second)
					for _, p := range store.Snapshot().Pools() {
						if len(p.MachineSpec.Taints) != 1 || p.Warnings.Has(condition.EKSUnreachable) != warned {
							t.Fatalf("got taints %v and warnings %q", p.MachineSpec.Taints, p.Warnings)
						}
					}
				}
			})
		})
	}
}
