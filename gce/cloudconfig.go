package gce

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nodeweir/nodeweir/internal/config"
)

// zoneSuffix is what a zone's name adds to its region's.
var zoneSuffix = regexp.MustCompile(`(\d)-[a-z0-9]+$`)

// addCloudConfig fills in the project and the location, unless other flags have set them. It
// reads the file that the built-in provider takes as --cloud-config.
func (c *Config) addCloudConfig(path string) error {
	data, err := config.Source{File: path}.Read()
	if err != nil {
		return err
	}
	global, found := iniSection(string(data), "global")
	if !found || len(data) > config.MaxFileSize {
		return errors.New("not the built-in GCE provider's cloud config, which is a short UTF-8 INI file with a [global] section")
	}
	if text := global["project-id"]; text != "" && c.Project == "" {
		if c.Project, err = parseProject(text); err != nil {
			return fmt.Errorf("project-id: %w", err)
		}
	}
	if text := global["local-zone"]; text != "" && len(c.Locations) == 0 {
		location, err := parseLocation(text)
		if err != nil {
			return fmt.Errorf("local-zone: %w", err)
		}
		if c.Regional {
			location = zoneSuffix.ReplaceAllString(location, "$1")
		}
		c.Locations = []string{location}
	}
	return nil
}

// iniSection returns a section's values by lower-case key. It is meant for
// values that are names, so # and ; start a comment even between quotes.
func iniSection(text, name string) (values map[string]string, found bool) {
	values, inside := map[string]string{}, false
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			inside = strings.EqualFold(strings.Trim(line, "[] \t"), name)
			found = found || inside
		} else if inside {
			key, value, _ := strings.Cut(line, "=")
			values[strings.ToLower(strings.TrimSpace(key))] = strings.Trim(value, "\"' \t")
		}
	}
	return values, found
}
