package aws

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/nodeweir/nodeweir/internal/config"
)

const discoveryForm = "asg:tag=KEY,KEY=VALUE"

// flagParser collects the groups that the autoscaler's pool flags select on AWS.
type flagParser struct{ selected Config }

// AddDiscovery adds to the tags that a group must all carry. A second asg: flag narrows the
// first, as in the built-in provider (buildAsgTags in
// cloudprovider/aws/auto_scaling_groups.go).
func (p *flagParser) AddDiscovery(parameters string) (config.PoolRules, error) {
	keyword, tags, _ := strings.Cut(parameters, "=")
	if !strings.EqualFold(strings.TrimSpace(keyword), "tag") {
		return nil, errors.New("write " + discoveryForm)
	}
	if p.selected.Tags == nil {
		p.selected.Tags = map[string]string{}
	}
	for tag := range strings.SplitSeq(tags, ",") {
		key, value, _ := strings.Cut(tag, "=")
		key, err := config.ParseName(strings.TrimSpace(key))
		if err != nil {
			return nil, fmt.Errorf("a tag's key: %w", err)
		}
		value = strings.TrimSpace(value)
		if earlier, seen := p.selected.Tags[key]; seen && earlier != value {
			return nil, fmt.Errorf("tag %q cannot be both %q and %q: to select either, use two entries under clouds", key, earlier, value)
		}
		p.selected.Tags[key] = value
	}
	return nil, nil
}

// AddURL takes no name, since an Auto Scaling group has no URL.
func (*flagParser) AddURL(string) (func(config.GroupRef) bool, error) { return nil, nil }

func (*flagParser) ParseOwnFlags() config.ProblemsError { return nil }

func (p *flagParser) Used() bool { return p.selected.selectsGroups() }

func (p *flagParser) AddNames(names []string) { p.selected.Names = names }

// Merge looks for the flags' groups in the region and account of the file's aws section.
func (p *flagParser) Merge(sections []config.Cloud) ([]config.Cloud, error) {
	switch {
	case !p.selected.selectsGroups():
		return nil, nil
	case len(sections) == 0:
		return []config.Cloud{&p.selected}, nil
	case len(sections) > 1:
		return nil, errors.New("the config has several aws entries, so the flags' region is unclear: move these groups into it")
	}
	section := sections[0].(*Config)
	section.Names = append(section.Names, p.selected.Names...)
	if len(section.Tags) == 0 {
		section.Tags = p.selected.Tags
	} else if len(p.selected.Tags) > 0 && !maps.Equal(section.Tags, p.selected.Tags) {
		// Merging the tags would drop groups that the file alone selects.
		second := *section
		second.Tags, second.Names = p.selected.Tags, nil
		return []config.Cloud{&second}, nil
	}
	return nil, nil
}
