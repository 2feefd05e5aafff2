package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/app/report"
)

// patience covers nodeweir's slowest way back: it disbelieves a target for two
// minutes, and then lists the groups within another.
const patience = 4 * time.Minute

// wantRecovery demands that the nodeweir which lived through the faults does
// its whole job again, with no restart.
func (r *run) wantRecovery() {
	r.audit.note("the faults are over")
	for _, spec := range pools {
		r.scale(spec.Name, spec.Max)
	}
	r.endBackoffs()
	restarted := time.Now()
	r.eventually("every pod runs", func() error {
		if time.Since(restarted) > backoff {
			r.AwaitLoops(len(pools)) // However slow the machine, each pool gets its turn.
			r.endBackoffs()
			restarted = time.Now()
		}
		return r.unmetNeed()
	})
	r.StopAutoscaler()
	r.eventually("the certificate is renewed", r.certificateFault)
	r.eventually("the guard vetoes a needless node", r.guardFault)
	r.eventually("a node can be removed", r.removalFault)
	r.eventually("the status can be read", r.statusFault)
	r.eventually("no task fails", func() error {
		if failing := r.Metric("nodeweir_task_failing"); failing > 0 {
			return fmt.Errorf("%d do", failing)
		}
		return nil
	})
}

func (r *run) eventually(what string, fault func() error) {
	began := time.Now()
	for err := fault(); err != nil; err = fault() {
		if time.Since(began) > patience {
			r.fail(fmt.Errorf("%v after the faults, it is still not so that %s: %w", patience, what, err))
		}
		if !pause(r.ctx, 250*time.Millisecond) {
			r.t.FailNow()
		}
	}
	r.t.Logf("%s: after %v", what, time.Since(began).Round(time.Second))
}

func (r *run) unmetNeed() error {
	for _, spec := range pools {
		running := slices.DeleteFunc(r.Pods(spec.Name), func(pod *corev1.Pod) bool {
			return pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil
		})
		if len(running) != spec.Max {
			return fmt.Errorf("%d of pool %s's %d do", len(running), spec.Name, spec.Max)
		}
	}
	return nil
}

// guardFault asks for a node on behalf of a pod that already has one.
func (r *run) guardFault() error {
	pod := r.Pods(shared)[0].DeepCopy()
	pod.Spec.NodeName, pod.Status = "", corev1.PodStatus{}
	if r.Propose(shared, 1, pod) {
		return errors.New("it was allowed")
	}
	return nil
}

func (r *run) removalFault() error {
	ctx, cancel := context.WithTimeout(r.ctx, 30*time.Second)
	defer cancel()
	// An unconfirmed deletion bars another of the same instance for a while.
	var faults error
	for _, spec := range pools {
		for _, node := range r.Nodes(spec.Name) {
			before := r.Cloud.Fleet().Group(spec.Name).Target()
			err := r.deleteInstances(ctx, spec.Name, node.Spec.ProviderID)
			if err == nil && r.Cloud.Fleet().Group(spec.Name).Target() == before-1 {
				return nil
			}
			faults = errors.Join(faults, err)
		}
	}
	return errors.Join(errors.New("no target fell"), faults)
}

func (r *run) statusFault() error {
	_, err := report.Load(r.ctx, r.Client, metav1.NamespaceSystem)
	return err
}

// footprint is what a leak would raise.
type footprint struct{ goroutines, heapMiB int }

func (r *run) footprint() footprint {
	// The collector's goal follows the live heap, where the heap itself saws up and down.
	return footprint{r.Metric("go_goroutines"), r.Metric("go_memstats_next_gc_bytes") >> 20}
}

// wantFlat allows for what a process gains by being used: idle connections,
// at two goroutines each, and caches that fill once.
func (r *run) wantFlat(fresh footprint) {
	// The autoscaler's expander client cannot be closed, so each restart of the
	// thin loop leaves nodeweir a live connection to serve.
	abandoned := r.autoscalerRestarts
	limit := footprint{fresh.goroutines + 30 + 3*abandoned, fresh.heapMiB + 16 + abandoned/4}
	r.eventually("goroutines and heap are back down", func() error {
		if now := r.footprint(); now.goroutines > limit.goroutines || now.heapMiB > limit.heapMiB {
			return fmt.Errorf("%+v is beyond %+v", now, limit)
		}
		return nil
	})
	r.t.Logf("footprint: %+v at the start, %+v at the end", fresh, r.footprint())
}
