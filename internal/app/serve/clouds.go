package serve

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nodeweir/nodeweir/aws"
	"github.com/nodeweir/nodeweir/gce"
	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// access is whether nodeweir may change a cloud.
type access bool

const (
	readWrite access = false
	readOnly  access = true
)

func openClouds(ctx context.Context, entries []config.Cloud, mode access, log *slog.Logger) ([]cloud.Cloud, error) {
	clouds := make([]cloud.Cloud, len(entries))
	for i, entry := range entries {
		var err error
		if entry.AWS != nil {
			clouds[i], err = aws.New(ctx, *entry.AWS, log)
		} else {
			clouds[i], err = gce.New(ctx, *entry.GCE, log)
		}
		if err != nil {
			return nil, fmt.Errorf("clouds[%d]: %w", i, err)
		}
		if mode == readOnly {
			clouds[i] = readOnlyCloud{reader: clouds[i]}
		}
	}
	return clouds, nil
}

// openClouds gives a server's clouds the cluster to keep their state in. One that
// only reads is not an aws.Cloud, and so lifts no protection.
func (s *server) openClouds(ctx context.Context, entries []config.Cloud) ([]cloud.Cloud, error) {
	clouds, err := openClouds(ctx, entries, access(s.ExpanderOnly), s.Log)
	for _, c := range clouds {
		if account, isAWS := c.(*aws.Cloud); isAWS {
			account.KeepHoldsIn(holdStore{s.client.CoreV1().ConfigMaps(s.namespace)})
		}
	}
	return clouds, err
}

// accelerators are those of both clouds, starting with the first entry's. The
// autoscaler asks only once, and a reload may add the other cloud later.
func accelerators(entries []config.Cloud) []cloud.Accelerators {
	if entries[0].AWS != nil {
		return []cloud.Accelerators{aws.Accelerators(), gce.Accelerators()}
	}
	return []cloud.Accelerators{gce.Accelerators(), aws.Accelerators()}
}

var errReadOnly = fmt.Errorf("%w: this nodeweir only reads the cloud", cloud.ErrForbidden)

// readOnlyCloud does not embed its Cloud, so that a method added to that
// interface cannot pass through unseen.
type readOnlyCloud struct{ reader cloud.Cloud }

func (c readOnlyCloud) List(ctx context.Context) (cloud.Listing, error) { return c.reader.List(ctx) }

func (c readOnlyCloud) Read(ctx context.Context, id string) (cloud.Group, error) {
	return c.reader.Read(ctx, id)
}

func (c readOnlyCloud) Machine(ctx context.Context, g cloud.Group) (cloud.MachineSpec, error) {
	return c.reader.Machine(ctx, g)
}

func (readOnlyCloud) Increase(context.Context, cloud.Group, int) error    { return errReadOnly }
func (readOnlyCloud) Delete(context.Context, cloud.Group, []string) error { return errReadOnly }
func (readOnlyCloud) Cancel(context.Context, cloud.Group, int) error      { return errReadOnly }
