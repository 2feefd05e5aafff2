package contract

import (
	"fmt"
	"slices"
	"testing"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const awsTemplateTag = "k8s.io/cluster-autoscaler/node-template/"

type awsTemplateData = ec2types.ResponseLaunchTemplateData

func (a *awsAccount) machineOf(t *testing.T, spec sim.Spec, setup awssim.Setup) cloud.MachineSpec {
	t.Helper()
	return a.machine(t, a.addWith(t, spec, setup))
}

func awsRequirements(vCPUs, miB int32, allowed ...string) astypes.LaunchTemplateOverrides {
	return astypes.LaunchTemplateOverrides{InstanceRequirements: &astypes.InstanceRequirements{
		VCpuCount:            &astypes.VCpuCountRequest{Min: &vCPUs},
		MemoryMiB:            &astypes.MemoryMiBRequest{Min: &miB},
		AllowedInstanceTypes: allowed,
	}}
}

func awsVersion(version string) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) { asg.LaunchTemplate.Version = &version }
}

// awsGrowingTemplate launches a larger type with each version.
func awsGrowingTemplate(version int, data *awsTemplateData) {
	data.InstanceType = []ec2types.InstanceType{"m5.large", "m5.xlarge", "m5.2xlarge"}[version-1]
}

func TestAWSPicksTheType(t *testing.T) {
	gpuRequirements := awsRequirements(4, 0)
	gpuRequirements.InstanceRequirements.AcceleratorCount = &astypes.AcceleratorCountRequest{Min: new(int32(2))}
	for name, tc := range map[string]struct {
		setup   awssim.Setup
		want    string
		mixed   bool
		warning string
	}{
		// kubernetes/autoscaler#2057
		"overrides":                    {setup: awssim.Setup{Group: awsCheapestOf("m5.2xlarge", "m5.xlarge")}, want: "m5.xlarge", mixed: true},
		"prioritized":                  {setup: awssim.Setup{Group: awsTypes("t3.large", "m5.large")}, want: "t3.large", mixed: true},
		"same CPUs":                    {setup: awssim.Setup{Group: awsCheapestOf("r5.xlarge", "g4dn.xlarge", "m5.xlarge")}, want: "m5.xlarge", mixed: true},
		"one override":                 {setup: awssim.Setup{Group: awsTypes("r5.xlarge")}, want: "r5.xlarge"},
		"no override":                  {setup: awssim.Setup{Group: awsTypes()}, want: "m5.large"},
		"a type that the region lacks": {setup: awssim.Setup{Group: awsTypes("m99.nano", "m5.xlarge")}, want: "m5.xlarge", warning: `"m99.nano" is not offered`},
		"two architectures":            {setup: awssim.Setup{Group: awsTypes("t4g.small", "m5.large")}, want: "t4g.small", mixed: true, warning: "mixes architectures"},
		// The built-in provider overflows at 4096 MiB, and ignores the allowed types.
		"requirements":         {setup: awssim.Setup{Group: awsOverrides(awsRequirements(4, 4096))}, want: "c5.xlarge", mixed: true},
		"allowed types":        {setup: awssim.Setup{Group: awsOverrides(awsRequirements(2, 8192, "r5.*"))}, want: "r5.large", mixed: true},
		"two requirement sets": {setup: awssim.Setup{Group: awsOverrides(awsRequirements(8, 0, "r5.*"), awsRequirements(4, 0, "m5.*"))}, want: "m5.xlarge", mixed: true},
		"accelerators":         {setup: awssim.Setup{Group: awsOverrides(gpuRequirements)}, want: "dl1.24xlarge", mixed: true, warning: "have habana.ai/gaudi"},
		"requirements of an Arm image": {setup: awssim.Setup{
			Group: awsOverrides(awsRequirements(2, 4096)),
			Image: func(image *ec2types.Image) { image.Architecture = "arm64" },
		}, want: "t4g.medium", mixed: true},
		"requirements in a template with no image": {setup: awssim.Setup{Group: awsTypes(), Template: func(_ int, data *awsTemplateData) {
			*data = awsTemplateData{InstanceRequirements: &ec2types.InstanceRequirements{
				VCpuCount: &ec2types.VCpuCountRange{Min: new(int32(8)), Max: new(int32(8))}, MemoryMiB: &ec2types.MemoryMiB{Min: new(int32(0))}, ExcludedInstanceTypes: []string{"m5.*"},
			}}
		}}, want: "r5.2xlarge"},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				a.ShortenPages(2)
				m := a.machineOf(t, sim.Spec{}, tc.setup)
				if m.Type != tc.want || m.Mixed != tc.mixed {
					t.Errorf("got %s, mixed %t; want %s, mixed %t", m.Type, m.Mixed, tc.want, tc.mixed)
				}
				if tc.warning != "" {
					wantMention(t, tc.warning, m.Warnings.Strings()...)
				} else if len(m.Warnings) > 0 {
					t.Errorf("warned: %q", m.Warnings)
				}
			})
		})
	}
}

