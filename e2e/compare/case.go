// Package compare checks that nodeweir is never worse than Cluster Autoscaler alone. A seed
// generates a case: a cluster, its workloads and some faults. The case runs in real time against
// the released autoscaler with its built-in AWS provider, which is the baseline, and against
// nodeweir as the chart installs it. Evaluate then compares the pods' waits and the instances
// launched.
package compare

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/kubelet"
)

// Case is all that both sides are given. Its times count from the end of the autoscaler's first loop.
type Case struct {
	Seed int64
	// Observing installs nodeweir with expanderOnly and the guard in observe mode.
	Observing bool
	// UnneededTime, unless zero, shortens scale-down on both sides so that pools can empty.
	UnneededTime time.Duration
	// DaemonSet is whether a small DaemonSet runs on every node from the start.
	DaemonSet bool
	Teams     []Team
	// Steps are in the order of their times.
	Steps []Step
	// Duration is how long a run lasts if some pod is still waiting.
	Duration time.Duration
}

// Step is something that happens at a time.
type Step struct {
	At     time.Duration
	Action action
}

// Team is a workload, and the pools that only it runs on. Teams are evaluated separately, so that
// a gain for one cannot hide a loss for another.
type Team struct {
	Name string
	// Nodes is how many its main pool starts with, an hour old and full of its pods.
	Nodes       int
	PodsPerNode int
	// PodCPU is each pod's request.
	PodCPU string
	// Fallback adds a pool of larger instances, which least-waste takes second.
	Fallback bool
	// Managed makes its pools EKS node groups. Dedicated gives them a declared
	// taint, which its pods tolerate.
	Managed, Dedicated, Spot bool
	// SecondProfile has its pods name a scheduler profile other than the default.
	SecondProfile bool
	Boot          time.Duration

	// Feature, if set, is what new nodes get right only after Delay, which may be kubelet.Forever.
	Feature feature
	Delay   time.Duration
	// Declared is whether the group's tags declare the feature.
	Declared bool
	// FallbackDelayed is whether Delay also applies to the fallback pool.
	FallbackDelayed bool
}

// feature is a property of a node that decides whether a pod can run there.
type feature string

const (
	taint  feature = "taint"
	label  feature = "label"
	device feature = "device"
)

const (
	teamLabel = "example.com/team"
	// maxNodes is far above any need, so that it does not hide unneeded launches.
	maxNodes = 20
)

func (t Team) mainPool() string     { return t.Name + "-main" }
func (t Team) fallbackPool() string { return t.Name + "-fallback" }

func (t Team) poolNames() []string {
	if t.Fallback {
		return []string{t.mainPool(), t.fallbackPool()}
	}
	return []string{t.mainPool()}
}

// startup is how long a new instance takes to become usable, in a pool where it ever does.
func (t Team) startup() time.Duration {
	if t.Delay == kubelet.Forever {
		return t.Boot
	}
	return t.Boot + t.Delay
}

func (t Team) pools() []testenv.Pool {
	main := t.pool(t.mainPool(), t.Delay)
	main.Size, main.Spot = t.Nodes, t.Spot
	if !t.Fallback {
		return []testenv.Pool{main}
	}
	var late time.Duration
	if t.FallbackDelayed {
		late = t.Delay
	}
	fallback := t.pool(t.fallbackPool(), late)
	fallback.CPUs = 4
	return []testenv.Pool{main, fallback}
}

func (t Team) pool(name string, late time.Duration) testenv.Pool {
	pool := testenv.Pool{
		Spec:  sim.Spec{Name: name, Max: maxNodes, Managed: t.Managed, Labels: map[string]string{teamLabel: t.Name}},
		Nodes: kubelet.Behaviour{Boot: t.Boot},
	}
	if t.Dedicated {
		pool.Taints = []corev1.Taint{t.dedicatedTaint()}
	}
	switch t.Feature {
	case taint:
		pool.Nodes.Tainted = late
		if t.Declared {
			pool.Taints = append(pool.Taints, corev1.Taint{Key: kubelet.StartupTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule})
		}
	case label:
		pool.Nodes.LabelLate, pool.Nodes.Labels = late, map[string]string{kubelet.Label: "true"}
		if t.Declared {
			pool.Labels[kubelet.Label] = "true"
		}
	case device:
		pool.Nodes.DeviceLate, pool.Nodes.Allocatable = late, devices(t.PodsPerNode)
		if t.Declared {
			pool.Resources = devices(t.PodsPerNode)
		}
	}
	return pool
}

