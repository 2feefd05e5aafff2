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
	// The backoff is the time from when nodes last showed a restriction until a trial node may
	// test it. It doubles with each trial node that has the restriction too.
	initialTrialBackoff = 15 * time.Minute
	maxTrialBackoff     = 24 * time.Hour
	// lastSeenPrecision keeps an unchanged restriction from being saved every second.
	lastSeenPrecision = 5 * time.Minute
	// sameOrderWithin is how far apart the instances of one increase may be created.
	sameOrderWithin = time.Minute
)

// Restrictions are the ways in which real nodes accept fewer pods than the cloud's
// machine spec suggests. A wrong restriction would keep the pool from ever getting the
// node that disproves it. So after a backoff, a pod that fits no other pool gets a trial
// node.
type Restrictions struct {
	Taints           []corev1.Taint        `json:"taints,omitempty"`
	MissingLabels    []string              `json:"missingLabels,omitempty"`
	MissingResources []corev1.ResourceName `json:"missingResources,omitempty"`
	// LastSeen is roughly when a node last showed them.
	LastSeen time.Time `json:"seen"`
	// OrderedSince is set if they apply only to nodes that were ordered from then on.
	OrderedSince time.Time `json:"since,omitzero"`
	// FailedTrials counts the trial nodes that had them too.
	FailedTrials int `json:"retries,omitempty"`
	// TrialDue reports that the backoff has ended.
	TrialDue bool `json:"lapsed,omitempty"`
	// NeverUsed reports that the node that showed them never ran a workload pod.
	NeverUsed bool `json:"unused,omitempty"`
}

