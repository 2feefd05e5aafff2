package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/internal/config"
)

func TestGCECloudConfig(t *testing.T) {
	const plain = "[global]\nproject-id = acme\nlocal-zone = us-central1-a\n"
	for name, c := range map[string]struct {
		source     config.Source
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
			source: config.Source{GCEProject: "other", GCELocations: []string{"us-east1"}}, file: plain, want: "other [us-east1]",
		},
		"--regional with a zone":   {source: config.Source{Regional: true}, file: plain, want: "acme [us-central1]"},
		"--regional with a region": {source: config.Source{Regional: true}, file: "[global]\nlocal-zone = us-central1", want: " [us-central1]"},
	} {
		cfg, err := withCloudConfig(t, c.source, c.file)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if gce := cfg.Clouds[0].GCE; gce == nil || fmt.Sprint(gce.Project, " ", gce.Locations) != c.want {
			t.Errorf("%s: got %+v, want %q", name, gce, c.want)
		}
	}
}

func TestBadGCECloudConfig(t *testing.T) {
	for file, want := range map[string]string{
		"address: unix:///provider.sock": "[global] section",
		"[global]\nproject-id = a b":     "project-id: ",
		"[global]\nlocal-zone = mars":    "local-zone: ",
	} {
		if _, err := withCloudConfig(t, config.Source{}, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
	absent := config.Source{Nodes: []string{"0:1:w"}, GCECloudConfig: filepath.Join(t.TempDir(), "absent")}
	if _, err := absent.Load(); err == nil || !strings.Contains(err.Error(), "--gce-cloud-config=") {
		t.Errorf("a file that is absent: %v", err)
	}
}

func withCloudConfig(t *testing.T, source config.Source, file string) (config.Config, error) {
	t.Helper()
	source.Nodes, source.GCECloudConfig = []string{"0:1:w"}, filepath.Join(t.TempDir(), "gce.conf")
	if err := os.WriteFile(source.GCECloudConfig, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return source.Load()
}
