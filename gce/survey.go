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

// missing stands in for each group that is configured by name and surely does
// not exist, so that a typo shows up among the pools.
func (s *survey) missing(selected selection) []cloud.Group {
	var groups []cloud.Group
	add := func(id, name, scope, where string) {
		groups = append(groups, cloud.Group{
			ID: id, Name: name, Scope: scope, HasInstances: true,
			Refusal: condition.New(condition.GroupNotFound, fmt.Sprintf("there is no managed instance group of this name in %s of project %s", where, s.project), "check the name, the location and the project"),
		})
	}
	for _, r := range selected.refs {
		if r.project == s.project && s.doubt(r.location) == nil && !slices.ContainsFunc(s.groups, func(m *mig) bool { return m.ref == r }) {
			add(r.groupID(), r.name, r.scope(), string(r.location))
		}
	}
	if selected.project != s.project || s.incomplete != nil || len(s.unreachable) > 0 {
		return groups
	}
	for _, name := range selected.names {
		if !slices.ContainsFunc(s.groups, func(m *mig) bool { return m.name == name }) {
			add(s.project+"/"+name, name, s.scope(), fmt.Sprint(selected.locations))
		}
	}
	return groups
}

func (s *survey) scope() string { return "projects/" + s.project }
