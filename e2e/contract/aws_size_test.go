package contract

import (
	"fmt"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

func awsLaunches(instanceType, userData string) func(int, *awsTemplateData) {
	return func(_ int, data *awsTemplateData) {
		data.InstanceType, data.UserData = ec2types.InstanceType(instanceType), awssim.UserData(userData)
	}
}

func awsVolume(device string, giB int32) func(int, *awsTemplateData) {
	return func(_ int, data *awsTemplateData) {
		data.BlockDeviceMappings = []ec2types.LaunchTemplateBlockDeviceMapping{
			{DeviceName: new("/dev/sdf"), Ebs: &ec2types.LaunchTemplateEbsBlockDevice{VolumeSize: new(int32(999))}},
			{DeviceName: &device, Ebs: &ec2types.LaunchTemplateEbsBlockDevice{VolumeSize: &giB}},
		}
	}
}

func awsImageNamed(name string) func(*ec2types.Image) {
	return func(image *ec2types.Image) { image.Name = &name }
}

func awsAMIType(name string) func(*awssim.Nodegroup) {
	return func(nodegroup *awssim.Nodegroup) { nodegroup.AMIType = name }
}

var awsEKSImage = awsImageNamed("amazon-eks-node-1.32-v20250715")

// awsWantAllocatable takes an empty amount for a resource that must be absent.
func awsWantAllocatable(t *testing.T, m cloud.MachineSpec, want map[corev1.ResourceName]string) {
	t.Helper()
	for name, amount := range want {
		if got, present := m.Allocatable[name]; present != (amount != "") || present && got.Cmp(resource.MustParse(amount)) != 0 {
			t.Errorf("got %s of %s (present: %t), want %q", &got, name, present, amount)
		}
	}
}

// TestAWSObservedNodes compares templates with what the kubelets of real EKS
// nodes reported. docs/aws.md has the table, which -v prints, and its sources.
func TestAWSObservedNodes(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		for i, node := range []struct {
			instanceType, userData string
			nominalMiB             int64
			cpu, pods, memory      string
		}{
			{"t4g.small", "", 2048, "1930m", "11", "1408312Ki"},
			{"t4g.medium", "", 4096, "1930m", "17", "3377496Ki"},
			{"t4g.xlarge", "", 16384, "3920m", "58", "15136012Ki"},
			{"m5.large", "", 8192, "1930m", "29", "7220184Ki"},
			{"m5.large", "/etc/eks/bootstrap.sh prod --use-max-pods false --kubelet-extra-args '--max-pods=110'", 8192, "1930m", "110", "7155392Ki"},
			{"r5.xlarge", "", 32768, "3920m", "58", "31370708Ki"},
			{"r5.2xlarge", "", 65536, "7910m", "58", "64102232Ki"},
			{"r5.4xlarge", "", 131072, "15890m", "234", "127394308Ki"},
			{"r5.16xlarge", "", 524288, "63770m", "737", "513915486Ki"},
			{"r7i.xlarge", "", 32768, "3920m", "58", "31296912Ki"},
			{"r7i.4xlarge", "", 131072, "15890m", "234", "126804400Ki"},
		} {
			m := a.machineOf(t, sim.Spec{Name: fmt.Sprint("row-", i)}, awssim.Setup{Template: awsLaunches(node.instanceType, node.userData), Image: awsEKSImage})
			awsWantAllocatable(t, m, map[corev1.ResourceName]string{"cpu": node.cpu, "pods": node.pods})

			observed := resource.MustParse(node.memory)
			actual, template, minimum, builtIn := observed.Value(), m.Allocatable.Memory().Value(), m.MinAllocatable.Memory().Value(), node.nominalMiB<<20
			if minimum > actual || template < actual || template >= builtIn {
				t.Errorf("%s: want minimum %d <= real %d <= template %d < built-in %d", node.instanceType, minimum, actual, template, builtIn)
			}
			excess := func(claimed int64) float64 { return 100 * float64(claimed-actual) / float64(actual) }
			t.Logf("| %s | %s | %s | %d | %d | +%.1f%% | +%.1f%% |", node.instanceType, node.cpu, node.pods, actual>>20, template>>20, excess(template), excess(builtIn))
		}
	})
}

