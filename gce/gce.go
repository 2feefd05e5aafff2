// Package gce translates Compute Engine's managed instance groups, zonal and
// regional, to the cloud interface.
//
// Comments cite an API method as RESOURCE.METHOD. Its page is RESOURCE/METHOD under
// https://cloud.google.com/compute/docs/reference/rest/v1/. Paths that start with
// cloudprovider/ or core/ are in Cluster Autoscaler.
package gce

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// Cloud is the selected managed instance groups of one or more projects.
type Cloud struct {
	api          api
	priceCatalog *priceCatalog
	selection    selection
	log          *slog.Logger

	templates    cache[*compute.InstanceProperties]
	machineTypes cache[*compute.MachineType]
	namer        namer
	requestIDs   requestIDs

	mu sync.Mutex
	// seen has each group as last reported, by ID: a cloud.Group has no room
	// for the policies that decide how to write to it.
	seen map[string]*mig
}

var _ cloud.Cloud = (*Cloud)(nil)

// New connects with Application Default Credentials. It asks the metadata
// server for a project or location only if cfg needs one and gives none. The
// options override the client's settings.
func New(ctx context.Context, cfg Config, log *slog.Logger, options ...option.ClientOption) (*Cloud, error) {
	selection, err := newSelection(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("gce: %w", err)
	}
	api, err := connect(ctx, cfg.Endpoint, options)
	if err != nil {
		return nil, fmt.Errorf("gce: %w", err)
	}
	catalog, err := connectPriceCatalog(ctx, cfg.Endpoint, options)
	if err != nil {
		return nil, fmt.Errorf("gce: %w", err)
	}
	return &Cloud{api: api, priceCatalog: catalog, selection: selection, log: log, seen: map[string]*mig{}}, nil
}

// lookUp returns the API's description of g. It reads the group again if a slow listing has
// replaced the cached description with an older one.
func (c *Cloud) lookUp(ctx context.Context, g cloud.Group) (*mig, error) {
	last := c.lastSeen(g.ID)
	if last != nil && last.machineRevision() == g.MachineRevision {
		return last, nil
	}
	m, err := c.read(ctx, g.ID)
	if err == nil && last != nil {
		// Only Read lists the instances.
		m.queued = last.queued
	}
	return m, err
}

// lookUpToWrite is lookUp before a write. Its error says that the write was not applied.
func (c *Cloud) lookUpToWrite(ctx context.Context, g cloud.Group) (*mig, error) {
	m, err := c.lookUp(ctx, g)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cloud.ErrNotApplied, err)
	}
	return m, nil
}

func (c *Cloud) lastSeen(id string) *mig {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen[id]
}