func awsCheapestOf(types ...string) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) {
		awsTypes(types...)(asg)
		asg.MixedInstancesPolicy.InstancesDistribution = &astypes.InstancesDistribution{OnDemandAllocationStrategy: new("lowest-price")}
	}
}

func TestAWSMixedGroupOffersTheLeastOfEachResource(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		m := a.machineOf(t, sim.Spec{Name: "shapes"}, awssim.Setup{Group: awsTypes("r5.large", "c5.xlarge"), Image: awsEKSImage})
		awsWantAllocatable(t, m, map[corev1.ResourceName]string{"cpu": "1930m", "memory": "6994Mi", "pods": "29"})
		wantMention(t, "c5.xlarge", m.Sources["memory"])

		m = a.machineOf(t, sim.Spec{Managed: true}, awssim.Setup{Group: awsTypes("g4dn.xlarge", "r5.2xlarge")})
		awsWantAllocatable(t, m, map[corev1.ResourceName]string{"nvidia.com/gpu": ""})
		wantMention(t, "not all of the group's instance types have nvidia.com/gpu", m.Warnings.Strings()...)
	})
}

func TestAWSOverrideWithItsOwnTemplate(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		a.addWith(t, sim.Spec{Name: "other"}, awssim.Setup{Template: awsVolume("/dev/xvda", 15)})
		m := a.machineOf(t, sim.Spec{}, awssim.Setup{Group: awsOverrides(
			astypes.LaunchTemplateOverrides{InstanceType: new("m5.xlarge")},
			astypes.LaunchTemplateOverrides{InstanceType: new("m5.large"), LaunchTemplateSpecification: awssim.Template("other", "1")},
		)})
		if got := m.Capacity.StorageEphemeral().String(); got != "15Gi" {
			t.Errorf("got a disk of %s, want the override's 15Gi", got)
		}
	})
}

func TestAWSOverridesArePartOfTheLaunchConfig(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.addWith(t, sim.Spec{Size: 1}, awssim.Setup{Group: awsTypes("m5.large")})
		before := a.machine(t, g)
		if g.Instances[0].LaunchConfig != before.LaunchConfig {
			t.Errorf("the instance is from %q, the machine from %q", g.Instances[0].LaunchConfig, before.LaunchConfig)
		}

		a.SetUp(g.Name, awssim.Setup{Group: awsTypes("m5.xlarge")})
		changed := a.read(t, g.ID)
		if after := a.machine(t, changed); changed.MachineRevision == g.MachineRevision || slices.Contains([]string{before.LaunchConfig, changed.Instances[0].LaunchConfig}, after.LaunchConfig) {
			t.Errorf("the m5.large still passes for launch config %q", after.LaunchConfig)
		}
	})
}

