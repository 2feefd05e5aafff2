package gce

import (
	"cmp"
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

// survey is what one project's listing showed.
type survey struct {
	project string
	groups  []*mig
	// unreachable holds the locations that did not answer.
	unreachable map[location]error
	// incomplete is set if groups may be missing anywhere.
	incomplete error
	// failed is set if there was no listing at all.
	failed error
}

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
	var found []*mig
	var failures []error
	for _, s := range surveys {
		found = append(found, s.groups...)
		maps.Copy(listing.Failed, c.record(s))
		if s.failed != nil {
			failures = append(failures, s.failed)
		}
	}
	if len(failures) == len(surveys) {
		return cloud.Listing{}, errors.Join(failures...)
	}
	for _, m := range found {
		listing.Groups = append(listing.Groups, m.group())
	}
	slices.SortFunc(listing.Groups, func(a, b cloud.Group) int { return strings.Compare(a.ID, b.ID) })
	if len(listing.Failed) == 0 {
		c.reportMissing(ctx, c.selection.unmatched(found))
	}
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

// noteGaps reads the three ways in which a page that succeeded admits to being partial.
func (s *survey) noteGaps(page *compute.InstanceGroupManagerAggregatedList) {
	scopes := slices.Clone(page.Unreachables)
	for scope, list := range page.Items {
		if list.Warning != nil && partial(list.Warning.Code) {
			scopes = append(scopes, scope)
		}
	}
	for _, scope := range scopes {
		err := fmt.Errorf("%s of project %s is unreachable", scope, s.project)
		if where := location(path.Base(scope)); where.valid() {
			s.unreachable[where] = err
		} else {
			s.incomplete = err
		}
	}
	if page.Warning != nil && partial(page.Warning.Code) && len(scopes) == 0 {
		s.incomplete = fmt.Errorf("the listing of project %s is partial: %s", s.project, page.Warning.Message)
	}
}

func partial(code string) bool { return code == "UNREACHABLE" || code == "PARTIAL_SUCCESS" }

// doubt returns why the listing's silence about a location proves nothing, or nil.
func (s *survey) doubt(where location) error {
	return cmp.Or(s.incomplete, s.unreachable[where], s.unreachable[where.region()])
}

// record remembers the groups that were listed, forgets those that are surely
// gone, and returns the scopes that failed.
func (c *Cloud) record(s survey) map[string]error {
	failed := map[string]error{}
	if s.incomplete != nil {
		failed["projects/"+s.project] = s.incomplete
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

func (c *Cloud) reportMissing(ctx context.Context, names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reported := c.missing
	c.missing = map[string]bool{}
	for _, name := range names {
		if !reported[name] {
			c.log.WarnContext(ctx, "no managed instance group has this name", "name", name)
		}
		c.missing[name] = true
	}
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
