package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeweir/nodeweir/provider/cloud"
)

// A selection is what the pool flags ask for.
type selection struct {
	aws AWS
	gce GCE
	// names are from --nodes with no URL, which does not say the cloud.
	names []string
	// cloudConfig reports that --gce-cloud-config was read, which may set nothing.
	cloudConfig bool
	rules       PoolRules
	problems    ProblemsError
}

// applyFlags adds the flags' groups and bounds to c. As in the autoscaler,
// --nodes beats discovery. The file beats both, since it can change at run time.
func (s Source) applyFlags(c *Config) ProblemsError {
	sel := selection{gce: GCE{Regional: s.Regional}}
	sel.each("--node-group-auto-discovery", s.Discovery, sel.addDiscovery)
	sel.each("--nodes", s.Nodes, sel.addNodes)
	sel.each("--gce-location", s.GCELocations, func(text string) error {
		location, err := parseLocation(text)
		sel.gce.Locations = append(sel.gce.Locations, location)
		return err
	})
	if s.GCEProject != "" {
		sel.each("--gce-project", []string{s.GCEProject}, func(text string) (err error) {
			sel.gce.Project, err = parseProject(text)
			return err
		})
	}
	if s.GCECloudConfig != "" {
		sel.each("--gce-cloud-config", []string{s.GCECloudConfig}, sel.addCloudConfig)
	}
	if len(sel.problems) > 0 {
		return sel.problems
	}

	sel.placeNames(c.Clouds)
	for _, join := range []func(*Config) error{sel.joinAWS, sel.joinGCE} {
		if err := join(c); err != nil {
			sel.problems = append(sel.problems, Problem{Source: "pool flags", Cause: err.Error()})
		}
	}
	c.Pools = slices.Concat(sel.rules, c.Pools)
	return sel.problems
}

func (sel *selection) each(flag string, values []string, add func(string) error) {
	for _, text := range values {
		if err := add(strings.TrimSpace(text)); err != nil {
			sel.problems = append(sel.problems, Problem{Source: flag + "=" + strconv.Quote(text), Cause: err.Error()})
		}
	}
}

func (sel *selection) addNodes(spec string) error {
	parts := strings.SplitN(spec, ":", 3)
	if len(parts) != 3 {
		return errors.New("write MIN:MAX:NAME, such as 1:10:workers")
	}
	bounds, err := parseBounds(parts[0], parts[1])
	if err != nil {
		return err
	}
	name, err := parseName(strings.TrimSpace(parts[2]))
	if err != nil {
		return fmt.Errorf("name: %w", err)
	}

	selects := func(g cloud.Group) bool { return g.Name == name }
	if mig := migURL.FindStringSubmatch(name); mig != nil {
		scope := "projects/" + mig[1] + "/" + mig[2] + "/"
		selects = func(g cloud.Group) bool { return g.Name == mig[3] && strings.Contains(g.ID, scope) }
		sel.gce.Names = append(sel.gce.Names, name)
	} else if strings.Contains(name, "://") {
		return errors.New("a group's URL ends projects/PROJECT/zones/ZONE/instanceGroups/NAME")
	} else {
		sel.names = append(sel.names, name)
	}
	sel.rules = append(sel.rules, PoolRule{Match: name, Pool: bounds, selects: selects})
	return nil
}

func parseBounds(minText, maxText string) (Pool, error) {
	minimum, err := parseCount(minText)
	if err != nil {
		return Pool{}, fmt.Errorf("min: %w", err)
	}
	maximum, err := parseCount(maxText)
	if err != nil {
		return Pool{}, fmt.Errorf("max: %w", err)
	}
	if minimum > maximum {
		return Pool{}, fmt.Errorf("min %d is above max %d", minimum, maximum)
	}
	return Pool{Min: &minimum, Max: &maximum}, nil
}

func (sel *selection) addDiscovery(spec string) error {
	kind, parameters, _ := strings.Cut(spec, ":")
	switch strings.ToLower(strings.TrimSpace(kind)) {
	case "asg":
		return sel.addTags(parameters)
	case "mig":
		return sel.addPrefix(parameters)
	}
	return errors.New("write asg:tag=KEY,KEY=VALUE or mig:namePrefix=PREFIX,min=0,max=10")
}

// addTags adds to the tags that a group must all carry: in the autoscaler too,
// a second asg: flag narrows the first.
func (sel *selection) addTags(parameters string) error {
	keyword, tags, _ := strings.Cut(parameters, "=")
	if !strings.EqualFold(strings.TrimSpace(keyword), "tag") {
		return errors.New("write asg:tag=KEY,KEY=VALUE")
	}
	for tag := range strings.SplitSeq(tags, ",") {
		key, value, _ := strings.Cut(tag, "=")
		key, err := parseName(strings.TrimSpace(key))
		if err != nil {
			return fmt.Errorf("a tag's key: %w", err)
		}
		value = strings.TrimSpace(value)
		if earlier, seen := sel.aws.Tags[key]; seen && earlier != value {
			return fmt.Errorf("tag %q cannot be both %q and %q: to select either, use two entries under clouds", key, earlier, value)
		}
		sel.aws.Tags = merged(sel.aws.Tags, map[string]string{key: value})
	}
	return nil
}

