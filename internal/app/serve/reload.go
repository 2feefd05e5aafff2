package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nodeweir/nodeweir/internal/config"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// retryApplyAfter spaces the attempts to apply an edit that failed.
const retryApplyAfter = 30 * time.Second

// A reloader polls the config file. A kubelet updates a mounted
// ConfigMap by swapping a link two levels up, which a file watch would miss.
type reloader struct {
	source config.Source
	log    *slog.Logger
	apply  func(ctx context.Context, old, next config.Config) error

	inForce atomic.Pointer[config.Config]
	// applied is the content that is in force, and seen the one that was read last.
	applied, seen []byte
	// rejection says why seen is not in force, and rejectedAt when it was last tried.
	rejection  error
	rejectedAt time.Time
}

func newReloader(source config.Source, log *slog.Logger, apply func(ctx context.Context, old, next config.Config) error) (*reloader, error) {
	data, err := source.Read()
	if err != nil {
		return nil, err
	}
	cfg, err := source.Parse(data)
	if err != nil {
		return nil, err
	}
	r := &reloader{source: source, log: log, apply: apply, applied: data, seen: data}
	r.inForce.Store(&cfg)
	return r, nil
}

func (r *reloader) current() config.Config { return *r.inForce.Load() }

// check applies an edit, or returns why the file's content is not in force.
func (r *reloader) check(ctx context.Context) error {
	data, err := r.source.Read()
	switch {
	case err != nil:
		return err
	case !bytes.Equal(data, r.seen):
		// Half of a file that is being written may well be valid, so wait for
		// two reads to agree.
		r.seen, r.rejectedAt = data, time.Time{}
	case bytes.Equal(data, r.applied):
		r.rejection = nil
	case time.Since(r.rejectedAt) >= retryApplyAfter:
		if r.rejection = r.load(ctx, data); r.rejection != nil {
			r.rejectedAt = time.Now()
		}
	}
	return r.rejection
}

func (r *reloader) load(ctx context.Context, data []byte) error {
	next, err := r.source.Parse(data)
	if err != nil {
		return err
	}
	if err := r.apply(ctx, r.current(), next); err != nil {
		return fmt.Errorf("%s: %w", r.source.File, err)
	}
	r.applied = data
	r.inForce.Store(&next)
	r.log.Info("config reloaded", "file", r.source.File, "guard", next.Guard.Mode)
	return nil
}

// reconfigure applies all of an edit, or none of it.
func (s *server) reconfigure(ctx context.Context, old, next config.Config) error {
	if reflect.DeepEqual(old.Clouds, next.Clouds) {
		s.pools.Reconfigure(next.Pools)
	} else if err := s.replaceClouds(ctx, next); err != nil {
		return err
	}
	s.guard.Reconfigure(next.Guard)
	return nil
}

// replaceClouds needs a long-lived ctx, because credentials are renewed under it.
func (s *server) replaceClouds(ctx context.Context, next config.Config) error {
	clouds, err := s.openClouds(ctx, next.Clouds)
	if err != nil {
		return err
	}
	s.discoveryMu.Lock()
	defer s.discoveryMu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()

	// A mistyped tag is valid, but it selects nothing and would stop all scaling.
	if len(s.pools.Snapshot().All()) > 0 && selectsNoGroup(ctx, clouds) {
		return errors.New("clouds: would select no group at all: check the region or project, and the tags or names")
	}
	return s.pools.Replace(ctx, clouds, next.Pools)
}

func selectsNoGroup(ctx context.Context, clouds []cloud.Cloud) bool {
	return !slices.ContainsFunc(clouds, func(c cloud.Cloud) bool {
		listing, err := c.List(ctx)
		return err != nil || len(listing.Failed)+len(listing.Groups) > 0
	})
}
