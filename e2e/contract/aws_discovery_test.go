package contract

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func awsTags(tags map[string]string) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) { asg.Tags = append(asg.Tags, awssim.Tags(tags)...) }
}

func awsSuspend(process string) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) {
		asg.SuspendedProcesses = []astypes.SuspendedProcess{{ProcessName: &process}}
	}
}

// awsOverrides turns the group's launch template into a mixed instances policy.
func awsOverrides(overrides ...astypes.LaunchTemplateOverrides) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) {
		asg.MixedInstancesPolicy = &astypes.MixedInstancesPolicy{
			LaunchTemplate: &astypes.LaunchTemplate{LaunchTemplateSpecification: asg.LaunchTemplate, Overrides: overrides},
		}
		asg.LaunchTemplate = nil
	}
}

func awsTypes(names ...string) func(*astypes.AutoScalingGroup) {
	var overrides []astypes.LaunchTemplateOverrides
	for _, name := range names {
		overrides = append(overrides, astypes.LaunchTemplateOverrides{InstanceType: &name})
	}
	return awsOverrides(overrides...)
}

func awsWeights(large, xlarge string) func(*astypes.AutoScalingGroup) {
	return awsOverrides(
		astypes.LaunchTemplateOverrides{InstanceType: new("m5.large"), WeightedCapacity: &large},
		astypes.LaunchTemplateOverrides{InstanceType: new("m5.xlarge"), WeightedCapacity: &xlarge},
	)
}

func TestAWSSelection(t *testing.T) {
	const odd = "eks:a b&c=<d>"
	for _, tc := range []struct {
		name  string
		tags  map[string]string
		names []string
		want  []string
	}{
		{name: "a bare key matches any value", tags: map[string]string{"team": ""}, want: []string{"blue", "red"}},
		{name: "all tags must match", tags: map[string]string{"team": "", "env": "prod"}, want: []string{"red"}},
		{name: "values keep their case", tags: map[string]string{"env": "Prod"}},
		{name: "a star is text", tags: map[string]string{"env": "*"}},
		{name: "names add to tags, once", tags: map[string]string{"env": "prod"}, names: []string{"red", odd, odd}, want: []string{odd, "red"}},
		{name: "nothing selects nothing"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.addWith(t, sim.Spec{Name: "red"}, awssim.Setup{Group: awsTags(map[string]string{"team": "red", "env": "prod"})})
				a.addWith(t, sim.Spec{Name: "blue"}, awssim.Setup{Group: awsTags(map[string]string{"team": "blue", "env": "test"})})
				a.add(t, sim.Spec{Name: odd})

				a.connect(t, aws.Config{Tags: tc.tags, Names: tc.names})
				var got []string
				for _, g := range a.list(t) {
					got = append(got, g.ID)
				}
				if !slices.Equal(got, tc.want) {
					t.Errorf("listed %q, want %q", got, tc.want)
				}
				if !slices.Contains(tc.want, "blue") {
					_, err := a.Read(t.Context(), "blue")
					wantError(t, err, cloud.ErrNotFound)
				}
			})
		})
	}
}

func TestAWSListsAHundredGroupsACall(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		var names []string
		for i := range 230 {
			names = append(names, a.AddGroup(sim.Spec{Name: fmt.Sprint("group-", i), Max: 1}))
		}
		for _, selection := range []aws.Config{a.Selection(), {Names: names}} {
			a.connect(t, selection)
			a.ShortenPages(0)
			start := a.Faults().Calls(nil)
			if listed, calls := len(a.list(t)), a.Faults().Calls(nil)-start; listed != len(names) || calls != 3 {
				t.Errorf("listed %d groups in %d calls, want %d in 3", listed, calls, len(names))
			}

			a.ShortenPages(70)
			if groups := a.list(t); len(groups) != len(names) || slices.ContainsFunc(groups, func(g cloud.Group) bool { return !g.Refusal.IsZero() }) {
				t.Errorf("short pages lost some of the %d groups", len(names))
			}
		}
	})
}

