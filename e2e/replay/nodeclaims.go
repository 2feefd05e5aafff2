package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

// providerPrefix starts the provider IDs that the kwok provider makes up. The node's name follows it.
const providerPrefix = "kwok://"

// nodeClaimCloud keeps an instance in the simulated cloud for each NodeClaim that Karpenter
// has launched. Its nodes then boot, and are billed, by the same code as the other subjects'.
type nodeClaimCloud struct {
	*awssim.Cloud

	mu sync.Mutex
	// labels holds the labels of every NodeClaim launched so far, by the name of its instance.
	labels   map[string]map[string]string
	failures error
}

func newNodeClaimCloud(aws *awssim.Cloud) *nodeClaimCloud {
	return &nodeClaimCloud{Cloud: aws, labels: map[string]map[string]string{}}
}

// Node has the provider ID and the taint that Karpenter expects of a node that is registering.
func (c *nodeClaimCloud) Node(instance sim.Instance) *corev1.Node {
	node := c.Cloud.Node(instance)
	c.mu.Lock()
	defer c.mu.Unlock()
	if labels, isKarpenters := c.labels[instance.Name]; isKarpenters {
		node.Name, node.Spec.ProviderID = instance.Name, providerPrefix+instance.Name
		node.Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/unregistered", Effect: corev1.TaintEffectNoExecute}}
		maps.Copy(node.Labels, labels)
	}
	return node
}

func (c *nodeClaimCloud) component(client dynamic.Interface) controlplane.Component {
	return func(ctx context.Context, _ *controlplane.ControlPlane, _ informers.SharedInformerFactory) (func(), error) {
		informer := dynamicinformer.NewFilteredDynamicInformer(client, nodeClaims, "", 0, nil, nil).Informer()
		_, err := informer.AddEventHandler(eventHandler(c.launch, c.terminate))
		return func() { informer.RunWithContext(ctx) }, err
	}
}

func (c *nodeClaimCloud) launch(claim *unstructured.Unstructured) {
	pool, instance := instanceOf(claim)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, launched := c.labels[instance]; launched || instance == "" {
		return
	}
	c.labels[instance] = claim.GetLabels()
	if !c.Fleet().Update(pool, func(group *sim.Group) { group.Order(instance) }) {
		c.failures = errors.Join(c.failures, fmt.Errorf("NodeClaim %s is for %q, which is not in the catalogue", claim.GetName(), pool))
	}
}

func (c *nodeClaimCloud) terminate(claim *unstructured.Unstructured) {
	pool, instance := instanceOf(claim)
	c.Fleet().Update(pool, func(group *sim.Group) { group.Delete(instance) })
}

func (c *nodeClaimCloud) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failures
}

// instanceOf returns an empty instance name until the NodeClaim is launched.
func instanceOf(claim *unstructured.Unstructured) (pool, instance string) {
	providerID, _, _ := unstructured.NestedString(claim.Object, "status", "providerID")
	labels := claim.GetLabels()
	zone := strings.TrimPrefix(labels[corev1.LabelTopologyZone], awssim.Region)
	return poolName(labels[corev1.LabelInstanceTypeStable], zone), strings.TrimPrefix(providerID, providerPrefix)
}

// eventHandler calls changed for an object that was added or updated, and deleted for one that is gone.
func eventHandler[T any](changed, deleted func(T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(T)) },
		UpdateFunc: func(_, object any) { changed(object.(T)) },
		DeleteFunc: func(object any) {
			if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = tombstone.Obj
			}
			deleted(object.(T))
		},
	}
}
