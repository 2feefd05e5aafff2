package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// A FlagParser collects what the pool flags say about one cloud. Its methods are
// called in the order in which they are listed.
type FlagParser interface {
	// AddDiscovery reads what follows the colon in one of this cloud's
	// --node-group-auto-discovery flags, and returns a rule for any bounds in it.
	AddDiscovery(parameters string) (PoolRules, error)
	// AddURL selects the group that a --nodes flag names, if the name is in a
	// form that only this cloud has. It returns what matches that group, or nil.
	// An error counts only if no other cloud takes the name.
	AddURL(name string) (func(GroupRef) bool, error)
	// ParseOwnFlags reads the flags that CloudSchema.AddFlags defined.
	ParseOwnFlags() ProblemsError
	// Used reports whether any flag so far was for this cloud.
	Used() bool
	// AddNames selects the groups that --nodes gave by a bare name.
	AddNames(names []string)
	// Merge adds the selected groups to this cloud's sections of the file, which
	// it may change, and returns any further section that they need.
	Merge(sections []Cloud) ([]Cloud, error)
}

// AddFlags defines the flags that select groups, and binds them to s.
func (s *Source) AddFlags(flags *pflag.FlagSet) {
	nodesHelp := "a group to manage, as `MIN:MAX:NAME`"
	for _, schema := range s.Clouds {
		if schema.NodesHelp != "" {
			nodesHelp += "; " + schema.NodesHelp
		}
	}
	flags.StringArrayVar(&s.Nodes, "nodes", nil, nodesHelp+" (repeatable)")
	flags.StringArrayVar(&s.Discovery, "node-group-auto-discovery", nil, "groups to manage, as a `spec`: "+s.Clouds.discoveryForms()+" (repeatable)")
	for _, schema := range s.Clouds {
		if schema.AddFlags != nil {
			schema.AddFlags(flags)
		}
	}
}

// ParseFlag passes each value of a flag to parse, and returns the problems.
func ParseFlag(flag string, values []string, parse func(string) error) ProblemsError {
	var problems ProblemsError
	for _, text := range values {
		if err := parse(strings.TrimSpace(text)); err != nil {
			problems = append(problems, Problem{Source: flag + "=" + strconv.Quote(text), Cause: err.Error()})
		}
	}
	return problems
}

// poolFlags is what the pool flags ask for.
type poolFlags struct {
	schemas CloudSchemas
	// parsers has one parser for each schema.
	parsers []FlagParser
	// bareNames are the names in --nodes that do not say which cloud they are in.
	bareNames []string
	rules     PoolRules
}

// applyFlags adds the flags' groups and bounds to c. As in the autoscaler,
// --nodes overrides discovery. The file overrides both, since it can change at run time.
func (s Source) applyFlags(c *Config) ProblemsError {
	f := poolFlags{schemas: s.Clouds}
	for _, schema := range s.Clouds {
		f.parsers = append(f.parsers, schema.NewFlagParser())
	}
	problems := ParseFlag("--node-group-auto-discovery", s.Discovery, f.addDiscovery)
	problems = append(problems, ParseFlag("--nodes", s.Nodes, f.addNodes)...)
	for _, parser := range f.parsers {
		problems = append(problems, parser.ParseOwnFlags()...)
	}
	if len(problems) > 0 {
		return problems
	}

	f.defaultParser(c.Clouds).AddNames(f.bareNames)
	for i, parser := range f.parsers {
		added, err := parser.Merge(sectionsOf(c.Clouds, s.Clouds[i].Key))
		if err != nil {
			problems = append(problems, Problem{Source: "pool flags", Cause: err.Error()})
		}
		c.Clouds = append(c.Clouds, added...)
	}
	c.Pools = slices.Concat(f.rules, c.Pools)
	return problems
}

func (f *poolFlags) addDiscovery(spec string) error {
	kind, parameters, _ := strings.Cut(spec, ":")
	for i, schema := range f.schemas {
		if own, _, _ := strings.Cut(schema.DiscoveryForm, ":"); own == strings.ToLower(strings.TrimSpace(kind)) {
			rules, err := f.parsers[i].AddDiscovery(parameters)
			f.rules = append(f.rules, rules...)
			return err
		}
	}
	return errors.New("write " + f.schemas.discoveryForms())
}

func (f *poolFlags) addNodes(spec string) error {
	parts := strings.SplitN(spec, ":", 3)
	if len(parts) != 3 {
		return errors.New("write MIN:MAX:NAME, such as 1:10:workers")
	}
	bounds, err := ParseBounds(parts[0], parts[1])
	if err != nil {
		return err
	}
	name, err := ParseName(strings.TrimSpace(parts[2]))
	if err != nil {
		return fmt.Errorf("name: %w", err)
	}
	selects, err := f.addName(name)
	if err != nil {
		return err
	}
	f.rules = append(f.rules, FlagRule(name, bounds, selects))
	return nil
}

// addName selects the group of one --nodes flag, and returns what matches it.
func (f *poolFlags) addName(name string) (func(GroupRef) bool, error) {
	var malformed error
	for _, parser := range f.parsers {
		selects, err := parser.AddURL(name)
		if selects != nil {
			return selects, nil
		}
		malformed = cmp.Or(malformed, err)
	}
	if malformed != nil {
		return nil, malformed
	}
	f.bareNames = append(f.bareNames, name)
	return func(g GroupRef) bool { return g.Name == name }, nil
}

// defaultParser returns the parser that gets the bare names. It picks the first cloud that the
// file or another flag mentions. If none is mentioned, it picks the first supported cloud.
func (f *poolFlags) defaultParser(sections []Cloud) FlagParser {
	for i, parser := range f.parsers {
		if parser.Used() || len(sectionsOf(sections, f.schemas[i].Key)) > 0 {
			return parser
		}
	}
	return f.parsers[0]
}

func sectionsOf(sections []Cloud, key string) []Cloud {
	return slices.DeleteFunc(slices.Clone(sections), func(section Cloud) bool { return section.Key() != key })
}

// ParseBounds reads the minimum and the maximum that a flag gives a pool.
func ParseBounds(minText, maxText string) (Pool, error) {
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
