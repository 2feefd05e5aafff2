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

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/cluster"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/internal/scheduling"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
	"github.com/nodeweir/nodeweir/provider/disruption"
	"github.com/nodeweir/nodeweir/provider/policy"
	"github.com/nodeweir/nodeweir/provider/pool"
	"github.com/nodeweir/nodeweir/provider/price"
	"github.com/nodeweir/nodeweir/provider/template"
)

const checkReadAccess = "check that you may get that ConfigMap"

// PreviewCluster is the cluster that a preview reads, in addition to the clouds.
type PreviewCluster struct {
	Client kubernetes.Interface
	// Cluster comes from WatchCluster, or from a single listing.
	Cluster *cluster.Cluster
	// Namespace holds an installed nodeweir's learned templates, if it is set.
	Namespace string
	// Scheduler follows Cluster. Without one, no move to cheaper nodes is searched for.
	Scheduler *scheduling.Scheduler
}

// WatchCluster watches a cluster until ctx ends, and returns once its caches have synced.
func WatchCluster(ctx context.Context, client kubernetes.Interface, log *slog.Logger) (*cluster.Cluster, error) {
	// The watches would retry through an outage, but a command should fail at once.
	if err := client.CoreV1().RESTClient().Get().AbsPath("/version").Timeout(10 * time.Second).Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("cannot reach the cluster; check --kubeconfig and --context: %w", err)
	}
	c := cluster.New(client, log)
	go c.Run(ctx)
	if err := awaitSync(ctx, c, 2*time.Minute); err != nil {
		return nil, fmt.Errorf("cannot read the cluster: %w", cmp.Or(ctx.Err(), err))
	}
	return c, nil
}

// Preview returns the status that a nodeweir with this config would start with. It
// changes nothing. Without a cluster, no template is learned from real nodes.
func Preview(ctx context.Context, cfg config.Config, previewCluster *PreviewCluster, log *slog.Logger) (status.Status, error) {
	clouds, err := openClouds(ctx, cfg.Clouds, readOnly, log)
	if err != nil {
		return status.Status{}, err
	}
	poolConfig := pool.Config{Clouds: clouds, Rules: cfg.Pools, Log: log}
	if previewCluster != nil {
		poolConfig.Nodes = previewCluster.Cluster
	}
	pools := pool.New(poolConfig)
	if err := pools.Load(ctx); err != nil {
		return status.Status{}, err
	}
	previewPrices(ctx, pools, previewCluster, log)
	if previewCluster == nil {
		described := report.DescribePools(pools.Snapshot(), template.New(template.Config{}))
		previewPolicy(ctx, &described, pools, nil)
		return described, nil
	}

	templates := newTemplates(pools, previewCluster.Cluster, previewCluster.Client, previewCluster.Namespace, log)
	var warnings condition.List
	if previewCluster.Namespace != "" {
		if err := templates.Load(ctx); err != nil && !errors.Is(err, state.ErrAbsent) {
			warnings = append(warnings, condition.New(condition.PreviewIncomplete,
				"the templates that the installed nodeweir has learned are left out: "+err.Error(), checkReadAccess))
		}
	}
	described := report.DescribePools(pools.Snapshot(), templates)
	described.Warnings = append(described.Warnings, warnings...)
	policyController := previewPolicy(ctx, &described, pools, previewCluster)
	if previewCluster.Scheduler != nil && anyPoolConsolidates(pools.Snapshot()) {
		previewConsolidation(ctx, &described, disruption.Config{
			Pools: pools, Policy: policyController, Cluster: previewCluster.Cluster, Templates: templates, Price: price.Of, Scheduler: previewCluster.Scheduler, Client: previewCluster.Client, Log: log,
		})
	}
	return described, nil
}

// previewPolicy adds what the pools' policies would do now. It writes nothing.
func previewPolicy(ctx context.Context, preview *status.Status, pools *pool.Store, previewCluster *PreviewCluster) *policy.Controller {
	c := policy.Config{Pools: pools, Cluster: emptyCluster{}, Storage: emptyStorage{}}
	if previewCluster != nil {
		c.Cluster = previewCluster.Cluster
	}
	if previewCluster != nil && previewCluster.Namespace != "" {
		c.Storage = newRemovalStorage(previewCluster.Client, previewCluster.Namespace)
	}
	controller := policy.New(c)
	loadErr := controller.Load(ctx)
	controller.Update()
	forEachPoolWithPolicy(preview, pools.Snapshot(), func(described *status.Pool, p *pool.Pool) {
		minimums, rotations := controller.Report(p), disruption.Report{}
		if p.Settings.MaxNodeAge > 0 {
			rotations = disruption.PreviewRotation(p, c.Cluster, minimums.MinIntervalUntil)
		}
		report.AddPolicy(described, minimums, rotations)
		if previewCluster == nil && (p.Settings.TargetUtilization > 0 || p.Settings.Disrupts()) {
			described.Warnings = append(described.Warnings, condition.New(condition.PreviewIncomplete,
				"targetUtilization, maxNodeAge and consolidateAfter cannot be previewed without a cluster", "run the command with access to the cluster"))
		}
		if loadErr != nil && p.Settings.Removals.MinInterval > 0 {
			described.Warnings = append(described.Warnings, condition.New(condition.PreviewIncomplete, loadErr.Error(), checkReadAccess))
		}
	})
	return controller
}

func previewConsolidation(ctx context.Context, preview *status.Status, c disruption.Config) {
	found, err := disruption.New(c).PreviewConsolidation(ctx)
	if err != nil {
		preview.Warnings = append(preview.Warnings, condition.New(condition.PreviewIncomplete,
			"the search for a move to cheaper nodes failed: "+err.Error(), "run the command again, on a machine that is less busy"))
		return
	}
	report.AddConsolidation(preview, found)
}

// emptyCluster and emptyStorage are what a preview has in place of a cluster, and
// of an installed nodeweir.
type (
	emptyCluster struct{}
	emptyStorage struct{}
)

func (emptyCluster) Synced() bool                     { return true }
func (emptyCluster) Node(string) (*corev1.Node, bool) { return nil, false }
func (emptyCluster) PodsOn(string) []*corev1.Pod      { return nil }

func (emptyStorage) Load(context.Context) (policy.Removals, error) { return nil, nil }
func (emptyStorage) Save(context.Context, policy.Removals) error   { return errors.ErrUnsupported }
