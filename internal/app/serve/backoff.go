package serve

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/backoff"
)

const autoscalerStatusName = "cluster-autoscaler-status"

func (s *server) backoffTask() task {
	// lastRead stands in for a read that fails, until the Tracker finds it stale.
	var lastRead string
	run := func(ctx context.Context) error {
		if s.pod.Load() == nil {
			pod, err := s.readOwnPod(ctx)
			if err != nil {
				return err
			}
			s.pod.Store(pod)
		}
		pod := s.pod.Load()
		text, err := s.autoscalerStatus(ctx, cmp.Or(flagOf(pod, "status-config-map-name"), autoscalerStatusName))
		if err == nil {
			lastRead = text
		}
		return cmp.Or(err, s.backoffs.Observe(lastRead, backoffDurations(pod), time.Now()))
	}
	return task{
		name: "backoff", interval: 5 * time.Second, run: run,
		effect: "a pool that is in the autoscaler's backoff is not shown as such", fix: checkConfigMap(autoscalerStatusName),
	}
}

// autoscalerStatus looks in nodeweir's namespace, and then in the autoscaler's default one. It
// is no fault to find none, since the autoscaler may be told not to write it.
func (s *server) autoscalerStatus(ctx context.Context, name string) (string, error) {
	found, err := s.client.CoreV1().ConfigMaps(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		found, err = s.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return "", nil
		}
	}
	if err != nil {
		return "", fmt.Errorf("read the autoscaler's status: %w", err)
	}
	return found.Data["status"], nil
}

func backoffDurations(pod *corev1.Pod) backoff.Durations {
	durations := backoff.Defaults
	for flag, duration := range map[string]*time.Duration{
		"initial-node-group-backoff-duration": &durations.Initial,
		"max-node-group-backoff-duration":     &durations.Max,
		"node-group-backoff-reset-timeout":    &durations.Reset,
	} {
		if given, err := time.ParseDuration(flagOf(pod, flag)); err == nil && given >= time.Second {
			*duration = given
		}
	}
	return durations
}

func (s *server) describeBackoffs(current *status.Status) {
	for i := range current.Pools {
		p := &current.Pools[i]
		if p.Backoff = s.backoffs.Of(p.ID); p.Backoff != nil {
			p.Backoff.Cause = phrase.Safe(p.Backoff.Cause)
			p.Warnings = append(p.Warnings, condition.New(condition.ScaleUpBackoff, p.Backoff.String(),
				"resolve that error, or add a pool of another instance type or zone for the same pods"))
		}
	}
}
