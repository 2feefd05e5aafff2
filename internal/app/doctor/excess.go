package doctor

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
)

// PodList lets a caller that lists the pods itself use some of the checks. In a large
// cluster, listing pods takes most of a command's time. The zero value is empty.
type PodList struct{ pods []*pod }

// Add strips a pod, and keeps it.
func (l *PodList) Add(full *corev1.Pod) { l.pods = append(l.pods, newPod(full)) }

// Workload names a pod's Deployment or other controller, or else the pod itself.
func Workload(pod *corev1.Pod) string { return workloadOf(pod).String() }

// Excess is what makes a cluster larger than its load requires.
type Excess struct {
	// HPAs has the findings about HPAs that keep replicas, by the Workload that they scale.
	HPAs map[string]Finding
	// IsStartupTaint reports whether a node should lose the taint once it has started.
	// IsDeclaredStartupTaint reports whether the autoscaler also treats it as a startup taint.
	IsStartupTaint, IsDeclaredStartupTaint func(corev1.Taint) bool
}

// Excess runs the checks of HPAs. The error says what they could not read.
func (l *PodList) Excess(ctx context.Context, client kubernetes.Interface, now time.Time) (Excess, error) {
	s := &snapshot{now: now, pods: listResult[*pod]{items: l.pods}}
	var lists sync.WaitGroup
	s.listWorkloads(ctx, client, &lists)
	lists.Wait()
	s.findComponents()
	s.resolveHPAs(ctx, client)

	targets := map[string]string{}
	for _, h := range s.hpas.items {
		targets[h.ref().String()] = h.target.ref.String()
	}
	excess := Excess{HPAs: map[string]Finding{}, IsStartupTaint: s.isStartupTaint, IsDeclaredStartupTaint: s.isDeclaredStartupTaint}
	var unread error
	for _, c := range checks {
		if !strings.HasPrefix(c.name, "hpa-") {
			continue
		}
		findings, err := c.run(s)
		unread = cmp.Or(unread, err)
		for _, f := range findings {
			// Several findings may be about the same replicas.
			if worst, found := excess.HPAs[targets[f.Object]]; f.ExcessReplicas.Replicas > 0 && (!found || f.ExcessReplicas.Replicas > worst.ExcessReplicas.Replicas) {
				excess.HPAs[targets[f.Object]] = f
			}
		}
	}
	return excess, unread
}