func TestAWSListsAMisspelledNameAsRefused(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.connect(t, aws.Config{Names: []string{"wrokers"}})
		groups := a.list(t)
		if len(groups) != 1 || groups[0].ID != "wrokers" {
			t.Fatalf("listed %+v", groups)
		}
		wantMention(t, "no Auto Scaling group of this name in us-east-1", groups[0].Refusal.String())
	})
}

func TestAWSReadsOutlastThrottling(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Size: 1})
		a.Faults().Inject(sim.Fault{Times: 2, Effect: sim.Throttle})
		a.wantSize(t, g, 1, 1)

		a.Faults().Inject(sim.Fault{Effect: sim.Throttle})
		_, err := a.List(t.Context())
		wantError(t, err, cloud.ErrThrottled)
		_, err = a.MachineSpec(t.Context(), g)
		wantError(t, err, cloud.ErrThrottled)
	})
}

func TestAWSRefusesWhatItCannotCount(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*astypes.AutoScalingGroup)
		want string
	}{
		// kubernetes/autoscaler#4851
		"weights":      {awsWeights("1", "2"), "has weight 2"},
		"weights of 1": {awsWeights("1", "1"), ""},
		"vCPUs":        {func(asg *astypes.AutoScalingGroup) { asg.DesiredCapacityType = new("vcpu") }, "counted in vcpu"},
		"units":        {func(asg *astypes.AutoScalingGroup) { asg.DesiredCapacityType = new("units") }, ""},
		"deleting":     {func(asg *astypes.AutoScalingGroup) { asg.Status = new("Delete in progress") }, "being deleted"},
		"operated": {func(asg *astypes.AutoScalingGroup) {
			asg.Operator = &astypes.Operator{Principal: new("ecs.amazonaws.com")}
		}, "only ecs.amazonaws.com"},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.addWith(t, sim.Spec{}, awssim.Setup{Group: tc.edit})
				if tc.want != "" {
					wantMention(t, tc.want, g.Refusal.String())
				} else if !g.Refusal.IsZero() {
					t.Errorf("refused: %s", g.Refusal)
				}
			})
		})
	}
}

func TestAWSWarnsOfProcesses(t *testing.T) {
	twoZones := []string{"a", "b"}
	for name, tc := range map[string]struct {
		spec      sim.Spec
		suspended string
		want      string
	}{
		"launch":                {sim.Spec{}, "Launch", "cannot grow"},
		"terminate":             {sim.Spec{}, "Terminate", "may not shrink"},
		"rebalancing":           {sim.Spec{Zones: twoZones}, "AlarmNotification", "suspend its AZRebalance"},
		"rebalancing suspended": {sim.Spec{Zones: twoZones}, "AZRebalance", ""},
		"rebalancing by EKS":    {sim.Spec{Zones: twoZones, Managed: true}, "AlarmNotification", ""},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.addWith(t, tc.spec, awssim.Setup{Group: awsSuspend(tc.suspended)})
				if tc.want != "" {
					wantMention(t, tc.want, g.Warnings.Strings()...)
				} else if len(g.Warnings) > 0 {
					t.Errorf("warned: %q", g.Warnings)
				}
			})
		})
	}
}

func TestAWSLifecycleStates(t *testing.T) {
	for lifecycle, want := range map[astypes.LifecycleState]struct {
		state cloud.State
		busy  bool
	}{
		"Pending":                  {cloud.Booting, true},
		"Pending:Wait":             {cloud.Booting, true},
		"InService":                {cloud.Running, false},
		"ReplacingRootVolume:Wait": {cloud.Running, false},
		"NotInventedYet":           {cloud.Running, false},
		"EnteringStandby":          {cloud.Standby, false},
		"Standby":                  {cloud.Standby, false},
		"Terminating:Proceed":      {cloud.Deleting, true},
		"Terminating:Retained":     {cloud.Deleting, false},
		"Detaching":                {cloud.Deleting, true},
		"Detached":                 {},
		"Warmed:Stopped":           {},
		"Warmed:Pending:Wait":      {},
	} {
		t.Run(string(lifecycle), func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.addWith(t, sim.Spec{Size: 1}, awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
					asg.Instances[0].LifecycleState, asg.DesiredCapacity = lifecycle, new(int32(0))
				}})
				var state cloud.State
				if len(g.Instances) > 0 {
					state = g.Instances[0].State
				}
				if state != want.state || g.InstancesChanging != want.busy {
					t.Errorf("got %q and busy %t, want %+v", state, g.InstancesChanging, want)
				}
			})
		})
	}
}