func (t Team) dedicatedTaint() corev1.Taint {
	return corev1.Taint{Key: "dedicated", Value: t.Name, Effect: corev1.TaintEffectNoSchedule}
}

func devices(count int) corev1.ResourceList {
	return corev1.ResourceList{kubelet.Device: *resource.NewQuantity(int64(count), resource.DecimalSI)}
}

// workload is the team's pods. They require the label or the device if needs names one.
func (t Team) workload(needs feature) testenv.Workload {
	name := t.Name
	if needs == label || needs == device {
		name += "-" + string(needs)
	}
	return testenv.Workload{Name: name, CPU: t.PodCPU, Adjust: func(pod *corev1.PodSpec) {
		container := &pod.Containers[0]
		pod.NodeSelector = map[string]string{teamLabel: t.Name}
		if needs == label {
			pod.NodeSelector[kubelet.Label] = "true"
		}
		if needs == device {
			container.Resources.Limits = devices(1)
		}
		if t.Dedicated {
			pod.Tolerations = []corev1.Toleration{{Key: t.dedicatedTaint().Key, Value: t.Name}}
		}
		if t.SecondProfile {
			pod.SchedulerName = controlplane.SecondProfile
		}
		// The host port gives each pod a node of its own in either pool, so launches are
		// comparable.
		if t.Fallback {
			container.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		}
	}}
}

func (t Team) String() string {
	facts := []string{fmt.Sprintf("initial size %d", t.Nodes), fmt.Sprintf("pods of %s, %d to a node", t.PodCPU, t.PodsPerNode), "boots in " + seconds(t.Boot)}
	add := func(applies bool, fact string) {
		if applies {
			facts = append(facts, fact)
		}
	}
	add(t.Fallback, "a fallback pool")
	add(t.Managed, "EKS managed")
	add(t.Spot, "spot")
	add(t.Dedicated, "a tolerated taint")
	add(t.SecondProfile, "a second scheduler profile")
	add(t.Feature != "", t.describeFeature())
	return t.Name + ": " + strings.Join(facts, "; ")
}

func (t Team) describeFeature() string {
	text := "an undeclared " + string(t.Feature)
	if t.Declared {
		text = "a declared " + string(t.Feature)
	}
	verb := "comes"
	if t.Feature == taint {
		verb = "lifts"
	}
	switch t.Delay {
	case 0:
		return text
	case kubelet.Forever:
		text += " that never " + verb
	default:
		text += " that " + verb + " after " + seconds(t.Delay)
	}
	if t.Fallback && !t.FallbackDelayed {
		text += ", in the main pool only"
	}
	return text
}

func (c Case) String() string {
	var lines []string
	if c.Observing {
		lines = append(lines, "nodeweir only observes, beside the built-in provider")
	}
	if c.UnneededTime != 0 {
		lines = append(lines, "a node is removed once unneeded for "+seconds(c.UnneededTime))
	}
	if c.DaemonSet {
		lines = append(lines, "a DaemonSet of "+daemonSetCPU+" runs everywhere")
	}
	for _, team := range c.Teams {
		lines = append(lines, team.String())
	}
	for _, step := range c.Steps {
		lines = append(lines, fmt.Sprintf("%6s  %s", seconds(step.At), step.Action))
	}
	return strings.Join(append(lines, fmt.Sprintf("%6s  the end", seconds(c.Duration))), "\n")
}

func (c Case) has(wanted action) bool {
	return slices.ContainsFunc(c.Steps, func(step Step) bool { return step.Action == wanted })
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.0f s", d.Seconds()) }