func TestAWSObservedDisks(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		for giB, actual := range map[int32]int64{20: 18242267924, 50: 47233297124, 80: 76224326324} {
			m := a.machineOf(t, sim.Spec{Name: fmt.Sprint("disk-", giB)}, awssim.Setup{Template: awsVolume("/dev/xvda", giB), Image: awsEKSImage})
			if minimum, template := m.MinAllocatable.StorageEphemeral().Value(), m.Allocatable.StorageEphemeral().Value(); minimum > actual || template < actual || template > actual+actual/1000 {
				t.Errorf("%dGi: got %d to %d, want at most 0.1%% over %d", giB, minimum, template, actual)
			}
		}
	})
}

func TestAWSAllocatable(t *testing.T) {
	type amounts = map[corev1.ResourceName]string
	const nodeadm = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n"
	for name, tc := range map[string]struct {
		managed bool
		setup   awssim.Setup
		want    amounts
	}{
		// kubernetes/autoscaler#2809: a pod of 7500Mi must not seem to fit.
		"EKS":                        {true, awssim.Setup{}, amounts{"cpu": "1930m", "memory": "7313Mi", "pods": "29", "ephemeral-storage": "17Gi", "nvidia.com/gpu": ""}},
		"unknown image":              {false, awssim.Setup{}, amounts{"cpu": "2", "memory": "7887Mi", "pods": "110", "ephemeral-storage": "18Gi"}},
		"EKS known by its user data": {false, awssim.Setup{Template: awsLaunches("m5.large", nodeadm)}, amounts{"memory": "7313Mi", "pods": "29"}},
		"EKS image behind an SSM parameter": {false, awssim.Setup{
			Template: func(_ int, data *awsTemplateData) { data.ImageId = new("resolve:ssm:/nodes/image") }, Image: awsEKSImage,
		}, amounts{"memory": "7313Mi"}},
		"reservations overridden":          {true, awssim.Setup{Template: awsLaunches("m5.large", nodeadm+"  kubelet: {config: {kubeReserved: {memory: 100Mi}}}")}, amounts{"cpu": "1930m", "memory": "7787Mi"}},
		"a pod limit computed on the node": {true, awssim.Setup{Template: awsLaunches("m5.large", `/etc/eks/bootstrap.sh prod --kubelet-extra-args "--max-pods=$LIMIT"`)}, amounts{"memory": "7313Mi", "pods": "110"}},
		"Bottlerocket reserves by its pod limit": {true, awssim.Setup{
			Nodegroup: awsAMIType("BOTTLEROCKET_x86_64"), Template: awsLaunches("m5.large", "[settings.kubernetes]\n\"max-pods\" = 110"),
		}, amounts{"memory": "6422Mi", "pods": "110"}},
		"threads turned off": {true, awssim.Setup{Template: func(_ int, data *awsTemplateData) {
			data.CpuOptions = &ec2types.LaunchTemplateCpuOptions{CoreCount: new(int32(1)), ThreadsPerCore: new(int32(1))}
		}}, amounts{"cpu": "940m"}},
		"tags beat estimates": {true, awssim.Setup{Group: awsTags(map[string]string{
			awsTemplateTag + "resources/memory": "6Gi", awsTemplateTag + "resources/pods": "50", awsTemplateTag + "resources/ephemeral-storage": "100G",
		})}, amounts{"memory": "6Gi", "pods": "50", "ephemeral-storage": "100G"}},

		// kubernetes/autoscaler#1650
		"root volume":                     {false, awssim.Setup{Template: awsVolume("/dev/xvda", 100), Image: awsEKSImage}, amounts{"ephemeral-storage": "89Gi"}},
		"root volume of an unknown image": {false, awssim.Setup{Template: awsVolume("/dev/xvda", 100)}, amounts{"ephemeral-storage": "90Gi"}},
		"the image's volume":              {true, awssim.Setup{Image: func(image *ec2types.Image) { image.BlockDeviceMappings[0].Ebs.VolumeSize = new(int32(30)) }}, amounts{"ephemeral-storage": "26Gi"}},
		"Bottlerocket's data volume":      {false, awssim.Setup{Template: awsVolume("/dev/xvdb", 60), Image: awsImageNamed("bottlerocket-aws-k8s-1.32-x86_64")}, amounts{"ephemeral-storage": "53Gi"}},
		"instance store unused":           {true, awssim.Setup{Template: awsLaunches("m5d.large", "")}, amounts{"ephemeral-storage": "17Gi"}},
		"instance store in use":           {true, awssim.Setup{Template: awsLaunches("m5d.large", nodeadm+"  instance:\n    localStorage:\n      strategy: RAID0")}, amounts{"ephemeral-storage": "63349Mi"}},

		"NVIDIA":        {true, awssim.Setup{Group: awsTypes("g4dn.xlarge")}, amounts{"nvidia.com/gpu": "1"}},
		"part of a GPU": {true, awssim.Setup{Group: awsTypes("g6f.large")}, amounts{"nvidia.com/gpu": "1"}},
		"AMD":           {true, awssim.Setup{Group: awsTypes("g4ad.xlarge")}, amounts{"amd.com/gpu": "1", "nvidia.com/gpu": ""}},
		"Habana":        {true, awssim.Setup{Group: awsTypes("dl1.24xlarge")}, amounts{"habana.ai/gaudi": "8", "nvidia.com/gpu": ""}},
		"Neuron":        {true, awssim.Setup{Group: awsTypes("inf2.xlarge")}, amounts{"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "2"}},
		"EFA, and pods on the default card only": {true, awssim.Setup{Group: awsTypes("p4d.24xlarge"), Template: func(_ int, data *awsTemplateData) {
			for _, kind := range []string{"interface", "efa", "efa-only"} {
				data.NetworkInterfaces = append(data.NetworkInterfaces, ec2types.LaunchTemplateInstanceNetworkInterfaceSpecification{InterfaceType: &kind})
			}
		}}, amounts{"vpc.amazonaws.com/efa": "2", "pods": "737"}},
	} {
		t.Run(name, func(t *testing.T) {
			inAWS(t, func(t *testing.T, a *awsAccount) {
				awsWantAllocatable(t, a.machineOf(t, sim.Spec{Managed: tc.managed}, tc.setup), tc.want)
			})
		})
	}
}

// kubernetes/autoscaler#7082
func TestAWSWindows(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		for _, m := range []cloud.MachineSpec{
			a.machineOf(t, sim.Spec{Name: "managed", Managed: true}, awssim.Setup{Nodegroup: awsAMIType("WINDOWS_CORE_2022_x86_64")}),
			a.machineOf(t, sim.Spec{Name: "self-managed"}, awssim.Setup{Image: func(image *ec2types.Image) {
				image.Name, image.Platform = new("golden-2022-core-2025.07.16"), "windows"
			}}),
		} {
			if m.OS != "windows" || m.Labels[corev1.LabelWindowsBuild] != "10.0.20348" {
				t.Errorf("got OS %q and labels %v", m.OS, m.Labels)
			}
			awsWantRanges(t, m, map[corev1.ResourceName]string{"vpc.amazonaws.com/PrivateIPv4Address": "9 to 144"})
		}
	})
}

func TestAWSArm(t *testing.T) {
	inAWS(t, func(t *testing.T, a *awsAccount) {
		if m := a.machineOf(t, sim.Spec{}, awssim.Setup{Group: awsTypes("t4g.medium")}); m.Arch != "arm64" {
			t.Errorf("a t4g.medium is %s", m.Arch)
		}
	})
}
