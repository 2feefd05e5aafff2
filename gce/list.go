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

	"github.com/nodeweir/nodeweir/internal/phrase"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

const concurrentAutoscalerReads = 16

// List calls instanceGroupManagers.aggregatedList once for each project. It sends no filter,
// because Compute Engine charges the groups that a filter drops to a separate quota
// (LIST_OVERHEAD_QUOTA_EXCEED).
func (c *Cloud) List(ctx context.Context) (cloud.Listing, error) {
	projects := c.selection.projects()
	listings := make([]projectListing, len(projects))
	var wg sync.WaitGroup
	for i, project := range projects {
		wg.Go(func() { listings[i] = c.listProject(ctx, project) })
	}
	wg.Wait()

	listing := cloud.Listing{Failed: map[string]error{}}
	var failures []error
	for _, listed := range listings {
		for _, m := range listed.groups {
			listing.Groups = append(listing.Groups, m.group())
		}
		listing.Groups = append(listing.Groups, listed.missing(c.selection)...)
		maps.Copy(listing.Failed, c.updateSeen(listed))
		if listed.failed != nil {
			failures = append(failures, listed.failed)
		}
	}
	if len(failures) == len(listings) {
		return cloud.Listing{}, errors.Join(failures...)
	}
	slices.SortFunc(listing.Groups, func(a, b cloud.Group) int { return strings.Compare(a.ID, b.ID) })
	if len(listing.Groups) == 0 {
		listing.SearchSummary = c.selection.describeSearch(listings[0].unselected)
	}
	c.forgetUnusedTemplates()
	return listing, nil
}

// describeSearch says which prefixes found nothing. It leaves out names and URLs, since a
// missing one is listed as a refused group.
func (s selection) describeSearch(unselected []string) string {
	searched := fmt.Sprintf("no group of project %s in %s has a name that starts with %s", s.project, s.locations, strings.Join(s.prefixes, " or "))
	if slices.Sort(unselected); len(unselected) == 0 {
		return searched + ", and the project has no group at all"
	}
	return searched + "; the project has " + phrase.Named("group", unselected)
}

func (c *Cloud) listProject(ctx context.Context, project string) projectListing {
	listed := projectListing{project: project, unreachable: map[location]error{}}
	pages, err := retry(ctx, retryReadsFor, func(ctx context.Context) ([]*compute.InstanceGroupManagerAggregatedList, error) {
		return c.api.listGroups(ctx, project)
	})
	if err != nil {
		listed.failed = fmt.Errorf("listing the groups of project %s: %w", project, classify(err))
		listed.incomplete = listed.failed
		return listed
	}

	selected := map[ref]*mig{}
	for _, page := range pages {
		listed.recordUnreachable(page)
		for scope, list := range page.Items {
			for _, manager := range list.InstanceGroupManagers {
				if r := (ref{project, location(path.Base(scope)), manager.Name}); c.selection.selects(r) {
					selected[r] = newMIG(r, manager)
				} else {
					listed.unselected = append(listed.unselected, r.name+" in "+string(r.location))
				}
			}
		}
	}
	listed.groups = slices.Collect(maps.Values(selected))

	var reads errgroup.Group
	reads.SetLimit(concurrentAutoscalerReads)
	for _, m := range listed.groups {
		reads.Go(func() error {
			m.autoscaler = c.readAutoscaler(ctx, m)
			return nil
		})
	}
	_ = reads.Wait() // Each group keeps its own error.
	return listed
}

// updateSeen caches the groups that were listed, drops those that are certainly gone, and
// returns the scopes that failed.
func (c *Cloud) updateSeen(listed projectListing) map[string]error {
	failed := map[string]error{}
	if listed.incomplete != nil {
		failed[listed.scope()] = listed.incomplete
	}
	for where, err := range listed.unreachable {
		if c.selection.mayHaveGroupsIn(listed.project, where) {
			failed[ref{project: listed.project, location: where}.scope()] = err
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	absent := maps.Clone(c.seen)
	for _, m := range listed.groups {
		if last := c.seen[m.groupID()]; last != nil {
			m.queued = last.queued
		}
		c.seen[m.groupID()] = m
		delete(absent, m.groupID())
	}
	for id, m := range absent {
		switch err := listed.failureIn(m.location); {
		case m.project != listed.project:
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
	c.templates.keepOnly(used)
}
