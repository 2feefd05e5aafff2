// Package kubelet fakes the kubelets of a cloud's instances, and the controllers that clean up
// after them. A running instance becomes a Node, a pod bound to it runs, and both are deleted when
// the instance terminates.
package kubelet

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

const (
	// Forever is a delay that lasts until the Behaviour is replaced.
	Forever = time.Duration(math.MaxInt64)
	// StartupTaint is the key of the taint that a new Node may carry for a while.
	StartupTaint = "example.com/agent-not-ready"
	// Label is the key of the label that a Node may gain late.
	Label = "example.com/nvme"
	// Device is the resource that an instance may advertise late.
	Device corev1.ResourceName = "example.com/fpga"

	period = 100 * time.Millisecond
)

// Behaviour is how the instances of a group come up. With the zero value they
// register at once, ready for pods.
type Behaviour struct {
	// Boot is the time from an instance's launch until its Node is created, already Ready.
	Boot time.Duration
	// Tainted is how long a new Node carries StartupTaint, whether or not its group declares that.
	Tainted time.Duration
	// LabelLate is how long a new Node hides its Label.
	LabelLate time.Duration
	// DeviceLate is how long a new Node hides its Device.
	DeviceLate time.Duration
	// AttachLimit, unless zero, is how many volumes a Node can attach.
	AttachLimit int32
	// Labels are those that a Node has although its group does not declare them.
	Labels map[string]string
	// Allocatable overrides, or adds to, what the instance would offer.
	Allocatable corev1.ResourceList
}

// Instance is a running VM.
type Instance struct {
	Name, Group string
	Launched    time.Time
	// Node is what its kubelet would register, with no label or device delayed.
	Node func() *corev1.Node
}

// InstanceLister lists the instances that run now.
type InstanceLister func(context.Context) ([]Instance, error)

// Fleet lists the instances of a simulated cloud.
func Fleet(cloud sim.Cloud) InstanceLister {
	return func(context.Context) ([]Instance, error) {
		var instances []Instance
		for _, group := range cloud.Fleet().Groups() {
			for _, instance := range group.Instances {
				if instance.Phase == sim.Running {
					node := func() *corev1.Node { return cloud.Node(instance) }
					instances = append(instances, Instance{instance.Name, instance.Group, instance.Since, node})
				}
			}
		}
		return instances, nil
	}
}

// Kubelets are the kubelets of all instances.
type Kubelets struct {
	instances InstanceLister
	plane     *controlplane.ControlPlane
	pods      listers.PodLister
	// joined holds, by instance name, the Nodes that exist.
	joined map[string]*joinedNode

	mu         sync.Mutex
	behaviours map[string]Behaviour
	err        error
}

// New returns kubelets that do nothing until a control plane runs their Component.
func New(instances InstanceLister) *Kubelets {
	return &Kubelets{instances: instances, joined: map[string]*joinedNode{}, behaviours: map[string]Behaviour{}}
}

// Set replaces a group's behaviour. A shorter delay also applies to instances that are already
// waiting. A delay that has passed does not start again.
func (k *Kubelets) Set(group string, behaviour Behaviour) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.behaviours[group] = behaviour
}

// Err is the error of the latest sync. Each sync retries everything.
func (k *Kubelets) Err() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.err
}

// Component is a controlplane.Component.
func (k *Kubelets) Component(ctx context.Context, plane *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	k.plane, k.pods = plane, factory.Core().V1().Pods().Lister()
	return func() { wait.UntilWithContext(ctx, k.syncAll, period) }, nil
}

func (k *Kubelets) syncAll(ctx context.Context) {
	err := errors.Join(k.syncNodes(ctx), k.syncPods(ctx))
	k.mu.Lock()
	defer k.mu.Unlock()
	k.err = err
}

func (k *Kubelets) behaviour(group string) Behaviour {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.behaviours[group]
}
