package replay

import (
	"strings"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// maxPoolSize is far beyond any need, so that it does not hide overbuying.
const maxPoolSize = 100

// workerLabels are on every node that a subject launches. Workloads select them,
// which keeps the test environment's system node from counting as a topology domain.
var workerLabels = map[string]string{"example.com/role": "worker"}

func poolName(instanceType, zone string) string {
	return strings.ReplaceAll(instanceType, ".", "-") + "-" + zone
}

// poolTypes maps each pool's name to its instance type.
var poolTypes = func() map[string]instanceType {
	types := map[string]instanceType{}
	for _, t := range catalogue {
		for _, zone := range zones {
			types[poolName(t.name, zone)] = t
		}
	}
	return types
}()

// setUpPools returns an empty pool for each instance type and zone, and gives each its launch template.
// Tags declare what the nodes will offer, so that the autoscaler knows that as exactly as Karpenter does.
func setUpPools(cloud *awssim.Cloud) []testenv.Pool {
	var pools []testenv.Pool
	for _, t := range catalogue {
		for _, zone := range zones {
			name := poolName(t.name, zone)
			cloud.SetUp(name, awssim.Setup{Template: func(_ int, data *ec2types.ResponseLaunchTemplateData) {
				data.InstanceType = ec2types.InstanceType(t.name)
			}})
			pools = append(pools, testenv.Pool{
				Spec:  sim.Spec{Name: name, Max: maxPoolSize, Zones: []string{zone}, Labels: workerLabels, Resources: t.allocatable.list()},
				Nodes: t.bootingIn(bootTime),
			})
		}
	}
	return pools
}

func (t instanceType) bootingIn(boot time.Duration) kubelet.Behaviour {
	return kubelet.Behaviour{Boot: boot, Labels: map[string]string{corev1.LabelInstanceTypeStable: t.name}}
}
