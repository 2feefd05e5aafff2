package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
)

const metadataTimeout = 10 * time.Second

// selection decides which groups are managed.
type selection struct {
	// names and prefixes are looked for in project and locations.
	project         string
	locations       []location
	names, prefixes []string
	// refs are given by URL, and may be anywhere.
	refs []ref
}

func newSelection(ctx context.Context, cfg Config) (selection, error) {
	s, err := parseSelection(cfg)
	if err != nil || !s.searches() {
		return s, err
	}

	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	if s.project == "" {
		if s.project, err = askMetadata(ctx, "project/project-id", validProject.MatchString); err != nil {
			return s, fmt.Errorf("no project is configured, and %w; set `project` in the config, or --gce-project", err)
		}
	}
	if len(s.locations) == 0 {
		zone, err := askMetadata(ctx, "instance/zone", validLocation.MatchString)
		if err != nil {
			return s, fmt.Errorf("no location is configured, and %w; set `locations` in the config, or --gce-location", err)
		}
		here := location(zone)
		if cfg.Regional {
			here = here.region()
		}
		s.locations = []location{here}
	}
	return s, nil
}

func askMetadata(ctx context.Context, key string, valid func(string) bool) (string, error) {
	response, err := metadata.GetWithContext(ctx, key)
	if err != nil {
		return "", fmt.Errorf("asking the metadata server failed: %w", err)
	}
	value := path.Base(strings.TrimSpace(response))
	if !valid(value) {
		return "", fmt.Errorf("the metadata server answered %.80q", response)
	}
	return value, nil
}

// parseSelection folds letter case, since Compute Engine has only lower-case names.
func parseSelection(cfg Config) (selection, error) {
	var problems []error
	check := func(text string, valid func(string) bool, problem string) string {
		folded := strings.ToLower(strings.TrimSpace(text))
		if !valid(folded) {
			problems = append(problems, fmt.Errorf("%q is not %s", text, problem))
		}
		return folded
	}

	var s selection
	if cfg.Project != "" {
		s.project = check(cfg.Project, validProject.MatchString, "a project ID")
	}
	for _, text := range cfg.Locations {
		s.locations = append(s.locations, location(check(text, validLocation.MatchString, "a zone or region: write us-central1-a or us-central1")))
	}
	for _, text := range cfg.NamePrefixes {
		s.prefixes = append(s.prefixes, check(text, validName.MatchString, "the start of a group's name: a prefix is plain text, not a pattern"))
	}
	for _, text := range cfg.Names {
		if !strings.Contains(text, "/") {
			s.names = append(s.names, check(text, validName.MatchString, "the name of a group"))
			continue
		}
		group, err := parseGroupURL(text)
		s.refs, problems = append(s.refs, group), append(problems, err)
	}
	if !s.searches() && len(s.refs) == 0 {
		problems = append(problems, errors.New("no group is selected: give names or a name prefix"))
	}
	return s, errors.Join(problems...)
}

func (s selection) searches() bool { return len(s.names)+len(s.prefixes) > 0 }

func (s selection) projects() []string {
	var projects []string
	if s.searches() {
		projects = append(projects, s.project)
	}
	for _, group := range s.refs {
		projects = append(projects, group.project)
	}
	slices.Sort(projects)
	return slices.Compact(projects)
}

func (s selection) selects(group ref) bool {
	// As in the built-in provider (parseMIGAutoDiscoverySpec in
	// cloudprovider/gce/gce_manager.go), a name that equals the prefix is not selected.
	// Switching to nodeweir must not add a group that was left alone before.
	extends := func(prefix string) bool { return group.name != prefix && strings.HasPrefix(group.name, prefix) }
	return slices.Contains(s.refs, group) ||
		s.searchesIn(group.project, group.location) && (slices.Contains(s.names, group.name) || slices.ContainsFunc(s.prefixes, extends))
}

func (s selection) searchesIn(project string, where location) bool {
	return s.searches() && project == s.project && slices.ContainsFunc(s.locations, func(l location) bool { return l.covers(where) })
}

// mayHaveGroupsIn reports whether a selected group could be in the location.
func (s selection) mayHaveGroupsIn(project string, where location) bool {
	return s.searchesIn(project, where) ||
		slices.ContainsFunc(s.refs, func(group ref) bool { return group.project == project && group.location == where })
}
