package config_test

import (
	"os"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/internal/app/clouds"
	"github.com/nodeweir/nodeweir/internal/config"
)

func TestAMisplacedSectionOfHelmValues(t *testing.T) {
	for _, key := range []string{"pools", "guard", "clouds"} {
		_, err := config.ReadHelmValues("values.yaml", []byte(key+": []\nreplicas: 2"))
		if want := "values.yaml:1: " + key + ": these are Helm values, so move " + key + " under config"; err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheUpstreamChartsValuesAreReadOrNamed(t *testing.T) {
	data, err := os.ReadFile("../../deploy/examples/upstream-chart.yaml")
	if err != nil {
		t.Fatal(err)
	}
	source := config.Source{File: "values.yaml", Clouds: clouds.Schemas()}
	if _, err := source.Parse(data); err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), "these are Helm values") {
		t.Errorf("as a config file: %v", err)
	}
	values, err := config.ReadHelmValues(source.File, data)
	if err != nil {
		t.Fatal(err)
	}
	source.ValuesKey = values.ConfigKey
	if cfg, err := source.Parse(data); err != nil || len(cfg.Clouds) != 1 || cfg.Guard.Mode != config.Observe {
		t.Errorf("as values: %+v, %v", cfg, err)
	}
}