func TestAWSIdentities(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.addWith(t, sim.Spec{Name: "eks-batch-1a2b", Min: 1, Max: 7, Size: 1, Zones: []string{"b"}, Cluster: "prod"}, awssim.Setup{Group: awsTags(map[string]string{
			"eks:nodegroup-name": "batch", "eks:cluster-name": "prod", "KubernetesCluster": "old", "k8s.io/cluster-autoscaler/gpu": "true",
		})})
		if g.ID != "eks-batch-1a2b" || g.Alias != "batch" || g.Min != 1 || g.Max != 7 || !slices.Equal(g.Clusters, []string{"old", "prod"}) {
			t.Errorf("got %+v", g)
		}
		if got, want := g.Instances[0].ID, "aws:///us-east-1b/i-00000000000000001"; got != want {
			t.Errorf("got provider ID %q, want %q", got, want)
		}
	})
}

func TestAWSRegionAndRole(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		for _, tc := range []struct {
			region, role string
			want         awssim.Signer
		}{
			{"", "", awssim.Signer{AccessKey: awssim.AccessKey, Region: awssim.Region}},
			{"eu-west-1", "arn:aws:iam::111122223333:role/scaler", awssim.Signer{AccessKey: awssim.RoleAccessKey, Region: "eu-west-1"}},
		} {
			a.connect(t, aws.Config{Region: tc.region, RoleARN: tc.role, Names: []string{"workers"}})
			a.list(t)
			a.list(t)
			if got := a.LastSigner(); got != tc.want {
				t.Errorf("signed by %+v, want %+v", got, tc.want)
			}
		}
		if calls := a.calls("AssumeRole"); calls != 1 {
			t.Errorf("assumed the role %d times, want once", calls)
		}

		a.forbid("AssumeRole")
		a.connect(t, aws.Config{RoleARN: "arn:aws:iam::111122223333:role/other", Names: []string{"workers"}})
		_, err := a.List(t.Context())
		wantError(t, err, cloud.ErrForbidden)
		wantMention(t, "sts:AssumeRole", err.Error())
	})
}

func TestAWSEndpointVariables(t *testing.T) {
	groups, templates := awssim.New(), awssim.New()
	for _, account := range []*awssim.Cloud{groups, templates} {
		t.Cleanup(account.Close)
		account.AddGroup(sim.Spec{Name: "workers"})
	}
	setEnv(t, groups.Env())
	t.Setenv("AWS_ENDPOINT_URL_EC2", templates.Selection().Endpoint)

	c, err := aws.New(t.Context(), aws.Config{Names: []string{"workers"}}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	s := subject{Cloud: c}
	s.machine(t, s.list(t)[0])
	if general, ec2 := groups.Faults().Calls(nil), templates.Faults().Calls(nil); general != 1 || ec2 != 3 {
		t.Errorf("AWS_ENDPOINT_URL got %d calls and AWS_ENDPOINT_URL_EC2 %d, want 1 and 3", general, ec2)
	}
}

func TestAWSWithoutRegion(t *testing.T) {
	setEnv(t, append(awssim.InMemory().Env(), "AWS_REGION=", "AWS_DEFAULT_REGION="))
	_, err := aws.New(t.Context(), aws.Config{}, slog.New(slog.DiscardHandler))
	wantMention(t, "set AWS_REGION, or `region` in a config file", fmt.Sprint(err))
}
