package aws

import (
	"errors"

	"github.com/nodeweir/nodeweir/internal/config"
)

const configKey = "aws"

// Config is an `aws` section of the config file. It selects the Auto Scaling
// groups of one region that carry all of Tags, and those in Names.
type Config struct {
	// Region, when empty, is found as the SDK finds it.
	Region string
	// RoleARN is a role to assume.
	RoleARN  string
	Endpoint string
	// Tags with an empty value match any value.
	Tags  map[string]string
	Names []string
}

// Key implements config.Cloud.
func (*Config) Key() string { return configKey }

// CheckSelection implements config.Cloud.
func (c *Config) CheckSelection() error {
	if !c.selectsGroups() {
		return errors.New("selects no groups: give aws tags or names")
	}
	return nil
}

func (c *Config) selectsGroups() bool { return len(c.Tags)+len(c.Names) > 0 }

var (
	parseRegion  = config.LowerCased(config.Matching(`[a-z]+(-[a-z]+)+-\d+`, "an AWS region, such as us-east-1"))
	parseRoleARN = config.Matching(`arn:[a-z-]+:iam::\d{12}:role/\S+`, "a role's ARN, such as arn:aws:iam::123456789012:role/nodeweir")
)

func parseTagValue(_, text string) (string, error) { return text, config.CheckVisible(text) }

func readConfig(v config.Value) config.Cloud {
	var c Config
	v.Read(config.Fields{
		"region":   func(v config.Value) { c.Region = config.Scalar(v, parseRegion) },
		"roleARN":  func(v config.Value) { c.RoleARN = config.Scalar(v, parseRoleARN) },
		"endpoint": func(v config.Value) { c.Endpoint = config.Scalar(v, config.ParseEndpoint) },
		"tags":     func(v config.Value) { c.Tags = config.Mapping(v, config.ParseName, parseTagValue) },
		"names":    func(v config.Value) { c.Names = config.Scalars(v, config.ParseName) },
	})
	return &c
}
