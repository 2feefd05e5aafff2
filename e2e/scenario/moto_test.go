package scenario

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
)

// TestWithMoto has none of our test code on either side of nodeweir: the released autoscaler dials
// it directly, and AWS is moto, an independent implementation of the API.
func TestWithMoto(t *testing.T) {
	needReleased(t)
	if os.Getenv("MOTO_SERVER") == "" {
		t.Skip("set MOTO_SERVER to moto's moto_server")
	}
	t.Parallel()
	m := startMoto(t)
	m.addGroup()
	kubelets := kubelet.New(m.instances)
	kubelets.Set(workers, kubelet.Behaviour{Boot: testenv.Scaled(5 * time.Second)})
	plane := controlplane.ForTest(t, controlplane.Scheduler, controlplane.ReplicaSets, kubelets.Component)
	m.startNodeweirAndAutoscaler(plane)

	web, sets := onePodPerNode("web", 3), plane.Client.AppsV1().ReplicaSets(testenv.Namespace)
	spec := appsv1.ReplicaSetSpec{Replicas: aws.Int32(3), Selector: web.Selector(), Template: web.Template()}
	_, err := sets.Create(t.Context(), &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: web.Name}, Spec: spec}, metav1.CreateOptions{})
	require.NoError(t, err)
	m.await("the group to grow from 0 to 3", func() bool { return m.sizeIs(3) })
	m.await("the pods to run", func() bool {
		set, err := sets.Get(t.Context(), web.Name, metav1.GetOptions{})
		return err == nil && set.Status.ReadyReplicas == 3 && m.sizeIs(3)
	})

	_, err = sets.Patch(t.Context(), web.Name, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	m.await("the group to shrink to 0", func() bool { return m.sizeIs(0) })
	instances, err := ec2.NewFromConfig(m.config).DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
	require.NoError(t, err)
	var states []ec2types.InstanceStateName
	for _, reservation := range instances.Reservations {
		for _, instance := range reservation.Instances {
			states = append(states, instance.State.Name)
		}
	}
	if want := slices.Repeat([]ec2types.InstanceStateName{ec2types.InstanceStateNameTerminated}, 3); !slices.Equal(states, want) {
		t.Errorf("the instances ever launched are %v, want %v", states, want)
	}
}

type moto struct {
	t      *testing.T
	dir    string
	config aws.Config
	// simulator supplies what moto cannot: the Node that an m5.large registers.
	simulator sim.Cloud
	launched  map[string]time.Time
}

func startMoto(t *testing.T) *moto {
	t.Helper()
	m := &moto{t: t, dir: t.TempDir(), simulator: AWS(), launched: map[string]time.Time{}}
	t.Cleanup(m.simulator.Close)
	m.simulator.AddGroup(sim.Spec{Name: workers})

	log := filepath.Join(m.dir, "moto.log")
	server, err := process.Start(exec.CommandContext(t.Context(), os.Getenv("MOTO_SERVER"), "--host=127.0.0.1", "--port=0"), log)
	require.NoError(m.t, err)
	t.Cleanup(server.Kill)
	var endpoint string
	m.await("moto to listen", func() bool {
		endpoint = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(process.Tail(log))
		return endpoint != ""
	})
	m.config = aws.Config{Region: awssim.Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("moto", "moto", "")}
	return m
}

func (m *moto) addGroup() {
	m.t.Helper()
	ctx, compute := m.t.Context(), ec2.NewFromConfig(m.config)
	images, err := compute.DescribeImages(ctx, &ec2.DescribeImagesInput{
		Filters: []ec2types.Filter{{Name: aws.String("name"), Values: []string{"ubuntu*amd64*"}}},
	})
	require.NoError(m.t, err)
	_, err = compute.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: aws.String(workers),
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{InstanceType: ec2types.InstanceTypeM5Large, ImageId: images.Images[0].ImageId},
	})
	require.NoError(m.t, err)
	_, err = autoscaling.NewFromConfig(m.config).CreateAutoScalingGroup(ctx, &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: aws.String(workers),
		MinSize:              aws.Int32(0),
		MaxSize:              aws.Int32(10),
		AvailabilityZones:    []string{awssim.Region + "a"},
		LaunchTemplate:       &astypes.LaunchTemplateSpecification{LaunchTemplateName: aws.String(workers), Version: aws.String("$Latest")},
		Tags:                 []astypes.Tag{{Key: aws.String(awssim.DiscoveryTag), Value: aws.String("true")}},
	})
	require.NoError(m.t, err)
}

