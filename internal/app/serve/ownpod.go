package serve

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// readOwnPod reads nodeweir's own pod, to find the flags of an autoscaler in the same pod, since the
// protocol carries none. It returns an empty Pod if nodeweir runs outside a pod.
func (s *server) readOwnPod(ctx context.Context) (*corev1.Pod, error) {
	pod, err := s.client.CoreV1().Pods(s.namespace).Get(ctx, s.replica, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Pod{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the autoscaler's flags from this pod: %w", err)
	}
	return pod, nil
}

// flagOf returns the last value that a container of the pod gives a flag, or "". A bare flag is "true".
func flagOf(pod *corev1.Pod, name string) string {
	flag := regexp.MustCompile(`--` + strings.ReplaceAll(name, "-", "[-_]") + `(?:[= ]["']?([^-\s"'][^\s"']*)|\s|$)`)
	for _, container := range pod.Spec.Containers {
		if given := flag.FindAllStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " "), -1); len(given) > 0 {
			return cmp.Or(given[len(given)-1][1], "true")
		}
	}
	return ""
}
