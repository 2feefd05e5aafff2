package contract

import (
	"cmp"
	"crypto/rand"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"testing"

	sdkconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// moto is an account in moto, an imitation of AWS written by other people. It
// catches a misreading of the API that the aws package and our simulator share.
// It has no bounds, delays, activities or faults.
type moto struct {
	subject
	autoscaling *autoscaling.Client
	ec2         *ec2.Client
	eks         *eks.Client
	// run keeps a test's names and tags apart from those of earlier ones.
	run   string
	image *string
}

func startMoto(t *testing.T) *moto {
	t.Helper()
	endpoint := os.Getenv("MOTO_ENDPOINT")
	if endpoint == "" {
		t.Skip("set MOTO_ENDPOINT to the address of moto_server, such as http://127.0.0.1:5000")
	}
	parsed, err := url.Parse(endpoint)
	require.NoError(t, err)
	if address, _ := netip.ParseAddr(parsed.Hostname()); !address.IsLoopback() && parsed.Hostname() != "localhost" {
		t.Fatalf("MOTO_ENDPOINT is %q, but these tests create groups and so run only on loopback", endpoint)
	}

	setEnv(t, append(awssim.InMemory().Env(), "AWS_ENDPOINT_URL="+endpoint))
	sdk, err := sdkconfig.LoadDefaultConfig(t.Context(), sdkconfig.WithBaseEndpoint(endpoint))
	require.NoError(t, err)
	m := &moto{autoscaling: autoscaling.NewFromConfig(sdk), ec2: ec2.NewFromConfig(sdk), eks: eks.NewFromConfig(sdk), run: rand.Text()}
	m.Cloud, err = aws.New(t.Context(), aws.Config{Endpoint: endpoint, Tags: map[string]string{"run": m.run}}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)

	image, err := m.ec2.RegisterImage(t.Context(), &ec2.RegisterImageInput{Name: new("amazon-eks-node-" + m.run)})
	require.NoError(t, err)
	m.image = image.ImageId
	m.addGroup = func(spec sim.Spec) string {
		data := ec2types.RequestLaunchTemplateData{InstanceType: map[int]ec2types.InstanceType{2: "m5.large", 4: "m5.xlarge"}[cmp.Or(spec.CPUs, 2)]}
		if spec.Spot {
			data.InstanceMarketOptions = &ec2types.LaunchTemplateInstanceMarketOptionsRequest{MarketType: ec2types.MarketTypeSpot}
		}
		return m.createGroup(t, spec, autoscaling.CreateAutoScalingGroupInput{LaunchTemplate: m.createTemplate(t, spec.Name, data)})
	}
	return m
}

func (m *moto) createTemplate(t *testing.T, name string, data ec2types.RequestLaunchTemplateData) *astypes.LaunchTemplateSpecification {
	t.Helper()
	data.ImageId = m.image
	created, err := m.ec2.CreateLaunchTemplate(t.Context(), &ec2.CreateLaunchTemplateInput{LaunchTemplateName: new(name + "-" + m.run), LaunchTemplateData: &data})
	require.NoError(t, err)
	return &astypes.LaunchTemplateSpecification{LaunchTemplateId: created.LaunchTemplate.LaunchTemplateId, Version: new("$Latest")}
}

func (m *moto) createGroup(t *testing.T, spec sim.Spec, group autoscaling.CreateAutoScalingGroupInput) (id string) {
	t.Helper()
	id = spec.Name + "-" + m.run
	spec.Cluster = m.run
	tags := awssim.GroupTags(spec)
	tags["run"] = m.run
	for key, value := range tags {
		group.Tags = append(group.Tags, astypes.Tag{Key: &key, Value: &value})
	}
	group.AutoScalingGroupName, group.AvailabilityZones = &id, []string{awssim.Region + "a"}
	group.MinSize, group.MaxSize, group.DesiredCapacity = new(int32(0)), new(int32(10)), new(int32(spec.Size))
	_, err := m.autoscaling.CreateAutoScalingGroup(t.Context(), &group)
	require.NoError(t, err)
	return id
}

func (m *moto) machineOf(t *testing.T, spec sim.Spec, group autoscaling.CreateAutoScalingGroupInput) cloud.MachineSpec {
	t.Helper()
	return m.machine(t, m.read(t, m.createGroup(t, spec, group)))
}

func TestMotoContract(t *testing.T) {
	runContract(t, func(t *testing.T) subject { return startMoto(t).subject })
}

// TestMotoInstanceTypes reads moto's copy of EC2's real catalogue.
func TestMotoInstanceTypes(t *testing.T) {
	m := startMoto(t)
	for instanceType, want := range map[ec2types.InstanceType]map[corev1.ResourceName]string{
		"t3.medium":    {"cpu": "1930m", "pods": "17"},
		"t4g.small":    {"cpu": "1930m", "pods": "11", "memory": "1520Mi"},
		"m5.large":     {"cpu": "1930m", "pods": "29", "memory": "7313Mi"},
		"m5.4xlarge":   {"cpu": "15890m", "pods": "234"},
		"r5.16xlarge":  {"cpu": "63770m", "pods": "737"},
		"p4d.24xlarge": {"pods": "737", "nvidia.com/gpu": "8"},
		"g4ad.xlarge":  {"amd.com/gpu": "1", "nvidia.com/gpu": ""},
		"inf2.xlarge":  {"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "2"},
	} {
		t.Run(string(instanceType), func(t *testing.T) {
			name := string(instanceType)
			template := m.createTemplate(t, name, ec2types.RequestLaunchTemplateData{InstanceType: instanceType})
			awsWantAllocatable(t, m.machineOf(t, sim.Spec{Name: name}, autoscaling.CreateAutoScalingGroupInput{LaunchTemplate: template}), want)
		})
	}
}

func TestMotoTemplateVersions(t *testing.T) {
	m := startMoto(t)
	template := m.createTemplate(t, "versions", ec2types.RequestLaunchTemplateData{InstanceType: "m5.large"})
	for _, instanceType := range []ec2types.InstanceType{"m5.xlarge", "m6g.large"} {
		_, err := m.ec2.CreateLaunchTemplateVersion(t.Context(), &ec2.CreateLaunchTemplateVersionInput{
			LaunchTemplateId:   template.LaunchTemplateId,
			LaunchTemplateData: &ec2types.RequestLaunchTemplateData{InstanceType: instanceType, ImageId: m.image},
		})
		require.NoError(t, err)
	}
	for i, tc := range [][2]string{{"$Default", "m5.large amd64"}, {"2", "m5.xlarge amd64"}, {"$Latest", "m6g.large arm64"}} {
		template.Version = &tc[0]
		if got := m.machineOf(t, sim.Spec{Name: strconv.Itoa(i)}, autoscaling.CreateAutoScalingGroupInput{LaunchTemplate: template}); got.Type+" "+got.Arch != tc[1] {
			t.Errorf("version %s is %s %s, want %s", tc[0], got.Type, got.Arch, tc[1])
		}
	}
}

func TestMotoLaunchConfiguration(t *testing.T) {
	m := startMoto(t)
	_, err := m.autoscaling.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: &m.run,
		InstanceType:            new("m5.xlarge"),
		ImageId:                 m.image,
		UserData:                awssim.UserData("/etc/eks/bootstrap.sh prod --kubelet-extra-args --max-pods=40"),
		BlockDeviceMappings:     []astypes.BlockDeviceMapping{{DeviceName: new("/dev/sda1"), Ebs: &astypes.Ebs{VolumeSize: new(int32(100))}}},
	})
	require.NoError(t, err)
	got := m.machineOf(t, sim.Spec{Name: "old"}, autoscaling.CreateAutoScalingGroupInput{LaunchConfigurationName: &m.run})
	awsWantAllocatable(t, got, map[corev1.ResourceName]string{"cpu": "3920m", "pods": "40", "ephemeral-storage": "89Gi"})
}

