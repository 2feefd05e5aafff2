package gce

import (
	"errors"
	"regexp"

	"github.com/nodeweir/nodeweir/internal/config"
)

const configKey = "gce"

// Config is a `gce` section of the config file. It selects the managed instance
// groups of one project whose name starts with one of NamePrefixes or is in Names.
type Config struct {
	// Project and Locations, when empty, come from the metadata server.
	Project string
	// Locations are zones or regions. A region covers its regional groups and
	// the zonal groups in its zones.
	Locations []string
	// Regional widens a location taken from the metadata server to its region.
	Regional     bool
	Endpoint     string
	NamePrefixes []string
	// Names are bare names, looked for in Locations, or group URLs.
	Names []string
}

// Key implements config.Cloud.
func (*Config) Key() string { return configKey }

// CheckSelection implements config.Cloud.
func (c *Config) CheckSelection() error {
	if !c.selectsGroups() {
		return errors.New("selects no groups: give gce a namePrefix or names")
	}
	return nil
}

func (c *Config) selectsGroups() bool { return len(c.NamePrefixes)+len(c.Names) > 0 }

func readConfig(v config.Value) config.Cloud {
	var c Config
	v.Read(config.Fields{
		"project":    func(v config.Value) { c.Project = config.Scalar(v, parseProject) },
		"locations":  func(v config.Value) { c.Locations = config.Scalars(v, parseLocation) },
		"endpoint":   func(v config.Value) { c.Endpoint = config.Scalar(v, config.ParseEndpoint) },
		"namePrefix": func(v config.Value) { c.NamePrefixes = config.OneOrMore(v, parseNamePrefix) },
		"names":      func(v config.Value) { c.Names = config.Scalars(v, parseNameOrURL) },
	})
	return &c
}

var (
	parseProject    = config.LowerCased(config.Matching(`([a-z0-9.-]+:)?[a-z0-9][a-z0-9-]*`, "a project ID, such as acme-prod"))
	parseLocation   = config.LowerCased(config.Matching(regionPattern+`(-[a-z0-9]+)?`, "a region or zone, such as us-central1 or us-central1-a"))
	parseNamePrefix = config.LowerCased(config.Matching(`[a-z][a-z0-9-]*`, "the start of a group's name: give letters, digits and dashes, with no wildcard"))
	parseGroupName  = config.LowerCased(config.Matching(`[a-z][a-z0-9-]*`, "a group's name, nor a URL that ends projects/PROJECT/zones/ZONE/instanceGroups/NAME"))
)

// migURL captures a group's project, scope (zones/Z or regions/R) and name.
var migURL = regexp.MustCompile(`^(?:https?://\S+/)?projects/([a-z0-9.:-]+)/((?:zones|regions)/[a-z0-9-]+)/instanceGroup(?:Manager)?s/([a-z][a-z0-9-]*)$`)

func parseNameOrURL(text string) (string, error) {
	if migURL.MatchString(text) {
		return text, nil
	}
	return parseGroupName(text)
}
