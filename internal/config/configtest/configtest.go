// Package configtest parses pool rules for tests that need no real cloud.
package configtest

import "github.com/nodeweir/nodeweir/internal/config"

// ParsePools parses a config file that has the given YAML as its `pools`.
func ParsePools(pools string) (config.Config, error) {
	source := config.Source{File: "test", Clouds: config.CloudSchemas{{
		Key:           stub{}.Key(),
		Read:          func(config.Value) config.Cloud { return stub{} },
		NewFlagParser: func() config.FlagParser { return stub{} },
	}}}
	return source.Parse([]byte("apiVersion: " + config.APIVersion + "\nclouds: [{stub: {}}]\npools: " + pools))
}

// stub is the section and the flag parser of a cloud that has no settings.
type stub struct{}

func (stub) Key() string                                       { return "stub" }
func (stub) CheckSelection() error                             { return nil }
func (stub) AddDiscovery(string) (config.PoolRules, error)     { return nil, nil }
func (stub) AddURL(string) (func(config.GroupRef) bool, error) { return nil, nil }
func (stub) ParseOwnFlags() config.ProblemsError               { return nil }
func (stub) Used() bool                                        { return false }
func (stub) AddNames([]string)                                 {}
func (stub) Merge([]config.Cloud) ([]config.Cloud, error)      { return nil, nil }
