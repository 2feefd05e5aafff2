package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/internal/app/report"
)

// recoveryTimeout covers nodeweir's slowest recovery: it treats a target size as stale for two
// minutes, and then lists the groups within another minute.
const recoveryTimeout = 4 * time.Minute

// wantRecovery requires that nodeweir works fully again after the faults, with no restart.
func (r *run) wantRecovery() {
	r.checker.note("the faults are over")
	for _, spec := range pools {
		r.scale(spec.Name, spec.Max)
	}
	r.resetBackoffs()
	restarted := time.Now()
	r.eventually("every pod runs", func() error {
		if time.Since(restarted) > backoff {
			r.AwaitLoops(len(pools)) // The autoscaler grows one pool in each loop.
			r.resetBackoffs()
			restarted = time.Now()
		}
		return r.checkPodsRun()
	})
	r.wantMovesToRecover()
	r.StopAutoscaler()
	r.eventually("the certificate is renewed", r.checkCertificate)
	r.eventually("the guard vetoes a needless node", r.checkGuardVetoes)
	r.eventually("a node can be removed", r.checkNodeRemoval)
	r.eventually("the status can be read", r.checkStatus)
	r.eventually("no task fails", func() error {
		if failing := r.Metric("nodeweir_task_failing"); failing > 0 {
			return fmt.Errorf("%d tasks are failing", failing)
		}
		return nil
	})
}

func (r *run) eventually(what string, check func() error) {
	began := time.Now()
	var last error
	err := wait.PollUntilContextTimeout(r.ctx, 250*time.Millisecond, recoveryTimeout, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		r.fail(fmt.Errorf("%v after the faults, this is still not true: %s: %w", recoveryTimeout, what, last))
		r.t.FailNow()
	}
	r.t.Logf("%s: after %v", what, time.Since(began).Round(time.Second))
}

func (r *run) checkPodsRun() error {
	for _, spec := range pools {
		running := slices.DeleteFunc(r.Pods(spec.Name), func(pod *corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
		if len(running) != spec.Max {
			return fmt.Errorf("pool %s has %d running pods, want %d", spec.Name, len(running), spec.Max)
		}
	}
	return nil
}

// checkGuardVetoes asks for a node on behalf of a pod that already has one.
func (r *run) checkGuardVetoes() error {
	pod := r.Pods(shared)[0].DeepCopy()
	pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{}
	if r.Propose(shared, 1, pod) {
		return errors.New("it was allowed")
	}
	return nil
}

func (r *run) checkNodeRemoval() error {
	ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second)
	defer cancel()
	// An unconfirmed deletion blocks another deletion of that instance for a while, so every node is tried.
	var errs error
	for _, spec := range pools {
		for _, node := range r.Nodes(spec.Name) {
			before := r.Cloud.Fleet().Group(spec.Name).Target()
			err := r.deleteInstances(ctx, spec.Name, node.Spec.ProviderID)
			if err == nil && r.Cloud.Fleet().Group(spec.Name).Target() == before-1 {
				return nil
			}
			errs = errors.Join(errs, err)
		}
	}
	return errors.Join(errors.New("no target fell"), errs)
}

func (r *run) checkStatus() error {
	_, err := report.Load(r.ctx, r.Client, metav1.NamespaceSystem)
	return err
}

// resourceUsage is what a leak would raise.
type resourceUsage struct{ goroutines, heapMiB int }

func (r *run) resourceUsage() resourceUsage {
	// The GC goal follows the live heap, whereas the heap's size rises and falls with each cycle.
	return resourceUsage{r.Metric("go_goroutines"), r.Metric("go_memstats_next_gc_bytes") >> 20}
}

// wantNoLeak allows for what a process gains by being used: idle connections,
// at two goroutines each, and caches that fill once.
func (r *run) wantNoLeak(fresh resourceUsage) {
	// The autoscaler's expander client cannot be closed, so each restart of the embedded
	// autoscaler leaves nodeweir with one more open connection.
	abandoned := r.autoscalerRestarts
	limit := resourceUsage{fresh.goroutines + 30 + 3*abandoned, fresh.heapMiB + 16 + abandoned/4}
	r.eventually("goroutines and heap are back down", func() error {
		if now := r.resourceUsage(); now.goroutines > limit.goroutines || now.heapMiB > limit.heapMiB {
			return fmt.Errorf("%+v is beyond %+v", now, limit)
		}
		return nil
	})
	r.t.Logf("resource usage: %+v at the start, %+v at the end", fresh, r.resourceUsage())
}
