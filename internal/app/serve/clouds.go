package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// access is whether nodeweir may change a cloud.
type access bool

const (
	readWrite access = false
	readOnly  access = true
)

// openClouds opens clouds that have no store for their state.
func openClouds(ctx context.Context, sections []config.Cloud, mode access, log *slog.Logger) ([]cloud.Cloud, error) {
	return openCloudsWith(ctx, sections, mode, nil, log)
}

// openClouds opens a server's clouds, which keep their state in the cluster.
func (s *server) openClouds(ctx context.Context, sections []config.Cloud) ([]cloud.Cloud, error) {
	if s.ExpanderOnly {
		// A cloud acts on what it finds in the store, so one that only reads gets none.
		return openClouds(ctx, sections, readOnly, s.Log)
	}
	return openCloudsWith(ctx, sections, readWrite, cloudStore{s.client.CoreV1().ConfigMaps(s.namespace)}, s.Log)
}

func openCloudsWith(ctx context.Context, sections []config.Cloud, mode access, store cloud.Store, log *slog.Logger) ([]cloud.Cloud, error) {
	opened := make([]cloud.Cloud, len(sections))
	for i, section := range sections {
		var err error
		if opened[i], err = clouds.DriverFor(section).Open(ctx, section, store, log); err != nil {
			return nil, fmt.Errorf("clouds[%d]: %w", i, err)
		}
		if mode == readOnly {
			opened[i] = readOnlyCloud{reader: opened[i]}
		}
	}
	return opened, nil
}

// accelerators returns the accelerators of every supported cloud, with the first configured cloud first.
// It includes them all because the autoscaler asks only once, and a reload may add a cloud later.
func accelerators(sections []config.Cloud) []cloud.Accelerators {
	all := []cloud.Accelerators{clouds.DriverFor(sections[0]).Accelerators}
	for _, driver := range clouds.Drivers() {
		if driver.Schema.Key != sections[0].Key() {
			all = append(all, driver.Accelerators)
		}
	}
	return all
}

var errReadOnly = fmt.Errorf("%w: this nodeweir only reads the cloud", cloud.ErrForbidden)

// readOnlyCloud does not embed its Cloud, so that a write method added to that
// interface later is a compile error here, and is not forwarded unnoticed.
type readOnlyCloud struct{ reader cloud.Cloud }

func (c readOnlyCloud) List(ctx context.Context) (cloud.Listing, error) { return c.reader.List(ctx) }

func (c readOnlyCloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	return c.reader.Read(ctx, id)
}

func (c readOnlyCloud) MachineSpec(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	return c.reader.MachineSpec(ctx, g)
}

func (c readOnlyCloud) Prices(ctx context.Context, products []cloud.Product) (cloud.PriceList, error) {
	if pricer, can := c.reader.(cloud.Pricer); can {
		return pricer.Prices(ctx, products)
	}
	return nil, errors.ErrUnsupported
}

func (readOnlyCloud) Increase(context.Context, cloud.Group, int) error { return errReadOnly }
func (readOnlyCloud) Delete(context.Context, cloud.Group, []string, cloud.CallerWaiting) error {
	return errReadOnly
}
func (readOnlyCloud) Cancel(context.Context, cloud.Group, int, cloud.CallerWaiting) error {
	return errReadOnly
}

func (readOnlyCloud) CanLaunchDirectly(context.Context, string) (bool, error) { return false, nil }

func (readOnlyCloud) LaunchDirectly(context.Context, cloud.Group, cloud.DirectLaunchRequest) (cloud.DirectLaunchResult, error) {
	return cloud.DirectLaunchResult{}, errReadOnly
}
