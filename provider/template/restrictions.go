package template

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/lifecycle"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// A restriction may be put to the test firstBackoff after nodes last showed it.
	// The wait doubles with each test that bears it out.
	firstBackoff   = 15 * time.Minute
	longestBackoff = 24 * time.Hour
	// seenPrecision keeps a restriction that holds from being saved every second.
	seenPrecision = 5 * time.Minute
	// sameOrder is how far apart the instances of one increase may appear.
	sameOrder = time.Minute
)

// Restrictions are the ways in which real nodes take fewer pods than the cloud's
// word suggests. A wrong one would keep a pool from ever getting the node that
// disproves it, so after a while a pod with nowhere else to go gets one to try.
type Restrictions struct {
	Taints           []corev1.Taint        `json:"taints,omitempty"`
	MissingLabels    []string              `json:"missingLabels,omitempty"`
	MissingResources []corev1.ResourceName `json:"missingResources,omitempty"`
	// Seen is about when nodes last bore them out.
	Seen time.Time `json:"seen"`
	// Since is set if they hold only for nodes ordered from then on.
	Since time.Time `json:"since,omitzero"`
	// Retries counts the tests that have borne them out.
	Retries int `json:"retries,omitempty"`
	// Lapsed reports that another test is due.
	Lapsed bool `json:"lapsed,omitempty"`
	// Unused reports that the node that showed them never took a pod.
	Unused bool `json:"unused,omitempty"`
}

func (r Restrictions) retryAt() time.Time {
	const enoughDoublings = 7
	return r.Seen.Add(min(firstBackoff<<min(max(r.Retries, 0), enoughDoublings), longestBackoff))
}

func (r Restrictions) empty() bool {
	return len(r.Taints)+len(r.MissingLabels)+len(r.MissingResources) == 0
}

func (r Restrictions) applyTo(node *corev1.Node) {
	addTaints(node, r.Taints)
	for _, key := range r.MissingLabels {
		delete(node.Labels, key)
	}
	for _, resource := range r.MissingResources {
		delete(node.Status.Capacity, resource)
		delete(node.Status.Allocatable, resource)
	}
}

// learnRestrictions drops those that the witnesses contradict, and adds what the
// newest to have come up shows.
func (s *Record) learnRestrictions(p *pool.Pool, all []witness, now time.Time) {
	s.Restrictions, s.Suspected = s.Restrictions.upheldBy(all), s.Suspected.upheldBy(all)
	r := &s.Restrictions
	if slices.ContainsFunc(orderedSince(all, r.Since), func(w witness) bool { return w.working && !w.Failed && w.Phase == lifecycle.Ready }) && !r.empty() {
		r.Seen, r.Unused = slices.MaxFunc([]time.Time{r.Seen, now.Truncate(seenPrecision).UTC()}, time.Time.Compare), false
	}
	newest := slices.IndexFunc(all, func(w witness) bool { return w.teaches && (w.Failed || !w.StartedAt.IsZero()) })
	if newest < 0 {
		return
	}
	w := all[newest]
	shown := shortfallOf(w, s.unrestricted(p))
	if known := r.items(); known.Intersection(shown).Len() > 0 && !w.OrderedAt.Before(r.retryAt()) {
		r.Seen, r.Retries, r.Unused = now.UTC(), r.Retries+1, w.useless()
	}

	// The autoscaler alone would believe one node about its taints and labels, but
	// would try another if it took the node for unready. So does nodeweir, and it
	// takes two failed orders in a row to outweigh older nodes that are sound.
	certain := keep(shown, func(item restriction) bool {
		return !item.mayBeSickness() && !cluster.HasTaint(w.LateTaints, item.taint) && item.upheldBy(all)
	})
	failed := w.Failed || w.useless()
	if failed && !s.Suspected.empty() && w.OrderedAt.After(s.Suspected.Seen) {
		certain, r.Since = certain.Union(s.Suspected.items()), s.Suspected.Since
		s.Suspected = Restrictions{}
	}
	known := r.items()
	doubtful := shown.Difference(known).Difference(certain)
	if !known.IsSuperset(certain) {
		*r = Restrictions{Seen: now.UTC(), Since: r.Since, Unused: w.useless() && len(doubtful) == 0}.with(known.Union(certain))
	}
	if failed && s.Suspected.empty() {
		s.Suspected = Restrictions{Seen: now.UTC(), Since: w.OrderedAt.Add(-sameOrder).UTC()}.with(doubtful).upheldBy(all)
	}
}

