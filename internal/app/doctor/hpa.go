package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"
)

// An hpa is a HorizontalPodAutoscaler with its target and the pods that it counts.
type hpa struct {
	*autoscalingv2.HorizontalPodAutoscaler
	now time.Time
	// err is why the target could not be read. It is nil if the target does not exist.
	err    error
	target target
	// selected are the pods that the target's selector matches. ownPods are the selected pods
	// that belong to the target, and are neither finished nor terminating.
	selected *matchedPods
	ownPods  []*pod
	metrics  []metric
}

// A target is what an HPA scales.
type target struct {
	ref      ref
	meta     metav1.ObjectMeta
	replicas int32
	selector labels.Selector
}

// eachHPA returns a check that applies test to every HPA. The test returns nil
// for an HPA with no problem.
func eachHPA(test func(*hpa) *Finding) func(*snapshot) ([]Finding, error) {
	return func(s *snapshot) ([]Finding, error) {
		if len(s.hpas.items) > 0 && s.pods.err != nil {
			return nil, s.pods.err
		}
		var findings []Finding
		err := s.hpas.err
		for _, h := range s.hpas.items {
			// A target of zero replicas turns its HPA off.
			if err = cmp.Or(err, h.err); h.target.replicas == 0 {
				continue
			}
			if finding := test(h); finding != nil {
				finding.Object = h.ref().String()
				if finding.ExcessReplicas == nil {
					finding.ExcessReplicas = h.excess(h.target.replicas - h.justifiedReplicas())
				}
				findings = append(findings, *finding)
			}
		}
		return findings, err
	}
}

func (s *snapshot) resolveHPAs(ctx context.Context, client kubernetes.Interface) {
	listed := s.listedTargets()
	listErrs := map[string]error{"Deployment": s.deployments.err, "StatefulSet": s.statefulSets.err}
	resources := map[string]listResult[metav1.APIResource]{}
	var fetching errgroup.Group
	fetching.SetLimit(concurrentRequests)
	for _, h := range s.hpas.items {
		to := h.Spec.ScaleTargetRef
		name := ref{to.Kind, h.Namespace, to.Name}
		if err, isListed := listErrs[to.Kind]; isListed && strings.HasPrefix(to.APIVersion, "apps/") {
			h.target, h.err = listed[name], err
			continue
		}
		if _, known := resources[to.APIVersion]; !known {
			resources[to.APIVersion] = resourcesOf(ctx, client, to.APIVersion)
		}
		served := resources[to.APIVersion]
		fetching.Go(func() error {
			if h.target, h.err = fetchTarget(ctx, client, name, to.APIVersion, served); h.err != nil {
				h.err = fmt.Errorf("cannot read %s: %w", name, h.err)
			}
			if apierrors.IsNotFound(h.err) {
				h.err = nil
			}
			return nil
		})
	}
	_ = fetching.Wait() // Each error is stored with its HPA.

	index := newPodIndex(s.pods.items)
	for _, h := range s.hpas.items {
		if h.target.replicas > 0 {
			h.selected = index.match(h.Namespace, h.target.selector)
			h.ownPods, h.metrics = h.selected.podsOf(h.target.ref), metricsOf(h.HorizontalPodAutoscaler)
		}
	}
}

func (s *snapshot) listedTargets() map[ref]target {
	targets := map[ref]target{}
	add := func(kind string, meta metav1.ObjectMeta, replicas *int32, selector *metav1.LabelSelector) {
		// The API server has validated the selector.
		if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
			name := ref{kind, meta.Namespace, meta.Name}
			targets[name] = target{name, meta, ptr.Deref(replicas, 1), parsed}
		}
	}
	for _, d := range s.deployments.items {
		add("Deployment", d.ObjectMeta, d.Spec.Replicas, d.Spec.Selector)
	}
	for _, set := range s.statefulSets.items {
		add("StatefulSet", set.ObjectMeta, set.Spec.Replicas, set.Spec.Selector)
	}
	return targets
}

func resourcesOf(ctx context.Context, client kubernetes.Interface, apiVersion string) listResult[metav1.APIResource] {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	served, err := client.Discovery().ServerResourcesForGroupVersionWithContext(ctx, cmp.Or(apiVersion, "v1"))
	if err != nil {
		return listResult[metav1.APIResource]{err: err}
	}
	return listResult[metav1.APIResource]{items: served.APIResources}
}

// fetchTarget reads a target of any kind as the HPA controller does, through its scale.
func fetchTarget(ctx context.Context, client kubernetes.Interface, name ref, apiVersion string, served listResult[metav1.APIResource]) (target, error) {
	i := slices.IndexFunc(served.items, func(r metav1.APIResource) bool { return r.Kind == name.kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return target{}, served.err
	}
	prefix := "/api/v1"
	if strings.Contains(apiVersion, "/") {
		prefix = "/apis/" + apiVersion
	}
	var object metav1.PartialObjectMetadata
	var scale autoscalingv1.Scale
	get := func(into any, subresource ...string) error {
		body, err := client.Discovery().RESTClient().Get().AbsPath(prefix).SetHeader("Accept", "application/json").Timeout(requestTimeout).
			Namespace(name.namespace).Resource(served.items[i].Name).Name(name.name).SubResource(subresource...).DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(body, into)
	}
	if err := cmp.Or(get(&object), get(&scale, "scale")); err != nil {
		return target{}, err
	}
	selector, err := labels.Parse(scale.Status.Selector)
	if err != nil || selector.Empty() {
		selector = labels.Nothing() // The HPA's own conditions report this.
	}
	return target{name, object.ObjectMeta, scale.Spec.Replicas, selector}, nil
}

func (h *hpa) ref() ref { return ref{"HorizontalPodAutoscaler", h.Namespace, h.Name} }

func (h *hpa) minReplicas() int32 { return ptr.Deref(h.Spec.MinReplicas, 1) }

// justifiedReplicas returns how many replicas the metrics call for, counting only the
// target's own running pods. With no measured metric, it returns the minimum.
func (h *hpa) justifiedReplicas() int32 {
	replicas := h.minReplicas()
	for _, m := range h.metrics {
		if m.known {
			replicas = max(replicas, m.proposal(h.measuredPods(m)))
		}
	}
	return replicas
}

// measuredPods returns how many of the target's pods a metric is averaged over.
func (h *hpa) measuredPods(m metric) int32 {
	if m.multipliedBy == allReplicas {
		return h.target.replicas
	}
	var pods int32
	for _, p := range h.ownPods {
		if p.ready || m.multipliedBy == runningPods && p.Status.Phase == corev1.PodRunning {
			pods++
		}
	}
	return pods
}

// excess describes a number of replicas, each with the average requests of the target's pods.
func (h *hpa) excess(replicas int32) *ExcessReplicas {
	excess := &ExcessReplicas{Replicas: max(replicas, 0)}
	if len(h.ownPods) == 0 {
		return excess
	}
	for _, p := range h.ownPods {
		requests := resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{})
		excess.MilliCPU += requests.Cpu().MilliValue()
		excess.MemoryBytes += requests.Memory().Value()
	}
	share := float64(excess.Replicas) / float64(len(h.ownPods))
	excess.MilliCPU, excess.MemoryBytes = int64(math.Round(float64(excess.MilliCPU)*share)), int64(math.Round(float64(excess.MemoryBytes)*share))
	return excess
}