// kubernetes/autoscaler#6025
func TestAWSMachineErrorsNameTheCause(t *testing.T) {
	for want, setup := range map[string]awssim.Setup{
		"no x86_64 instance type meets":                  {Group: awsOverrides(awsRequirements(4096, 0))},
		`"m99.nano" is not offered`:                      {Group: awsTypes("m99.nano")},
		"lt-workers:9":                                   {Group: awsVersion("9")},
		"neither an instance type nor":                   {Template: func(_ int, data *awsTemplateData) { data.InstanceType = "" }},
		"neither a launch template nor a launch":         {Group: func(asg *astypes.AutoScalingGroup) { asg.LaunchTemplate = nil }},
		`launch configuration "deleted-long-ago": not f`: {Group: awsLaunchConfiguration("deleted-long-ago")},
	} {
		t.Run(want, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				_, err := a.MachineSpec(t.Context(), a.addWith(t, sim.Spec{}, setup))
				wantMention(t, want, fmt.Sprint(err))
				a.machine(t, a.add(t, sim.Spec{Name: "sound"}))
			})
		})
	}
}

func TestAWSTemplateVersions(t *testing.T) {
	for name, tc := range map[string]struct {
		edit func(*astypes.AutoScalingGroup)
		want string
	}{
		"number":   {awsVersion("2"), "lt-workers:2 m5.xlarge"},
		"$Latest":  {awsVersion("$Latest"), "lt-workers:3 m5.2xlarge"},
		"$Default": {awsVersion("$Default"), "lt-workers:1 m5.large"},
		"absent":   {func(asg *astypes.AutoScalingGroup) { asg.LaunchTemplate.Version = nil }, "lt-workers:1 m5.large"},
		"by name": {func(asg *astypes.AutoScalingGroup) {
			asg.LaunchTemplate.LaunchTemplateId, asg.LaunchTemplate.Version = nil, new("$Latest")
		}, "lt-workers:3 m5.2xlarge"},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				g := a.addWith(t, sim.Spec{}, awssim.Setup{Group: tc.edit, Template: awsGrowingTemplate})
				a.update(g, func(group *sim.Group) { group.Version = 3 })
				if m := a.machine(t, g); m.LaunchConfig+" "+m.Type != tc.want {
					t.Errorf("got %s %s, want %s", m.LaunchConfig, m.Type, tc.want)
				}
			})
		})
	}
}

func TestAWSRefreshingMachinesIsNearlyFree(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		var groups []cloud.Group
		for i := range 20 {
			version := []string{"1", "$Latest"}[i%2]
			g := a.addWith(t, sim.Spec{Name: fmt.Sprint("group-", i)}, awssim.Setup{Group: awsVersion(version), Template: awsGrowingTemplate})
			a.machine(t, g)
			groups = append(groups, g)
		}

		start := a.Faults().Calls(nil)
		for _, g := range groups {
			a.machine(t, g)
		}
		if calls := a.Faults().Calls(nil) - start; calls != 1 {
			t.Errorf("refreshing 20 machines took %d calls, want 1 for all the aliases", calls)
		}

		a.update(groups[1], func(group *sim.Group) { group.Version++ })
		if m := a.machine(t, groups[1]); m.Type != "m5.xlarge" {
			t.Errorf("$Latest moved to m5.xlarge, but the machine is still %s", m.Type)
		}
	})
}

func awsLaunchConfiguration(name string) func(*astypes.AutoScalingGroup) {
	return func(asg *astypes.AutoScalingGroup) {
		asg.LaunchTemplate, asg.LaunchConfigurationName = nil, &name
		for i := range asg.Instances {
			asg.Instances[i].LaunchTemplate, asg.Instances[i].LaunchConfigurationName = nil, &name
		}
	}
}

