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
	// unlistedFor is how long a cordoned Node may exist after its instance is no longer
	// listed. After that it is assumed to be running in a pool that is no longer managed.
	unlistedFor = 5 * time.Minute
	// maxAnnotationsPerTick spreads out the writes when a large pool first gets a maxNodeAge.
	maxAnnotationsPerTick = 20
)

// nodePatch is a JSON merge patch. A nil annotation is removed, and a resource
// version makes it fail if anyone else has changed the node.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec,omitzero"`
}

func (c *Controller) patch(ctx context.Context, node string, patch nodePatch) error {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "nodeweir"})
	}
	return err
}

// setCordon changes the cordon and RotationAnnotation in one write, so that after a
// crash nodeweir's cordon can be told from anyone else's.
func (c *Controller) setCordon(ctx context.Context, node *corev1.Node, on bool) error {
	var since *string
	if on {
		since = new(time.Now().UTC().Format(time.RFC3339))
	}
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{cluster.RotationAnnotation: since}
	patch.Spec.Unschedulable = &on
	return c.patch(ctx, node.Name, patch)
}

func (c *Controller) annotateExpiries(ctx context.Context, plan *expiryPlan, now time.Time) error {
	remaining := maxAnnotationsPerTick
	for i := range plan.expiries {
		e := &plan.expiries[i]
		if !e.needsAnnotation(now) || remaining == 0 {
			continue
		}
		var patch nodePatch
		patch.Metadata.Annotations = map[string]*string{ExpiryAnnotation: new(e.At.Format(time.RFC3339))}
		if err := c.patch(ctx, e.Node, patch); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("annotating the expiry of node %s: %w", e.Node, err)
		}
		e.annotated, remaining = true, remaining-1
	}
	return nil
}

// cordonAge is how long ago nodeweir cordoned a node. An unreadable annotation counts as very old.
func cordonAge(node *corev1.Node, now time.Time) time.Duration {
	since, _ := time.Parse(time.RFC3339, node.Annotations[cluster.RotationAnnotation])
	return now.Sub(since)
}

// orphans returns the nodes that have RotationAnnotation, but belong to no rotation of
// this replica and are not being terminated.
func (c *Controller) orphans(snapshot *pool.Snapshot, now time.Time) []*corev1.Node {
	var orphans []*corev1.Node
	unlisted := map[string]time.Time{}
	for _, node := range c.Cluster.Nodes() {
		if _, annotated := node.Annotations[cluster.RotationAnnotation]; !annotated {
			continue
		}
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed {
			since, known := c.unlisted[node.Name]
			if !known {
				since = now
			}
			if unlisted[node.Name] = since; now.Sub(since) >= unlistedFor {
				orphans = append(orphans, node)
			}
		} else if !c.states[p.ID].rotates(node.Name) && stateOf(p, node.Spec.ProviderID) != cloud.Deleting {
			orphans = append(orphans, node)
		}
	}
	c.unlisted = unlisted
	return orphans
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
	for _, node := range c.orphans(snapshot, now) {
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed || !cluster.IsRotating(node) || cordonAge(node, now) >= resumeWithin {
			continue
		}
		if s := c.states[p.ID]; s != nil && s.rotation == nil {
			s.rotation = &rotation{node: node.Name, providerID: node.Spec.ProviderID, step: draining, since: now}
			c.Policy.RequestReplacement(p.ID, node.Name, 0)
			c.Log.Info("resuming a drain", "pool", p.ID, "node", node.Name)
		}
	}
}

// uncordonOrphans is the only place that removes a cordon, whether a rotation was undone
// or its process crashed. A failed write is tried again at the next tick.
func (c *Controller) uncordonOrphans(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var fault error
	for _, node := range c.orphans(c.Pools.Snapshot(), now) {
		switch err := c.setCordon(ctx, node, false); {
		case err == nil:
			c.Log.Info("node uncordoned", "node", node.Name)
		case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
			fault = fmt.Errorf("uncordoning node %s: %w", node.Name, err)
		}
	}
	return fault
}
