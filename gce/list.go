package gce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

const concurrentAutoscalerReads = 16

// List makes one aggregated listing of each project. It sends no filter: the
// groups that a filter drops are charged to a quota of their own.
func (c *Cloud) List(ctx context.Context) (cloud.Listing, error) {
	projects := c.selection.projects()
	surveys := make([]survey, len(projects))
	var wg sync.WaitGroup
	for i, project := range projects {
		wg.Go(func() { surveys[i] = c.survey(ctx, project) })
	}
	wg.Wait()

	listing := cloud.Listing{Failed: map[string]error{}}
	var failures []error
	for _, s := range surveys {
		for _, m := range s.groups {
			listing.Groups = append(listing.Groups, m.group())
		}
		listing.Groups = append(listing.Groups, s.missing(c.selection)...)
		maps.Copy(listing.Failed, c.record(s))
		if s.failed != nil {
			failures = append(failures, s.failed)
		}
	}
	if len(failures) == len(surveys) {
		return cloud.Listing{}, errors.Join(failures...)
	}
	slices.SortFunc(listing.Groups, func(a, b cloud.Group) int { return strings.Compare(a.ID, b.ID) })
	c.forgetUnusedTemplates()
	return listing, nil
}

func (c *Cloud) survey(ctx context.Context, project string) survey {
	s := survey{project: project, unreachable: map[location]error{}}
	pages, err := retry(ctx, func(ctx context.Context) ([]*compute.InstanceGroupManagerAggregatedList, error) {
		return c.api.listGroups(ctx, project)
	})
	if err != nil {
		s.failed = fmt.Errorf("listing the groups of project %s: %w", project, classify(err))
		s.incomplete = s.failed
		return s
	}

	selected := map[ref]*mig{}
	for _, page := range pages {
		s.noteGaps(page)
		for scope, list := range page.Items {
			for _, spec := range list.InstanceGroupManagers {
				if r := (ref{project, location(path.Base(scope)), spec.Name}); c.selection.selects(r) {
					selected[r] = newMIG(r, spec)
				}
			}
		}
	}
	s.groups = slices.Collect(maps.Values(selected))

	var reads errgroup.Group
	reads.SetLimit(concurrentAutoscalerReads)
	for _, m := range s.groups {
		reads.Go(func() error {
			m.autoscaler = c.readAutoscaler(ctx, m)
			return nil
		})
	}
	_ = reads.Wait() // Each group keeps its own error.
	return s
}

// record remembers the groups that were listed, forgets those that are surely
// gone, and returns the scopes that failed.
func (c *Cloud) record(s survey) map[string]error {
	failed := map[string]error{}
	if s.incomplete != nil {
		failed[s.scope()] = s.incomplete
	}
	for where, err := range s.unreachable {
		if c.selection.reaches(s.project, where) {
			failed[ref{project: s.project, location: where}.scope()] = err
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	absent := maps.Clone(c.seen)
	for _, m := range s.groups {
		if last := c.seen[m.groupID()]; last != nil {
			m.queued = last.queued
		}
		c.seen[m.groupID()] = m
		delete(absent, m.groupID())
	}
	for id, m := range absent {
		switch err := s.doubt(m.location); {
		case m.project != s.project:
		case err != nil:
			failed[m.scope()] = err
		default:
			delete(c.seen, id)
		}
	}
	return failed
}

func (c *Cloud) forgetUnusedTemplates() {
	used := map[ref]bool{}
	c.mu.Lock()
	for _, m := range c.seen {
		for _, url := range m.templates() {
			template, _ := parseRef(url, instanceTemplates)
			used[template] = true
		}
	}
	c.mu.Unlock()
	c.templates.keep(used)
}