func (sel *selection) addPrefix(parameters string) error {
	values := map[string]string{}
	for parameter := range strings.SplitSeq(parameters, ",") {
		key, value, _ := strings.Cut(parameter, "=")
		folded := strings.ToLower(strings.TrimSpace(key))
		if _, seen := values[folded]; seen || !slices.Contains([]string{"nameprefix", "min", "max"}, folded) {
			return fmt.Errorf("unexpected %q: write mig:namePrefix=PREFIX,min=0,max=10", key)
		}
		values[folded] = strings.TrimSpace(value)
	}
	prefix, err := parseNamePrefix(values["nameprefix"])
	if err != nil {
		return fmt.Errorf("namePrefix: %w", err)
	}
	if values["max"] == "" {
		return errors.New("max is required, since a managed instance group has no bounds of its own")
	}
	bounds, err := parseBounds(cmp.Or(values["min"], "0"), values["max"])
	if err != nil {
		return err
	}
	sel.gce.NamePrefixes = append(sel.gce.NamePrefixes, prefix)
	sel.rules = append(sel.rules, PoolRule{Match: prefix + "*", Pool: bounds, selects: func(g cloud.Group) bool {
		return strings.HasPrefix(g.Name, prefix) && migURL.MatchString(g.ID)
	}})
	return nil
}

// placeNames takes bare names for Auto Scaling groups, as the autoscaler does,
// unless everything else speaks of GCE alone.
func (sel *selection) placeNames(clouds []Cloud) {
	awsEntries, gceEntries := split(clouds)
	aws := len(awsEntries)+len(sel.aws.Tags) > 0
	gce := len(gceEntries)+len(sel.gce.NamePrefixes)+len(sel.gce.Names) > 0 || sel.locatesGCE()
	if gce && !aws {
		sel.gce.Names = append(sel.gce.Names, sel.names...)
	} else {
		sel.aws.Names = sel.names
	}
}

func (sel *selection) locatesGCE() bool {
	return sel.gce.Project != "" || len(sel.gce.Locations) > 0 || sel.gce.Regional || sel.cloudConfig
}

func split(clouds []Cloud) (aws []*AWS, gce []*GCE) {
	for _, c := range clouds {
		if c.AWS != nil {
			aws = append(aws, c.AWS)
		}
		if c.GCE != nil {
			gce = append(gce, c.GCE)
		}
	}
	return aws, gce
}

// joinAWS looks for the flags' groups where the file's aws entry looks.
func (sel *selection) joinAWS(c *Config) error {
	entries, _ := split(c.Clouds)
	switch {
	case len(sel.aws.Tags)+len(sel.aws.Names) == 0:
		return nil
	case len(entries) == 0:
		c.Clouds = append(c.Clouds, Cloud{AWS: &sel.aws})
		return nil
	case len(entries) > 1:
		return errors.New("the config has several aws entries, so the flags' region is unclear: move these groups into it")
	}
	entry := entries[0]
	entry.Names = append(entry.Names, sel.aws.Names...)
	if len(entry.Tags) == 0 {
		entry.Tags = sel.aws.Tags
	} else if len(sel.aws.Tags) > 0 && !maps.Equal(entry.Tags, sel.aws.Tags) {
		// Merging the tags would drop groups that the file alone selects.
		sibling := *entry
		sibling.Tags, sibling.Names = sel.aws.Tags, nil
		c.Clouds = append(c.Clouds, Cloud{AWS: &sibling})
	}
	return nil
}

// joinGCE looks for the flags' groups where the file's gce entry looks.
func (sel *selection) joinGCE(c *Config) error {
	_, entries := split(c.Clouds)
	selects := len(sel.gce.NamePrefixes)+len(sel.gce.Names) > 0
	switch {
	case sel.locatesGCE() && len(entries) > 0:
		return errors.New("--gce-project, --gce-location, --gce-cloud-config and --regional are for use without a gce entry: set project and locations in the config")
	case sel.locatesGCE() && !selects:
		return errors.New("--gce-project, --gce-location, --gce-cloud-config and --regional need a GCE group in --nodes or --node-group-auto-discovery")
	case !selects:
	case len(entries) == 0:
		c.Clouds = append(c.Clouds, Cloud{GCE: &sel.gce})
	case len(entries) > 1:
		return errors.New("the config has several gce entries, so the flags' project is unclear: move these groups into it")
	default:
		entries[0].NamePrefixes = append(entries[0].NamePrefixes, sel.gce.NamePrefixes...)
		entries[0].Names = append(entries[0].Names, sel.gce.Names...)
	}
	return nil
}
