package disruption

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/provider/cloud"
	"github.com/nodeweir/nodeweir/provider/pool"
)

const (
	// resumeWithin is how old a drain may be for the next leader to continue it. An older
	// one is undone, since its window may have closed long ago.
	resumeWithin = 10 * time.Minute
	// unlistedGracePeriod is how long a cordoned Node may exist after its instance is no longer
	// listed. After that it is assumed to be running in a pool that is no longer managed.
	unlistedGracePeriod = 5 * time.Minute
	// maxAnnotationsPerTick spreads out the writes when a large pool first gets a maxNodeAge.
	maxAnnotationsPerTick = 20
)

// nodePatch is a JSON merge patch. A nil annotation is removed, and a resource
// version makes it fail if anyone else has changed the node.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool           `json:"unschedulable,omitempty"`
		Taints        *[]corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

func (c *Controller) patch(ctx context.Context, node string, patch nodePatch) error {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "nodeweir"})
	}
	return err
}

// setCordon adds the cordon and DrainAnnotation in one write, so that after a crash
// nodeweir's cordon can be told from anyone else's.
func (c *Controller) setCordon(ctx context.Context, node *corev1.Node) error {
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{cluster.DrainAnnotation: new(time.Now().UTC().Format(time.RFC3339))}
	patch.Spec.Unschedulable = new(true)
	return c.patch(ctx, node.Name, patch)
}

func (c *Controller) setTaint(ctx context.Context, node *corev1.Node) error {
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Spec.Taints = new(append(slices.Clip(node.Spec.Taints),
		corev1.Taint{Key: cluster.ConsolidationTaint, Effect: corev1.TaintEffectPreferNoSchedule, TimeAdded: new(metav1.Now())}))
	return c.patch(ctx, node.Name, patch)
}

// restore removes nodeweir's cordon and its taint, whichever a node has.
func (c *Controller) restore(ctx context.Context, node *corev1.Node) error {
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	if hasDrainAnnotation(node) {
		patch.Metadata.Annotations, patch.Spec.Unschedulable = map[string]*string{cluster.DrainAnnotation: nil}, new(false)
	}
	if cluster.HasTaintKey(node, cluster.ConsolidationTaint) {
		patch.Spec.Taints = new(slices.DeleteFunc(slices.Clone(node.Spec.Taints), isConsolidationTaint))
	}
	return c.patch(ctx, node.Name, patch)
}

func hasDrainAnnotation(node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, cluster.DrainAnnotation)
}

func isConsolidationTaint(taint corev1.Taint) bool { return taint.Key == cluster.ConsolidationTaint }

func (c *Controller) annotateExpiries(ctx context.Context, plan *expiryPlan, now time.Time) error {
	remaining := maxAnnotationsPerTick
	for i := range plan.expiries {
		e := &plan.expiries[i]
		if !e.needsAnnotation(now) || remaining == 0 {
			continue
		}
		var patch nodePatch
		var at *string // Nil removes the annotation of a node that is too young for one.
		if !now.Before(e.earliest) {
			at = new(e.At.Format(time.RFC3339))
		}
		patch.Metadata.Annotations = map[string]*string{ExpiryAnnotation: at}
		if err := c.patch(ctx, e.Node, patch); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("annotating the expiry of node %s: %w", e.Node, err)
		}
		e.annotated, e.staleAnnotation, remaining = at != nil, false, remaining-1
	}
	return nil
}

// cordonOrTaintAge is how long ago nodeweir cordoned a node, or else tainted it. An unreadable time counts as very old.
func cordonOrTaintAge(node *corev1.Node, now time.Time) time.Duration {
	since, _ := time.Parse(time.RFC3339, node.Annotations[cluster.DrainAnnotation])
	if i := slices.IndexFunc(node.Spec.Taints, isConsolidationTaint); i >= 0 && !hasDrainAnnotation(node) && node.Spec.Taints[i].TimeAdded != nil {
		since = node.Spec.Taints[i].TimeAdded.Time
	}
	return now.Sub(since)
}

// leftovers returns the nodes that nodeweir has cordoned or tainted, but that belong to no move of this
// replica. It leaves out those that are being terminated, or are tainted ahead of their move.
func (c *Controller) leftovers(snapshot *pool.Snapshot, now time.Time) []*corev1.Node {
	var leftovers []*corev1.Node
	unlisted := map[string]time.Time{}
	for _, node := range c.Cluster.Nodes() {
		if !hasDrainAnnotation(node) && !cluster.HasTaintKey(node, cluster.ConsolidationTaint) {
			continue
		}
		if !hasDrainAnnotation(node) && slices.Contains(c.search.unneeded, node.Name) {
			continue
		}
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed {
			since, known := c.unlistedSince[node.Name]
			if !known {
				since = now
			}
			if unlisted[node.Name] = since; now.Sub(since) >= unlistedGracePeriod {
				leftovers = append(leftovers, node)
			}
		} else if c.commandFor(node.Name) == nil && stateOf(p, node.Spec.ProviderID) != cloud.Deleting {
			leftovers = append(leftovers, node)
		}
	}
	c.unlistedSince = unlisted
	return leftovers
}

// stateOf returns an instance's state. An instance that is no longer listed counts as Deleting.
func stateOf(p *pool.Pool, providerID string) cloud.State {
	if i := slices.IndexFunc(p.Instances, func(instance cloud.Instance) bool { return instance.ID == providerID }); i >= 0 {
		return p.Instances[i].State
	}
	return cloud.Deleting
}

// resume continues the drains that the last leader left unfinished, for example because
// it evicted its own pod.
func (c *Controller) resume(snapshot *pool.Snapshot, now time.Time) {
	for _, node := range c.leftovers(snapshot, now) {
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed || !cluster.IsDraining(node) || cordonOrTaintAge(node, now) >= resumeWithin {
			continue
		}
		cmd := newCommand(forAge, now, oldNode{node.Name, node.Spec.ProviderID, p.ID})
		if cluster.HasTaintKey(node, cluster.ConsolidationTaint) {
			cmd.reason = forCost
		}
		if cmd.reason.enabledIn(p) && (cmd.reason == forCost || c.rotationIn(p.ID) == nil) {
			cmd.enter(draining, now)
			c.begin(cmd)
			c.Log.Info("resuming a drain", "pool", p.ID, "node", node.Name)
		}
	}
}

// restoreLeftovers is the only place that removes a cordon or a taint, whether a move was
// undone or its process crashed. A failed write is tried again at the next tick.
func (c *Controller) restoreLeftovers(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var fault error
	for _, node := range c.leftovers(c.Pools.Snapshot(), now) {
		switch err := c.restore(ctx, node); {
		case err == nil:
			c.Log.Info("node takes pods again", "node", node.Name)
		case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
			fault = fmt.Errorf("uncordoning node %s: %w", node.Name, err)
		}
	}
	return fault
}
