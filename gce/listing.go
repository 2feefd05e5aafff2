package gce

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// projectListing is the result of listing one project's groups.
type projectListing struct {
	project string
	groups  []*mig
	// unselected names the groups that are not selected, with their locations.
	unselected []string
	// unreachable has the locations that did not answer.
	unreachable map[location]error
	// incomplete is set if groups may be missing anywhere.
	incomplete error
	// failed is set if there was no listing at all.
	failed error
}

// recordUnreachable looks for the three signs that a successful page of
// instanceGroupManagers.aggregatedList is partial: its unreachables, a warning on a scope,
// and a warning on the page.
func (l *projectListing) recordUnreachable(page *compute.InstanceGroupManagerAggregatedList) {
	scopes := slices.Clone(page.Unreachables)
	for scope, list := range page.Items {
		if list.Warning != nil && partial(list.Warning.Code) {
			scopes = append(scopes, scope)
		}
	}
	for _, scope := range scopes {
		err := fmt.Errorf("%s of project %s is unreachable", scope, l.project)
		if where := location(path.Base(scope)); where.valid() {
			l.unreachable[where] = err
		} else {
			l.incomplete = err
		}
	}
	if page.Warning != nil && partial(page.Warning.Code) && len(scopes) == 0 {
		l.incomplete = fmt.Errorf("the listing of project %s is partial: %s", l.project, page.Warning.Message)
	}
}

func partial(code string) bool { return code == "UNREACHABLE" || code == "PARTIAL_SUCCESS" }

// failureIn returns why the listing may lack groups in a location, or nil if it is complete there.
func (l *projectListing) failureIn(where location) error {
	return cmp.Or(l.incomplete, l.unreachable[where], l.unreachable[where.region()])
}

// missing returns a refused group for each configured name that certainly does not exist, so
// that a typo shows up among the pools.
func (l *projectListing) missing(selected selection) []cloud.Group {
	var groups []cloud.Group
	add := func(id, name, scope, where string) {
		groups = append(groups, cloud.Group{
			ID: id, Name: name, Scope: scope, InstancesListed: true,
			Refusal: condition.New(condition.GroupNotFound, fmt.Sprintf("there is no managed instance group of this name in %s of project %s", where, l.project), "check the name, the location and the project"),
		})
	}
	for _, r := range selected.refs {
		if r.project == l.project && l.failureIn(r.location) == nil && !slices.ContainsFunc(l.groups, func(m *mig) bool { return m.ref == r }) {
			add(r.groupID(), r.name, r.scope(), string(r.location))
		}
	}
	if selected.project != l.project || l.incomplete != nil || len(l.unreachable) > 0 {
		return groups
	}
	for _, name := range selected.names {
		if !slices.ContainsFunc(l.groups, func(m *mig) bool { return m.name == name }) {
			add(l.project+"/"+name, name, l.scope(), fmt.Sprint(selected.locations))
		}
	}
	return groups
}

func (l *projectListing) scope() string { return "projects/" + l.project }
