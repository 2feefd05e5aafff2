package config

import (
	"strings"

	"github.com/spf13/pflag"
)

// Cloud is one cloud's section of an item under `clouds`. It says which groups
// to manage in one account or project. Each cloud's package has its own type.
type Cloud interface {
	// Key is the Key of the cloud's schema.
	Key() string
	// CheckSelection returns an error if the section selects no groups, which
	// must never be taken to mean all of them.
	CheckSelection() error
}

// CloudSchema is one cloud's part of the config file and of the flags.
type CloudSchema struct {
	// Key names the cloud's section in the file, such as "aws".
	Key string
	// Read reads that section. It reports problems through the Value, and
	// returns a section even so.
	Read func(Value) Cloud

	// DiscoveryForm shows how --node-group-auto-discovery is written for this
	// cloud. The word before its colon tells one cloud's flags from another's.
	DiscoveryForm string
	// NodesHelp, if set, is added to the help of --nodes.
	NodesHelp string
	// AddFlags, if set, defines the flags that only this cloud has.
	AddFlags func(*pflag.FlagSet)
	// NewFlagParser is called each time that the configuration is parsed.
	NewFlagParser func() FlagParser
}

// CloudSchemas are the supported clouds, in order of preference.
type CloudSchemas []CloudSchema

// A cloudEntry is one item under `clouds`. A valid one has exactly one section.
type cloudEntry struct {
	position Value
	sections []Cloud
	// valid reports that the item was read without a problem.
	valid bool
}

func (schemas CloudSchemas) readEntry(v Value) cloudEntry {
	before := len(v.doc.problems)
	entry := cloudEntry{position: v}
	known := Fields{}
	for _, schema := range schemas {
		known[schema.Key] = func(v Value) { entry.sections = append(entry.sections, schema.Read(v)) }
	}
	v.Read(known)
	if len(entry.sections) > 1 {
		a, b := entry.sections[0].Key(), entry.sections[1].Key()
		v.fail("has both %s and %s: start each with its own dash", min(a, b), max(a, b))
	}
	entry.valid = len(v.doc.problems) == before
	return entry
}

func (schemas CloudSchemas) checkSelection(entry cloudEntry) {
	if !entry.valid {
		return
	}
	if len(entry.sections) == 0 {
		entry.position.fail("needs %s, with its settings under it", schemas.either(func(s CloudSchema) string { return s.Key }))
	} else if err := entry.sections[0].CheckSelection(); err != nil {
		entry.position.fail("%v", err)
	}
}

// either lists one field of each schema as alternatives, for a message.
func (schemas CloudSchemas) either(field func(CloudSchema) string) string {
	texts := make([]string, len(schemas))
	for i, schema := range schemas {
		texts[i] = field(schema)
	}
	return strings.Join(texts, " or ")
}

func (schemas CloudSchemas) discoveryForms() string {
	return schemas.either(func(s CloudSchema) string { return s.DiscoveryForm })
}
