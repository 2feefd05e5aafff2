package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/template"
)

// Preview is a cluster for a command to look at, beside the clouds.
type Preview struct {
	Client kubernetes.Interface
	// Cluster is being watched, as by Watch.
	Cluster *cluster.Cluster
	// Namespace holds an installed nodeweir's learned templates, if it is set.
	Namespace string
}

// Watch follows a cluster until ctx ends, and returns once it has seen it all.
func Watch(ctx context.Context, client kubernetes.Interface, log *slog.Logger) (*cluster.Cluster, error) {
	// The watches would wait out an outage; a command should say so at once.
	if err := client.CoreV1().RESTClient().Get().AbsPath("/version").Timeout(10 * time.Second).Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("reach the cluster: %w", err)
	}
	c := cluster.New(client, log)
	go c.Run(ctx)
	if err := awaitSync(ctx, c, 2*time.Minute); err != nil {
		return nil, fmt.Errorf("read the cluster: %w", cmp.Or(ctx.Err(), err))
	}
	return c, nil
}

// WorkOut is the status that a nodeweir with this config would start with. It
// changes nothing. With no cluster to look at, every template is computed.
func WorkOut(ctx context.Context, cfg config.Config, with *Preview, log *slog.Logger) (status.Status, error) {
	clouds, err := openClouds(ctx, cfg.Clouds, readOnly, log)
	if err != nil {
		return status.Status{}, err
	}
	poolConfig := pool.Config{Clouds: clouds, Rules: cfg.Pools, Log: log}
	if with != nil {
		poolConfig.Nodes = with.Cluster
	}
	pools := pool.New(poolConfig)
	if err := pools.Load(ctx); err != nil {
		return status.Status{}, err
	}
	if with == nil {
		described := status.Describe(pools.Snapshot(), template.New(template.Config{}))
		previewPolicy(ctx, &described, pools, nil)
		return described, nil
	}

	templates := newTemplates(pools, with.Cluster, with.Client, with.Namespace, log)
	var warnings []string
	if with.Namespace != "" {
		if err := templates.Load(ctx); err != nil && !errors.Is(err, state.ErrAbsent) {
			warnings = append(warnings, "what the installed nodeweir has learned is left out: "+err.Error())
		}
	}
	described := status.Describe(pools.Snapshot(), templates)
	described.Warnings = append(described.Warnings, warnings...)
	previewPolicy(ctx, &described, pools, with)
	return described, nil
}

// previewPolicy adds what the pools' policies would do now. It writes nothing.
func previewPolicy(ctx context.Context, preview *status.Status, pools *pool.Store, with *Preview) {
	c := policy.Config{Pools: pools, Cluster: emptyCluster{}, Storage: emptyMemory{}}
	if with != nil {
		c.Cluster = with.Cluster
	}
	if with != nil && with.Namespace != "" {
		c.Storage = newRemovalMemory(with.Client, with.Namespace)
	}
	keeper := policy.New(c)
	recallErr := keeper.Load(ctx)
	keeper.Update()
	forEachPolicy(preview, pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		minimums, rotations := keeper.Report(p), disruption.Report{}
		if p.Settings.MaxNodeAge > 0 {
			rotations = disruption.Forecast(p, c.Cluster, minimums.PacedUntil)
		}
		described.SetPolicy(minimums, rotations)
		if with == nil && (p.Settings.TargetUtilization > 0 || p.Settings.MaxNodeAge > 0) {
			described.Warnings = append(described.Warnings, "targetUtilization and maxNodeAge cannot be previewed without a cluster")
		}
		if recallErr != nil && p.Settings.Removals.MinInterval > 0 {
			described.Warnings = append(described.Warnings, recallErr.Error())
		}
	})
}

// emptyCluster and emptyMemory are what a preview has in place of a cluster, and
// of an installed nodeweir.
type (
	emptyCluster struct{}
	emptyMemory  struct{}
)

func (emptyCluster) Synced() bool                     { return true }
func (emptyCluster) Node(string) (*corev1.Node, bool) { return nil, false }
func (emptyCluster) PodsOn(string) []*corev1.Pod      { return nil }

func (emptyMemory) Load(context.Context) (policy.Removals, error) { return nil, nil }
func (emptyMemory) Save(context.Context, policy.Removals) error   { return errors.ErrUnsupported }