// upheldBy drops each restriction that a single witness contradicts.
func (r Restrictions) upheldBy(all []witness) Restrictions {
	if !r.Since.IsZero() {
		// These may be taints that come in the course of starting.
		all = slices.DeleteFunc(orderedSince(all, r.Since), func(w witness) bool { return w.Phase == lifecycle.Starting })
	}
	known := r.items()
	upheld := keep(known, func(item restriction) bool { return item.upheldBy(all) })
	if len(upheld) < len(known) {
		r = Restrictions{Seen: r.Seen}
	}
	return r.with(upheld)
}

// restriction is one taint, or one label or device that is missing.
type restriction struct {
	taint  corev1.Taint
	label  string
	device corev1.ResourceName
}

// shortfallOf lists the ways in which a node came up short of a template. What
// it lacks counts only once it has had its time.
func shortfallOf(w witness, template *corev1.Node) sets.Set[restriction] {
	shown := sets.New[restriction]()
	for _, taint := range slices.Concat(w.Initial.Spec.Taints, w.LateTaints) {
		if !cluster.HasExactTaint(template, taint) && (cluster.HasTaint(w.StuckTaints, taint) || !cluster.IsTransientTaint(taint)) {
			shown.Insert(restriction{taint: bare(taint)})
		}
	}
	if !w.Mature && !w.Failed {
		return shown
	}
	for key := range template.Labels {
		if key != corev1.LabelHostname && !metav1.HasLabel(w.Initial.ObjectMeta, key) {
			shown.Insert(restriction{label: key})
		}
	}
	for _, name := range cluster.MissingDevices(w.Initial, template) {
		shown.Insert(restriction{device: name})
	}
	return shown
}

// upheldBy reports whether every witness came up with the restriction, and has it still.
func (item restriction) upheldBy(all []witness) bool {
	return !slices.ContainsFunc(all, func(w witness) bool {
		return !item.holdsFor(w.Node) || !item.holdsFor(w.Initial) && !cluster.HasTaint(w.LateTaints, item.taint)
	})
}

func (item restriction) holdsFor(node *corev1.Node) bool {
	switch {
	case item.label != "":
		return !metav1.HasLabel(node.ObjectMeta, item.label)
	case item.device != "":
		return !cluster.HasResource(node, item.device)
	}
	return cluster.HasExactTaint(node, item.taint)
}

func (item restriction) mayBeSickness() bool {
	return cluster.IsGPU(item.device) || cluster.IsTransientTaint(item.taint)
}

func (r Restrictions) items() sets.Set[restriction] {
	items := sets.New[restriction]()
	for _, taint := range r.Taints {
		items.Insert(restriction{taint: taint})
	}
	for _, key := range r.MissingLabels {
		items.Insert(restriction{label: key})
	}
	for _, name := range r.MissingResources {
		items.Insert(restriction{device: name})
	}
	return items
}

// with replaces the items, in an order that does not change from save to save.
func (r Restrictions) with(items sets.Set[restriction]) Restrictions {
	if len(items) == 0 {
		return Restrictions{}
	}
	r.Taints, r.MissingLabels, r.MissingResources = nil, nil, nil
	for item := range items {
		switch {
		case item.label != "":
			r.MissingLabels = append(r.MissingLabels, item.label)
		case item.device != "":
			r.MissingResources = append(r.MissingResources, item.device)
		default:
			r.Taints = append(r.Taints, item.taint)
		}
	}
	slices.Sort(r.MissingLabels)
	slices.Sort(r.MissingResources)
	slices.SortFunc(r.Taints, func(a, b corev1.Taint) int { return cmp.Compare(a.ToString(), b.ToString()) })
	return r
}

func keep(items sets.Set[restriction], wanted func(restriction) bool) sets.Set[restriction] {
	kept := items.Clone()
	maps.DeleteFunc(kept, func(item restriction, _ sets.Empty) bool { return !wanted(item) })
	return kept
}
