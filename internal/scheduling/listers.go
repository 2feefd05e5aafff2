package scheduling

import (
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// preFilterInput is the part of the cluster that one pod's PreFilter needs: the nodes for its
// own topology rules, and those with pods whose anti-affinity may select it.
type preFilterInput struct{ nodes, withAntiAffinity []fwk.NodeInfo }

// listers present a Snapshot to the scheduler's plugins.
type listers struct {
	// An empty snapshot answers for pod groups, which are never placed here.
	fwk.SharedLister
	snapshot *Snapshot
}

func newListers(snapshot *Snapshot) listers { return listers{cache.NewEmptySnapshot(), snapshot} }

func (l listers) NodeInfos() fwk.NodeInfoLister       { return l }
func (l listers) StorageInfos() fwk.StorageInfoLister { return l }

func (l listers) IsPVCUsedByPods(key string) bool { return l.snapshot.claimRefCounts[key] > 0 }

func (l listers) Get(name string) (fwk.NodeInfo, error) {
	if n, found := l.snapshot.Node(name); found {
		return n.info, nil
	}
	return nil, fmt.Errorf("node %q not found", name)
}

func (l listers) List() ([]fwk.NodeInfo, error) { return l.snapshot.preFilterInput.nodes, nil }

// HavePodsWithAffinityList returns nothing, so scores ignore the affinity terms of other pods.
func (listers) HavePodsWithAffinityList() ([]fwk.NodeInfo, error) { return nil, nil }

func (l listers) HavePodsWithRequiredAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.snapshot.preFilterInput.withAntiAffinity, nil
}

func (l listers) HavePodsWithRequiredNonHostScopedAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.snapshot.preFilterInput.withAntiAffinity, nil
}

// csiNodes gives a node that has yet to get its CSI drivers those of a real node of its pool.
type csiNodes struct {
	snapshot *Snapshot
}

func (c csiNodes) CSINodes() fwk.CSINodeLister { return c }

func (c csiNodes) List() ([]*storagev1.CSINode, error) {
	return c.snapshot.csiNodes.List(labels.Everything())
}

func (c csiNodes) Get(name string) (*storagev1.CSINode, error) {
	if n, found := c.snapshot.Node(name); found && n.csiNodeName != "" && c.drivers(n.csiNodeName) > c.drivers(name) {
		name = n.csiNodeName
	}
	return c.snapshot.csiNodes.Get(name)
}

func (c csiNodes) drivers(name string) int {
	if node, err := c.snapshot.csiNodes.Get(name); err == nil {
		return len(node.Spec.Drivers)
	}
	return 0
}
