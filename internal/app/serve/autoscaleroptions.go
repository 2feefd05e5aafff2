package serve

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeweir/nodeweir/internal/status"
)

// scaleDownFlags are the autoscaler's flags that say when a node may go, with their keys in the status.
var scaleDownFlags = map[string]string{
	"scale-down-utilization-threshold":     status.ScaleDownUtilizationThreshold,
	"scale-down-gpu-utilization-threshold": status.ScaleDownGPUUtilizationThreshold,
	"scale-down-unneeded-time":             status.ScaleDownUnneededTime,
	"scale-down-unready-time":              status.ScaleDownUnreadyTime,
	"scale-down-delay-after-add":           status.ScaleDownDelayAfterAdd,
	"scale-down-delay-type-local":          status.ScaleDownDelayTypeLocal,
	"ignore-daemonsets-utilization":        status.IgnoreDaemonSetsUtilization,
}

// autoscalerOptions returns the autoscaler's scale-down flags. pod is nil until it has been read.
func autoscalerOptions(pod *corev1.Pod) map[string]string {
	if pod == nil {
		return nil
	}
	options := map[string]string{}
	for flag, key := range scaleDownFlags {
		if value := flagOf(pod, flag); value != "" {
			options[key] = value
		}
	}
	return options
}

func (s *server) unneededTime() (_ time.Duration, known bool) {
	given, err := time.ParseDuration(autoscalerOptions(s.pod.Load())[status.ScaleDownUnneededTime])
	return max(0, given), err == nil
}
