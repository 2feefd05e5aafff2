package replay

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
)

// recorder measures a run, and writes its timeline.
type recorder struct {
	cloud    sim.Cloud
	timeline io.Writer
	nodes    corelisters.NodeLister
	pods     corelisters.PodNamespaceLister
	tracker  *podTracker

	midnight, sampled time.Time
	// state is the timeline's latest line about the cluster.
	state string
	bill  bill
	// lag is the most that a sample was late.
	lag time.Duration
}

// component is a controlplane.Component.
func (r *recorder) component(_ context.Context, _ *controlplane.ControlPlane, factory informers.SharedInformerFactory) (func(), error) {
	core := factory.Core().V1()
	r.nodes, r.pods = core.Nodes().Lister(), core.Pods().Lister().Pods(testenv.Namespace)
	_, err := core.Pods().Informer().AddEventHandler(cache.FilteringResourceEventHandler{
		FilterFunc: func(object any) bool {
			name, err := cache.DeletionHandlingObjectToName(object)
			return err == nil && name.Namespace == testenv.Namespace
		},
		Handler: eventHandler(
			func(pod *corev1.Pod) { r.tracker.observe(pod, time.Now()) },
			func(pod *corev1.Pod) { r.tracker.observeDeletion(pod, r.nodeExists(pod.Spec.NodeName), time.Now()) },
		),
	})
	return func() {}, err
}

func (r *recorder) nodeExists(name string) bool {
	_, err := r.nodes.Get(name)
	return err == nil
}

// begin starts the day.
func (r *recorder) begin() {
	r.midnight = time.Now()
	r.sampled = r.midnight
	r.tracker.begin(r.midnight)
}

// sample charges for the time since the last sample.
func (r *recorder) sample() {
	now := time.Now()
	elapsed := now.Sub(r.sampled)
	r.sampled, r.lag = now, max(r.lag, elapsed-tick)

	requested, pending := r.placements()
	var fleet []instanceUse
	var sizes []string
	for _, group := range r.cloud.Fleet().Groups() {
		instanceType, inCatalogue := poolTypes[group.Spec.Name]
		if !inCatalogue || len(group.Instances) == 0 {
			continue
		}
		sizes = append(sizes, fmt.Sprintf("%s=%d", group.Spec.Name, len(group.Instances)))
		for _, instance := range group.Instances {
			node := r.cloud.Node(instance).Name
			fleet = append(fleet, instanceUse{instanceType, r.nodeExists(node), requested[node]})
		}
	}
	r.bill.add(charge(fleet, inHours(elapsed)))

	hourly := charge(fleet, 1)
	state := fmt.Sprintf("$%.2f an hour, $%.2f needed; %d pending; %s", hourly.total(), hourly.needed, pending, strings.Join(sizes, " "))
	if state != r.state {
		r.state = state
		r.note(state)
	}
}

// placements sums the workloads' requests by node, and counts the pods that have no node.
func (r *recorder) placements() (requested map[string]resources, pending int) {
	requested = map[string]resources{}
	pods, _ := r.pods.List(labels.Everything()) // A lister's List cannot fail.
	for _, pod := range pods {
		if node := pod.Spec.NodeName; node == "" {
			pending++
		} else if occupiesNode(pod) {
			requests := pod.Spec.Containers[0].Resources.Requests
			requested[node] = requested[node].plus(resources{int(requests.Cpu().MilliValue()), int(requests.Memory().Value() >> 20)})
		}
	}
	return requested, pending
}

// launches counts the instances that were launched since midnight.
func (r *recorder) launches() int {
	count := 0
	for _, group := range r.cloud.Fleet().Groups() {
		for _, launch := range group.Launches {
			if launch.At.After(r.midnight) {
				count++
			}
		}
	}
	return count
}

// note writes a line with the real time, which the programs' logs go by, and the hour of the day.
func (r *recorder) note(line string) {
	fmt.Fprintf(r.timeline, "%s %5.2fh  %s\n", time.Now().Format(time.TimeOnly), inHours(time.Since(r.midnight)), line)
}