func (r Restrictions) nextTrialAt() time.Time {
	const enoughDoublings = 7
	return r.LastSeen.Add(min(initialTrialBackoff<<min(max(r.FailedTrials, 0), enoughDoublings), maxTrialBackoff))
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

// learnRestrictions drops the restrictions that a sample node contradicts, and adds
// those of the newest node that has finished starting or has failed to.
func (rec *Record) learnRestrictions(p *pool.Pool, samples []sampleNode, now time.Time) {
	rec.Restrictions, rec.SuspectedRestrictions = rec.Restrictions.notContradictedBy(samples), rec.SuspectedRestrictions.notContradictedBy(samples)
	r := &rec.Restrictions
	// A node that runs workload in spite of the restrictions postpones the next trial.
	inUse := func(sample sampleNode) bool { return sample.hasWorkload && !sample.MissedDeadline && sample.isReady() }
	if !r.empty() && slices.ContainsFunc(orderedSince(samples, r.OrderedSince), inUse) {
		r.LastSeen, r.NeverUsed = slices.MaxFunc([]time.Time{r.LastSeen, now.Truncate(lastSeenPrecision).UTC()}, time.Time.Compare), false
	}
	newest := slices.IndexFunc(samples, func(sample sampleNode) bool {
		return sample.trusted && (sample.MissedDeadline || !sample.StartedAt.IsZero())
	})
	if newest < 0 {
		return
	}
	sample := samples[newest]
	shown := restrictionsOf(sample, rec.templateWithoutRestrictions(p))
	// A node that was ordered after the backoff, and has a known restriction, is a failed trial.
	if known := r.items(); known.Intersection(shown).Len() > 0 && !sample.OrderedAt.Before(r.nextTrialAt()) {
		r.LastSeen, r.FailedTrials, r.NeverUsed = now.UTC(), r.FailedTrials+1, sample.neverUsed()
	}
	rec.addRestrictions(shown, sample, samples, now)
}

// addRestrictions applies the restrictions that the newest sample node shows, or keeps
// them as suspected if one node is not enough evidence.
//
// The autoscaler alone trusts the taints and labels of a single node, unless it considers that
// node unready, in which case it orders another. nodeweir does the same. If older nodes are
// healthy, a restriction applies only after two orders in a row have failed.
func (rec *Record) addRestrictions(shown sets.Set[restriction], sample sampleNode, samples []sampleNode, now time.Time) {
	r := &rec.Restrictions
	certain := filterRestrictions(shown, func(item restriction) bool {
		return !item.mayBeNodeFault() && !cluster.HasTaint(sample.TaintsGainedWhileStarting, item.taint) && item.notContradictedBy(samples)
	})
	failed := sample.MissedDeadline || sample.neverUsed()
	if failed && !rec.SuspectedRestrictions.empty() && sample.OrderedAt.After(rec.SuspectedRestrictions.LastSeen) {
		certain, r.OrderedSince = certain.Union(rec.SuspectedRestrictions.items()), rec.SuspectedRestrictions.OrderedSince
		rec.SuspectedRestrictions = Restrictions{}
	}
	known := r.items()
	suspected := shown.Difference(known).Difference(certain)
	if !known.IsSuperset(certain) {
		*r = Restrictions{LastSeen: now.UTC(), OrderedSince: r.OrderedSince, NeverUsed: sample.neverUsed() && len(suspected) == 0}.withItems(known.Union(certain))
	}
	if failed && rec.SuspectedRestrictions.empty() {
		rec.SuspectedRestrictions = Restrictions{LastSeen: now.UTC(), OrderedSince: sample.OrderedAt.Add(-sameOrderWithin).UTC()}.withItems(suspected).notContradictedBy(samples)
	}
}

// notContradictedBy returns the restrictions that no sample node contradicts.
func (r Restrictions) notContradictedBy(samples []sampleNode) Restrictions {
	if !r.OrderedSince.IsZero() {
		// The restrictions may be taints that a node gains while starting, so a node that is
		// still starting cannot contradict them.
		samples = slices.DeleteFunc(orderedSince(samples, r.OrderedSince), func(sample sampleNode) bool { return sample.Phase == lifecycle.Starting })
	}
	known := r.items()
	kept := filterRestrictions(known, func(item restriction) bool { return item.notContradictedBy(samples) })
	if len(kept) < len(known) {
		r = Restrictions{LastSeen: r.LastSeen}
	}
	return r.withItems(kept)
}

// restriction is one taint, or one label or device that is missing.
type restriction struct {
	taint  corev1.Taint
	label  string
	device corev1.ResourceName
}

// restrictionsOf lists the ways in which a node is more restricted than a template. A
// missing label or device counts only once the node's warm-up is over or it has failed.
func restrictionsOf(sample sampleNode, template *corev1.Node) sets.Set[restriction] {
	shown := sets.New[restriction]()
	for _, taint := range slices.Concat(sample.Initial.Spec.Taints, sample.TaintsGainedWhileStarting) {
		if !cluster.HasExactTaint(template, taint) && (cluster.HasTaint(sample.StuckTaints, taint) || !cluster.IsTransientTaint(taint)) {
			shown.Insert(restriction{taint: withoutTimeAdded(taint)})
		}
	}
	if !sample.PastWarmUp && !sample.MissedDeadline {
		return shown
	}
	for key := range template.Labels {
		if key != corev1.LabelHostname && !metav1.HasLabel(sample.Initial.ObjectMeta, key) {
			shown.Insert(restriction{label: key})
		}
	}
	for _, name := range cluster.MissingDevices(sample.Initial, template) {
		shown.Insert(restriction{device: name})
	}
	return shown
}

// notContradictedBy reports whether every sample node started with the restriction and still has it.
func (item restriction) notContradictedBy(samples []sampleNode) bool {
	return !slices.ContainsFunc(samples, func(sample sampleNode) bool {
		return !item.appliesTo(sample.Node) || !item.appliesTo(sample.Initial) && !cluster.HasTaint(sample.TaintsGainedWhileStarting, item.taint)
	})
}

func (item restriction) appliesTo(node *corev1.Node) bool {
	switch {
	case item.label != "":
		return !metav1.HasLabel(node.ObjectMeta, item.label)
	case item.device != "":
		return !cluster.HasResource(node, item.device)
	}
	return cluster.HasExactTaint(node, item.taint)
}

// mayBeNodeFault reports whether one broken node is a likely cause of the restriction.
func (item restriction) mayBeNodeFault() bool {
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

// withItems replaces the items, in an order that does not change from save to save.
func (r Restrictions) withItems(items sets.Set[restriction]) Restrictions {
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

func filterRestrictions(items sets.Set[restriction], wanted func(restriction) bool) sets.Set[restriction] {
	kept := items.Clone()
	maps.DeleteFunc(kept, func(item restriction, _ sets.Empty) bool { return !wanted(item) })
	return kept
}