func TestAWSLaunchConfiguration(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.addWith(t, sim.Spec{CPUs: 4, Size: 1, Spot: true}, awssim.Setup{Group: awsLaunchConfiguration("workers"), Template: awsVolume("/dev/xvda", 80)})
		m := a.machine(t, g)
		if m.Type != "m5.xlarge" || !m.Spot || m.Capacity.StorageEphemeral().String() != "80Gi" || m.LaunchConfig != g.Instances[0].LaunchConfig {
			t.Errorf("got %+v for instance %+v", m, g.Instances[0])
		}
	})
}

func TestAWSSpot(t *testing.T) {
	onDemandShare := func(percent int32) awssim.Setup {
		return awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			awsTypes("m5.large")(asg)
			asg.MixedInstancesPolicy.InstancesDistribution = &astypes.InstancesDistribution{OnDemandPercentageAboveBaseCapacity: &percent}
		}}
	}
	inAWS(t, func(t *testing.T, a *awsAccount) {
		for name, tc := range map[string]struct {
			spec  sim.Spec
			setup awssim.Setup
			want  bool
		}{
			"on-demand":  {},
			"managed":    {spec: sim.Spec{Managed: true, Spot: true}, want: true},
			"all-spot":   {setup: onDemandShare(0), want: true},
			"partly-not": {setup: onDemandShare(20)},
		} {
			tc.spec.Name = name
			if got := a.machineOf(t, tc.spec, tc.setup).Spot; got != tc.want {
				t.Errorf("%s: Spot is %t", name, got)
			}
		}
	})
}

func TestAWSTopology(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		local := a.machineOf(t, sim.Spec{Name: "local"}, awssim.Setup{Group: func(asg *astypes.AutoScalingGroup) {
			asg.AvailabilityZones, asg.AvailabilityZoneIds = []string{"us-east-1-bos-1a"}, []string{"use1-bos1-az1"}
		}})
		if local.Region != "us-east-1" || local.Labels["topology.k8s.aws/zone-id"] != "use1-bos1-az1" || !slices.Equal(local.ZoneLabels, []string{"topology.ebs.csi.aws.com/zone"}) {
			t.Errorf("in a Local Zone: %+v", local)
		}
		wide := a.machineOf(t, sim.Spec{Zones: []string{"c", "a"}}, awssim.Setup{})
		if !slices.Equal(wide.Zones, []string{"us-east-1a", "us-east-1c"}) || len(wide.Labels) > 0 {
			t.Errorf("in two zones: %+v", wide)
		}
	})
}

func TestAWSManagedNodeGroup(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		m := a.machineOf(t, sim.Spec{
			Managed: true,
			Spot:    true,
			Labels:  map[string]string{"tier": "from-eks"},
			// The built-in provider drops a taint that has no value.
			Taints: []corev1.Taint{batchTaint, {Key: "gpu", Effect: corev1.TaintEffectNoExecute}},
		}, awssim.Setup{
			Group: awsTags(map[string]string{
				awsTemplateTag + "label/tier":                                "from-tag",
				awsTemplateTag + "taint/dedicated":                           "batch:NoSchedule",
				awsTemplateTag + "resources/example.com/fpga":                "1",
				awsTemplateTag + "autoscaling-options/scaledownunneededtime": "5m",
			}),
			Nodegroup: func(nodegroup *awssim.Nodegroup) {
				nodegroup.DiskSize, nodegroup.Tags = 50, map[string]string{awsTemplateTag + "resources/example.com/fpga": "2"}
			},
		})

		if diff := cmp.Diff(map[string]string{
			"tier": "from-eks", "eks.amazonaws.com/nodegroup": "workers", "eks.amazonaws.com/capacityType": "SPOT", "topology.k8s.aws/zone-id": "use1-az1",
			"cluster-name": sim.ClusterName, "nodegroup-name": "workers", "amiType": "AL2023_x86_64_STANDARD", "diskSize": "50", "k8sVersion": "1.36",
		}, m.Labels); diff != "" {
			t.Errorf("labels (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff([]corev1.Taint{batchTaint, {Key: "gpu", Effect: corev1.TaintEffectNoExecute}}, m.Taints); diff != "" {
			t.Errorf("taints (-want +got):\n%s", diff)
		}
		if diff := cmp.Diff(config.AutoscalingOptions{ScaleDownUnneededTime: new(5 * time.Minute)}, m.Options); diff != "" {
			t.Errorf("options (-want +got):\n%s", diff)
		}
		awsWantAllocatable(t, m, map[corev1.ResourceName]string{fpga: "2", "ephemeral-storage": "44Gi"})
	})
}

