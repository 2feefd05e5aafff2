package gce

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/nodeweir/nodeweir/internal/config"
)

const discoveryForm = "mig:namePrefix=PREFIX,min=0,max=10"

// locationFlags say where the GCE groups of the pool flags are.
type locationFlags struct {
	project   string
	locations []string
	regional  bool
	// cloudConfig is the path of an INI file that gives defaults for project and locations.
	cloudConfig string
}

func (f *locationFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.project, "gce-project", "", "`project` of the GCE groups in those flags (default: this machine's)")
	flags.StringSliceVar(&f.locations, "gce-location", nil, "`zones` or regions of the GCE groups in those flags (default: this machine's zone)")
	flags.StringVar(&f.cloudConfig, "gce-cloud-config", "", "the built-in GCE provider's --cloud-config `file`, for its project-id and local-zone")
	flags.BoolVar(&f.regional, "regional", false, "look for GCE groups in this machine's whole region")
}

func (f *locationFlags) given() bool {
	return f.project != "" || len(f.locations) > 0 || f.regional || f.cloudConfig != ""
}

// flagParser collects the groups that the autoscaler's pool flags select on GCE.
type flagParser struct {
	flags    locationFlags
	selected Config
}

func (p *flagParser) AddDiscovery(parameters string) (config.PoolRules, error) {
	values := map[string]string{}
	for parameter := range strings.SplitSeq(parameters, ",") {
		key, value, _ := strings.Cut(parameter, "=")
		folded := strings.ToLower(strings.TrimSpace(key))
		if _, seen := values[folded]; seen || !slices.Contains([]string{"nameprefix", "min", "max"}, folded) {
			return nil, fmt.Errorf("unexpected %q: write %s", key, discoveryForm)
		}
		values[folded] = strings.TrimSpace(value)
	}
	prefix, err := parseNamePrefix(values["nameprefix"])
	if err != nil {
		return nil, fmt.Errorf("namePrefix: %w", err)
	}
	if values["max"] == "" {
		return nil, errors.New("max is required, since a managed instance group has no bounds of its own")
	}
	bounds, err := config.ParseBounds(cmp.Or(values["min"], "0"), values["max"])
	if err != nil {
		return nil, err
	}
	p.selected.NamePrefixes = append(p.selected.NamePrefixes, prefix)
	selects := func(g config.GroupRef) bool { return strings.HasPrefix(g.Name, prefix) && migURL.MatchString(g.ID) }
	return config.PoolRules{config.FlagRule(prefix+"*", bounds, selects)}, nil
}

func (p *flagParser) AddURL(name string) (func(config.GroupRef) bool, error) {
	match := migURL.FindStringSubmatch(name)
	if match == nil {
		if strings.Contains(name, "://") {
			return nil, errors.New("a group's URL ends projects/PROJECT/zones/ZONE/instanceGroups/NAME")
		}
		return nil, nil
	}
	p.selected.Names = append(p.selected.Names, name)
	scope := "projects/" + match[1] + "/" + match[2] + "/"
	return func(g config.GroupRef) bool { return g.Name == match[3] && strings.Contains(g.ID, scope) }, nil
}

func (p *flagParser) ParseOwnFlags() config.ProblemsError {
	p.selected.Regional = p.flags.regional
	problems := config.ParseFlag("--gce-location", p.flags.locations, func(text string) error {
		location, err := parseLocation(text)
		p.selected.Locations = append(p.selected.Locations, location)
		return err
	})
	if p.flags.project != "" {
		problems = append(problems, config.ParseFlag("--gce-project", []string{p.flags.project}, func(text string) (err error) {
			p.selected.Project, err = parseProject(text)
			return err
		})...)
	}
	if p.flags.cloudConfig != "" {
		problems = append(problems, config.ParseFlag("--gce-cloud-config", []string{p.flags.cloudConfig}, p.selected.addCloudConfig)...)
	}
	return problems
}

func (p *flagParser) Used() bool { return p.selected.selectsGroups() || p.flags.given() }

func (p *flagParser) AddNames(names []string) { p.selected.Names = append(p.selected.Names, names...) }

// Merge looks for the flags' groups in the project and locations of the file's gce section.
func (p *flagParser) Merge(sections []config.Cloud) ([]config.Cloud, error) {
	const names = "--gce-project, --gce-location, --gce-cloud-config and --regional"
	switch {
	case p.flags.given() && len(sections) > 0:
		return nil, errors.New(names + " are for use without a gce entry: set project and locations in the config")
	case p.flags.given() && !p.selected.selectsGroups():
		return nil, errors.New(names + " need a GCE group in --nodes or --node-group-auto-discovery")
	case !p.selected.selectsGroups():
		return nil, nil
	case len(sections) == 0:
		return []config.Cloud{&p.selected}, nil
	case len(sections) > 1:
		return nil, errors.New("the config has several gce entries, so the flags' project is unclear: move these groups into it")
	}
	section := sections[0].(*Config)
	section.NamePrefixes = append(section.NamePrefixes, p.selected.NamePrefixes...)
	section.Names = append(section.Names, p.selected.Names...)
	return nil, nil
}