func TestMotoManagedMixedGroup(t *testing.T) {
	m := startMoto(t)
	const role = "arn:aws:iam::123456789012:role/nodes"
	_, err := m.eks.CreateCluster(t.Context(), &eks.CreateClusterInput{Name: &m.run, RoleArn: new(role), ResourcesVpcConfig: &ekstypes.VpcConfigRequest{}})
	require.NoError(t, err)
	_, err = m.eks.CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
		ClusterName: &m.run, NodegroupName: new("batch"), NodeRole: new(role), Subnets: []string{"subnet-1"},
		CapacityType: ekstypes.CapacityTypesSpot,
		Labels:       map[string]string{"tier": "batch"},
		Taints:       []ekstypes.Taint{{Key: &batchTaint.Key, Value: &batchTaint.Value, Effect: ekstypes.TaintEffectNoSchedule}},
	})
	require.NoError(t, err)

	got := m.machineOf(t, sim.Spec{Name: "batch", Managed: true}, autoscaling.CreateAutoScalingGroupInput{MixedInstancesPolicy: &astypes.MixedInstancesPolicy{
		LaunchTemplate: &astypes.LaunchTemplate{
			LaunchTemplateSpecification: m.createTemplate(t, "batch", ec2types.RequestLaunchTemplateData{InstanceType: "t3.micro"}),
			Overrides:                   []astypes.LaunchTemplateOverrides{{InstanceType: new("m5.2xlarge")}, {InstanceType: new("m5.xlarge")}},
		},
	}})
	// The type is the one that AWS launches first, and the size is the least of all.
	if got.Type != "m5.2xlarge" || got.Capacity.Cpu().Value() != 4 || !got.Mixed || !got.Spot || got.Labels["tier"] != "batch" || !slices.Contains(got.Taints, batchTaint) {
		t.Errorf("got %+v", got)
	}
}
