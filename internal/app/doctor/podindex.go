package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	operators "k8s.io/apimachinery/pkg/selection"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// A podIndex matches selectors without scanning every pod for each one. It tests only
// the pods that have the selector's rarest label, and caches the result for each selector.
type podIndex struct {
	byLabel    map[indexKey][]*pod
	bySelector map[[2]string]*matchedPods
}

// An indexKey is a label in a namespace. With anyValue it matches every value of
// the key, and with no key it matches the entire namespace.
type indexKey struct {
	namespace, key, value string
	anyValue              bool
}

func newPodIndex(pods []*pod) *podIndex {
	index := &podIndex{byLabel: map[indexKey][]*pod{}, bySelector: map[[2]string]*matchedPods{}}
	add := func(under indexKey, p *pod) { index.byLabel[under] = append(index.byLabel[under], p) }
	for _, p := range pods {
		add(indexKey{namespace: p.Namespace}, p)
		for key, value := range p.Labels {
			add(indexKey{namespace: p.Namespace, key: key, value: value}, p)
			add(indexKey{namespace: p.Namespace, key: key, anyValue: true}, p)
		}
	}
	return index
}

func (index *podIndex) match(namespace string, selector labels.Selector) *matchedPods {
	key := [2]string{namespace, selector.String()}
	if index.bySelector[key] == nil {
		matched := &matchedPods{byWorkload: map[ref][]*pod{}, missing: map[requestKey]string{}}
		for _, p := range index.candidates(namespace, selector) {
			if selector.Matches(labels.Set(p.Labels)) {
				matched.add(p)
			}
		}
		index.bySelector[key] = matched
	}
	return index.bySelector[key]
}

func (index *podIndex) candidates(namespace string, selector labels.Selector) []*pod {
	requirements, selectable := selector.Requirements()
	if !selectable {
		return nil
	}
	fewest := [][]*pod{index.byLabel[indexKey{namespace: namespace}]}
	for _, r := range requirements {
		var lists [][]*pod
		switch r.Operator() {
		case operators.Equals, operators.DoubleEquals, operators.In:
			for _, value := range r.Values().List() {
				lists = append(lists, index.byLabel[indexKey{namespace: namespace, key: r.Key(), value: value}])
			}
		case operators.Exists:
			lists = append(lists, index.byLabel[indexKey{namespace: namespace, key: r.Key(), anyValue: true}])
		default:
			continue
		}
		if total(lists) < total(fewest) {
			fewest = lists
		}
	}
	return slices.Concat(fewest...)
}

func total(lists [][]*pod) int {
	sum := 0
	for _, list := range lists {
		sum += len(list)
	}
	return sum
}

// matchedPods are the pods that a selector matches, grouped by how the HPA controller treats them.
type matchedPods struct {
	// all includes failed and terminating pods, whose usage the controller drops.
	all       []*pod
	succeeded []*pod
	// live are the pods that are neither finished nor terminating. workloads are the keys of
	// byWorkload, in the pods' order.
	live       []*pod
	workloads  []ref
	byWorkload map[ref][]*pod
	missing    map[requestKey]string
}

func (s *matchedPods) add(p *pod) {
	s.all = append(s.all, p)
	switch {
	case p.DeletionTimestamp != nil, p.Status.Phase == corev1.PodFailed:
	case p.Status.Phase == corev1.PodSucceeded:
		s.succeeded = append(s.succeeded, p)
	default:
		if s.byWorkload[p.workload] == nil {
			s.workloads = append(s.workloads, p.workload)
		}
		s.live, s.byWorkload[p.workload] = append(s.live, p), append(s.byWorkload[p.workload], p)
	}
}

// podsOf returns a target's live pods. A custom kind may own its pods indirectly, through any other
// kind. So if it owns none directly, it gets every matched pod except bare pods and the pods of Jobs.
func (s *matchedPods) podsOf(target ref) []*pod {
	if builtIn(target) || s.byWorkload[target] != nil {
		return s.byWorkload[target]
	}
	return slices.DeleteFunc(slices.Clone(s.live), func(p *pod) bool { return !s.belongs(p.workload, target) })
}

func (s *matchedPods) belongs(workload, target ref) bool {
	if builtIn(target) || s.byWorkload[target] != nil {
		return workload == target
	}
	return workload.kind != "Job" && workload.kind != "Pod"
}

func builtIn(target ref) bool { return target.kind == "Deployment" || target.kind == "StatefulSet" }

// A requestKey names the request that a utilization metric divides by. An empty
// container means every container.
type requestKey struct {
	resource  corev1.ResourceName
	container string
}

// describeMissing describes a pod that lacks the request, or returns "". One such
// pod is enough to fail the metric.
func (s *matchedPods) describeMissing(key requestKey) string {
	if _, known := s.missing[key]; !known {
		s.missing[key] = ""
		for _, p := range s.all {
			if fault := key.missingIn(p); fault != "" {
				s.missing[key] = fmt.Sprintf("pod %s %s", p.Name, fault)
				break
			}
		}
	}
	return s.missing[key]
}

func (k requestKey) missingIn(p *pod) string {
	if k.container == "" && resourcehelper.IsPodLevelRequestsSet(p.Pod) {
		if _, has := resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{})[k.resource]; !has {
			return fmt.Sprintf("requests no %s", k.resource)
		}
		return ""
	}
	sidecars := slices.DeleteFunc(slices.Clone(p.Spec.InitContainers), func(c corev1.Container) bool { return !podutil.IsRestartableInitContainer(&c) })
	found := false
	var without []string
	for _, c := range slices.Concat(p.Spec.Containers, sidecars) {
		if k.container != "" && k.container != c.Name {
			continue
		}
		found = true
		if _, has := c.Resources.Requests[k.resource]; !has {
			without = append(without, c.Name)
		}
	}
	switch {
	case !found:
		return "has no container " + k.container
	case len(without) > 0:
		return fmt.Sprintf("requests no %s for %s", k.resource, phrase.Named("container", without))
	}
	return ""
}
