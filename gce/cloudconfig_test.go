package gce

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/internal/config"
)

func TestCloudConfig(t *testing.T) {
	const plain = "[global]\nproject-id = acme\nlocal-zone = us-central1-a\n"
	for name, c := range map[string]struct {
		flags      locationFlags
		file, want string
	}{
		"plain": {file: plain, want: "acme [us-central1-a]"},
		"as typed": {
			file: "\uFEFF; made by hand\r\n [ Global ] \r\n\tProject-ID=\"Acme\" # ours\r\nmultizone\r\nLOCAL-ZONE = 'us-central1-a'",
			want: "acme [us-central1-a]",
		},
		"other sections and comments": {file: "[global]\n#project-id = a\n[other]\nproject-id = b\n", want: " []"},
		"a project with a domain":     {file: "[global]\nproject-id = example.com:acme", want: "example.com:acme []"},
		"flags win": {
			flags: locationFlags{project: "other", locations: []string{"us-east1"}}, file: plain, want: "other [us-east1]",
		},
		"--regional with a zone":   {flags: locationFlags{regional: true}, file: plain, want: "acme [us-central1]"},
		"--regional with a region": {flags: locationFlags{regional: true}, file: "[global]\nlocal-zone = us-central1", want: " [us-central1]"},
	} {
		cfg, err := withCloudConfig(t, c.flags, c.file)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := cfg.Clouds[0].(*Config); fmt.Sprint(got.Project, " ", got.Locations) != c.want {
			t.Errorf("%s: got %+v, want %q", name, got, c.want)
		}
	}
}

func TestBadCloudConfig(t *testing.T) {
	for file, want := range map[string]string{
		"address: unix:///provider.sock": "[global] section",
		"[global]\nproject-id = a b":     "project-id: ",
		"[global]\nlocal-zone = mars":    "local-zone: ",
	} {
		if _, err := withCloudConfig(t, locationFlags{}, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
	absent := locationFlags{cloudConfig: filepath.Join(t.TempDir(), "absent")}
	if _, err := load(absent); err == nil || !strings.Contains(err.Error(), "--gce-cloud-config=") {
		t.Errorf("a file that is absent: %v", err)
	}
}

func withCloudConfig(t *testing.T, flags locationFlags, file string) (config.Config, error) {
	t.Helper()
	flags.cloudConfig = filepath.Join(t.TempDir(), "gce.conf")
	if err := os.WriteFile(flags.cloudConfig, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return load(flags)
}

func load(flags locationFlags) (config.Config, error) {
	schema := Driver().Schema
	schema.NewFlagParser = func() config.FlagParser { return &flagParser{flags: flags} }
	return config.Source{Clouds: config.CloudSchemas{schema}, Nodes: []string{"0:1:w"}}.Load()
}
