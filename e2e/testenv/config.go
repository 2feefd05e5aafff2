package testenv

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/chart"
	"github.com/nodeweir/nodeweir/internal/config"
)

// configText is the chart's config for nodeweir, with the simulated cloud and
// what the scenario changes. It ends in the list of pool rules, so that a test
// can append one.
func configText(cloud sim.Cloud, guard config.Guard, pools []Pool) (string, error) {
	release, err := autoscaler.Chart(chart.Defaults)
	if err != nil {
		return "", err
	}
	var file struct {
		APIVersion string                     `json:"apiVersion"`
		Clouds     []json.RawMessage          `json:"clouds"`
		Guard      map[string]json.RawMessage `json:"guard"`
		Pools      []json.RawMessage          `json:"pools"`
	}
	// Strictly, so that no key that the chart gains is dropped unnoticed.
	if err := yaml.UnmarshalStrict([]byte(release.NodeweirConfig), &file); err != nil {
		return "", fmt.Errorf("the chart's config: %w", err)
	}
	if guard.Mode != "" {
		file.Guard["mode"] = json.RawMessage(strconv.Quote(string(guard.Mode)))
	}
	if guard.Prefer != "" {
		file.Guard["prefer"] = json.RawMessage(strconv.Quote(string(guard.Prefer)))
	}
	if guard.MaxHold != 0 {
		file.Guard["maxHold"] = json.RawMessage(strconv.Quote(guard.MaxHold.String()))
	}

	text := fmt.Sprintf("apiVersion: %s\nclouds: [%s]\nguard:\n", file.APIVersion, cloud.ConfigYAML())
	for _, key := range slices.Sorted(maps.Keys(file.Guard)) {
		text += fmt.Sprintf("  %s: %s\n", key, file.Guard[key])
	}
	text += "pools:\n"
	for _, rule := range file.Pools {
		text += fmt.Sprintf("- %s\n", rule)
	}
	for _, pool := range pools {
		text += fmt.Sprintf("- {match: %s, min: %d, max: %d, %s}\n", pool.Name, pool.Min, pool.Max, pool.Rule)
	}
	return text, nil
}
