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
	// resumeWithin is how old a drain may be for a successor to carry it on. An
	// older one is undone, since its window may have closed long ago.
	resumeWithin = 10 * time.Minute
	// unlistedFor is how long a marked Node may outlast its instance's listing
	// before it is taken to be alive, in a pool that is no longer managed.
	unlistedFor = 5 * time.Minute
	// mostFixedAtOnce spreads the writes when a large pool first gets a maxNodeAge.
	mostFixedAtOnce = 20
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

func (r *Controller) patch(ctx context.Context, node string, patch nodePatch) error {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = r.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "nodeweir"})
	}
	return err
}

// setCordon changes the cordon and the mark in one write, so that whoever comes
// after a crash can tell nodeweir's cordon from anyone else's.
func (r *Controller) setCordon(ctx context.Context, node *corev1.Node, on bool) error {
	var mark *string
	if on {
		mark = new(time.Now().UTC().Format(time.RFC3339))
	}
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{cluster.RotationAnnotation: mark}
	patch.Spec.Unschedulable = &on
	return r.patch(ctx, node.Name, patch)
}

func (r *Controller) fixExpiries(ctx context.Context, pl *plan, now time.Time) error {
	budget := mostFixedAtOnce
	for i := range pl.expiries {
		e := &pl.expiries[i]
		if !e.needsFixing(now) || budget == 0 {
			continue
		}
		var patch nodePatch
		patch.Metadata.Annotations = map[string]*string{ExpiryAnnotation: new(e.At.Format(time.RFC3339))}
		if err := r.patch(ctx, e.Node, patch); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("noting the expiry of node %s: %w", e.Node, err)
		}
		e.fixed, budget = true, budget-1
	}
	return nil
}

// markAge is how long ago a node was marked. An unreadable mark is ancient.
func markAge(node *corev1.Node, now time.Time) time.Duration {
	since, _ := time.Parse(time.RFC3339, node.Annotations[cluster.RotationAnnotation])
	return now.Sub(since)
}

// strays are the marked nodes that no rotation here looks after, and whose
// machines are not on their way out.
func (r *Controller) strays(snapshot *pool.Snapshot, now time.Time) []*corev1.Node {
	var strays []*corev1.Node
	unlisted := map[string]time.Time{}
	for _, node := range r.Cluster.Nodes() {
		if _, marked := node.Annotations[cluster.RotationAnnotation]; !marked {
			continue
		}
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed {
			since, known := r.unlisted[node.Name]
			if !known {
				since = now
			}
			if unlisted[node.Name] = since; now.Sub(since) >= unlistedFor {
				strays = append(strays, node)
			}
		} else if !r.courses[p.ID].rotates(node.Name) && stateOf(p, node.Spec.ProviderID) != cloud.Deleting {
			strays = append(strays, node)
		}
	}
	r.unlisted = unlisted
	return strays
}

// stateOf takes an instance that is no longer listed as being deleted.
func stateOf(p *pool.Pool, providerID string) cloud.State {
	if i := slices.IndexFunc(p.Instances, func(instance cloud.Instance) bool { return instance.ID == providerID }); i >= 0 {
		return p.Instances[i].State
	}
	return cloud.Deleting
}

// resume carries on the drains that the Lease's last holder left. That may well
// be because it evicted its own pod.
func (r *Controller) resume(snapshot *pool.Snapshot, now time.Time) {
	for _, node := range r.strays(snapshot, now) {
		p, listed := snapshot.ForInstance(node.Spec.ProviderID)
		if !listed || !cluster.IsRotating(node) || markAge(node, now) >= resumeWithin {
			continue
		}
		if c := r.courses[p.ID]; c != nil && c.rotation == nil {
			c.rotation = &rotation{node: node.Name, providerID: node.Spec.ProviderID, step: draining, since: now}
			r.Policy.RequestReplacement(p.ID, node.Name, 0)
			r.Log.Info("resuming a drain", "pool", p.ID, "node", node.Name)
		}
	}
}

// uncordonStrays is the one way in which a cordon is undone, whether a rotation
// gave up or crashed. What fails is tried again at the next tick.
func (r *Controller) uncordonStrays(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var fault error
	for _, node := range r.strays(r.Pools.Snapshot(), now) {
		switch err := r.setCordon(ctx, node, false); {
		case err == nil:
			r.Log.Info("node uncordoned", "node", node.Name)
		case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
			fault = fmt.Errorf("uncordoning node %s: %w", node.Name, err)
		}
	}
	return fault
}