// startNodeweirAndAutoscaler starts nodeweir with the autoscaler's own discovery flag, and then the autoscaler.
func (m *moto) startNodeweirAndAutoscaler(plane *controlplane.ControlPlane) {
	m.t.Helper()
	server := &nodeweir.Server{
		Dir: m.dir, Kubeconfig: plane.Kubeconfig, Config: "apiVersion: nodeweir/v1\n",
		Flags: []string{"--node-group-auto-discovery=asg:tag=" + awssim.DiscoveryTag},
		Env:   append(m.simulator.Env(), "AWS_ENDPOINT_URL="+*m.config.BaseEndpoint),
	}
	m.t.Cleanup(server.Kill)
	config := autoscaler.Config{
		Endpoints:  autoscaler.Endpoints{CloudConfig: server.CloudConfig(), Expander: server.Expander(), ExpanderCert: server.ExpanderCert()},
		Settings:   autoscaler.Settings{ScanInterval: testenv.Scaled(10 * time.Second), Expanders: "grpc,least-waste", Flags: fastScaleDown(0)},
		Kubeconfig: plane.Kubeconfig,
		Log:        filepath.Join(m.dir, "autoscaler.log"),
	}
	m.t.Cleanup(func() {
		m.t.Logf("nodeweir:\n%s", process.Tail(server.Log()))
		if m.t.Failed() {
			m.t.Logf("autoscaler:\n%s", process.Tail(config.Log))
		}
	})
	require.NoError(m.t, server.Start(m.t.Context()))
	stop, err := autoscaler.Start(m.t.Context(), config)
	require.NoError(m.t, err)
	m.t.Cleanup(stop)
}

func (m *moto) group(ctx context.Context) (astypes.AutoScalingGroup, error) {
	groups, err := autoscaling.NewFromConfig(m.config).DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{})
	if err != nil {
		return astypes.AutoScalingGroup{}, err
	}
	return groups.AutoScalingGroups[0], nil
}

func (m *moto) sizeIs(size int) bool {
	group, err := m.group(m.t.Context())
	require.NoError(m.t, err)
	return len(group.Instances) == size && int(aws.ToInt32(group.DesiredCapacity)) == size
}

// instances is a kubelet.InstanceLister. moto gives no time of launch with a group, so each counts from when it was first seen.
func (m *moto) instances(ctx context.Context) ([]kubelet.Instance, error) {
	group, err := m.group(ctx)
	var instances []kubelet.Instance
	for _, listed := range group.Instances {
		instance := sim.Instance{Name: aws.ToString(listed.InstanceId), Group: workers, Zone: "a"}
		if _, seen := m.launched[instance.Name]; !seen {
			m.launched[instance.Name] = time.Now()
		}
		node := func() *corev1.Node { return m.simulator.Node(instance) }
		instances = append(instances, kubelet.Instance{Name: instance.Name, Group: workers, Launched: m.launched[instance.Name], Node: node})
	}
	return instances, err
}

func (m *moto) await(what string, done func() bool) {
	m.t.Helper()
	start := time.Now()
	err := wait.PollUntilContextTimeout(m.t.Context(), 250*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) { return done(), nil })
	if err != nil {
		m.t.Fatalf("gave up waiting for %s", what)
	}
	m.t.Logf("waited %v for %s", time.Since(start).Round(100*time.Millisecond), what)
}
