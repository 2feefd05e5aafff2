package aws

import (
	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/nodeweir/nodeweir/aws/userdata"
	"github.com/nodeweir/nodeweir/provider/cloud/kubelet"
)

// interfaces returns how many network interfaces the default network card takes, and how many
// addresses each has. The first address belongs to the interface itself.
func (v variant) interfaces() (count, addressesEach int64) {
	network := v.typeInfo.NetworkInfo
	if network == nil {
		return 0, 1
	}
	interfaces := network.MaximumNetworkInterfaces
	for _, card := range network.NetworkCards {
		if aws.ToInt32(card.NetworkCardIndex) == aws.ToInt32(network.DefaultNetworkCardIndex) {
			interfaces = card.MaximumNetworkInterfaces
		}
	}
	return int64(aws.ToInt32(interfaces)), max(1, int64(aws.ToInt32(network.Ipv4AddressesPerInterface)))
}

// eniPodLimit is how many pods the VPC CNI has addresses for, plus two on the host's network.
func (v variant) eniPodLimit() int64 {
	count, addresses := v.interfaces()
	if count == 0 {
		return kubelet.DefaultMaxPods
	}
	return count*(addresses-1) + 2
}

// imagePodLimit returns bounds on the pod limit that one of EKS's Linux images works out.
func (n possibleNode) imagePodLimit() (least, most int64) {
	eni := n.eniPodLimit()
	if n.MaxPodsExpression == nil {
		return eni, eni
	}
	count, addresses := n.interfaces()
	if limit, known := n.MaxPodsExpression.MaxPods(count, addresses, eni); known {
		return limit, limit
	}
	return kubelet.Settings{MaxPods: kubelet.Unknown}.PodLimit(n.vCPUs(), eni, eni, n.onInvalid)
}

func (n possibleNode) podLimit() (least, most int64, source string) {
	least, most = n.imagePodLimit()
	source = "network interfaces"
	switch family := n.family(); {
	case n.MaxPodsExpression != nil:
		source = fromUserData
	case family == userdata.UnknownFamily, family == userdata.Windows:
		least, most, source = min(least, kubelet.DefaultMaxPods), max(most, kubelet.DefaultMaxPods), "network interfaces, or the kubelet's default"
	case n.nodegroup.NodegroupName != nil:
		// EKS may cap a managed group's limit.
		least = min(least, kubelet.DefaultMaxPods)
	}
	settings := n.kubeletSettings(kubelet.Settings{})
	if settings.MaxPods != "" || settings.PodsPerCore != "" {
		source = fromUserData
	}
	least, most = settings.PodLimit(n.vCPUs(), least, most, n.onInvalid)
	return least, most, source
}