func TestAWSUnreadableNodeGroup(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		g := a.add(t, sim.Spec{Managed: true, Taints: []corev1.Taint{batchTaint}})
		removeFault := a.Faults().Inject(sim.Fault{Match: sim.Operation("DescribeNodegroup"), Effect: sim.Fail})
		if m, err := a.MachineSpec(t.Context(), g); err == nil {
			t.Errorf("an outage of EKS gave a machine with taints %v", m.Taints)
		}
		removeFault()
		if m := a.machine(t, g); len(m.Taints) != 1 {
			t.Errorf("after the outage, got taints %v", m.Taints)
		}

		copied := a.machineOf(t, sim.Spec{Name: "copy"}, awssim.Setup{Group: awsTags(map[string]string{"eks:cluster-name": "gone", "eks:nodegroup-name": "old"})})
		wantMention(t, "which EKS does not know", copied.Warnings.Strings()...)
	})
}

func TestAWSInvisibleImage(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		m := a.machineOf(t, sim.Spec{}, awssim.Setup{Template: func(_ int, data *awsTemplateData) { data.ImageId = new("ami-deregistered") }})
		wantMention(t, "ami-deregistered is not visible", m.Warnings.Strings()...)
	})
}

func TestAWSDenialForOneGroupCostsNoOther(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		theirs, ours := a.add(t, sim.Spec{Name: "theirs", Managed: true}), a.add(t, sim.Spec{Name: "ours", Managed: true})
		removeFault := a.forbid("DescribeNodegroup")
		wantMention(t, "eks:DescribeNodegroup is not permitted", a.machine(t, theirs).Warnings.Strings()...)
		removeFault()
		if m := a.machine(t, ours); len(m.Warnings) > 0 {
			t.Errorf("a node group that the policy allows: %q", m.Warnings)
		}
	})
}

func TestAWSReportsAMissingPermissionOnce(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		optional := []string{"DescribeImages", "DescribeNodegroup", "DescribeScalingActivities", "SetInstanceProtection"}
		removeFault := a.forbid(optional...)
		g := a.add(t, sim.Spec{Managed: true, Size: 1})
		a.update(g, func(group *sim.Group) { group.Failure = &sim.Failure{} })

		var m cloud.MachineSpec
		for range 20 {
			m = a.machine(t, g)
			require.NoError(t, a.Increase(t.Context(), a.read(t, g.ID), 1))
			require.NoError(t, a.Cancel(t.Context(), a.read(t, g.ID), 1, nil))
			time.Sleep(time.Minute)
		}
		for _, operation := range optional {
			if logged, calls := a.logs.count(":"+operation), a.calls(operation); logged != 1 || calls != 2 {
				t.Errorf("%s was logged %d times and tried %d times in 20 minutes, want 1 and 2", operation, logged, calls)
			}
		}
		wantMention(t, "eks:DescribeNodegroup is not permitted", m.Warnings.Strings()...)
		wantMention(t, "ec2:DescribeImages is not permitted", m.Warnings.Strings()...)

		removeFault()
		time.Sleep(15 * time.Minute)
		if m := a.machine(t, g); len(m.Warnings) > 0 {
			t.Errorf("the policy was corrected, yet: %q", m.Warnings)
		}
	})
}
