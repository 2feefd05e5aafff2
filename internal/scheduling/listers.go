package scheduling

import (
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

// excerpt is as much of the cluster as one pod's PreFilter needs: the nodes for
// its own topology rules, and those with pods whose rules may concern it.
type excerpt struct{ nodes, repelling []fwk.NodeInfo }

// listers show a view to the scheduler's plugins.
type listers struct {
	// An empty snapshot answers for pod groups, which are never seated here.
	fwk.SharedLister
	view *Snapshot
}

func newListers(view *Snapshot) listers { return listers{cache.NewEmptySnapshot(), view} }

func (l listers) NodeInfos() fwk.NodeInfoLister       { return l }
func (l listers) StorageInfos() fwk.StorageInfoLister { return l }

func (l listers) IsPVCUsedByPods(key string) bool { return l.view.claimUsers[key] > 0 }

func (l listers) Get(name string) (fwk.NodeInfo, error) {
	if n, found := l.view.Node(name); found {
		return n.info, nil
	}
	return nil, fmt.Errorf("node %q not found", name)
}

func (l listers) List() ([]fwk.NodeInfo, error) { return l.view.shown.nodes, nil }

// HavePodsWithAffinityList serves scoring, which is never run here.
func (l listers) HavePodsWithAffinityList() ([]fwk.NodeInfo, error) { return l.List() }

func (l listers) HavePodsWithRequiredAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.view.shown.repelling, nil
}

func (l listers) HavePodsWithRequiredNonHostScopedAntiAffinityList() ([]fwk.NodeInfo, error) {
	return l.view.shown.repelling, nil
}

// csiNodes lends a node that is yet to get its CSI drivers those of a sibling.
type csiNodes struct {
	view *Snapshot
}

func (c csiNodes) CSINodes() fwk.CSINodeLister { return c }

func (c csiNodes) List() ([]*storagev1.CSINode, error) {
	return c.view.csiNodes.List(labels.Everything())
}

func (c csiNodes) Get(name string) (*storagev1.CSINode, error) {
	if n, found := c.view.Node(name); found && n.storageLike != "" && c.drivers(n.storageLike) > c.drivers(name) {
		name = n.storageLike
	}
	return c.view.csiNodes.Get(name)
}

func (c csiNodes) drivers(name string) int {
	if node, err := c.view.csiNodes.Get(name); err == nil {
		return len(node.Spec.Drivers)
	}
	return 0
}
