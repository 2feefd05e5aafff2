// Package chart is what the Helm chart gives the autoscaler and nodeweir. It
// reads a rendering that is checked in, so that tests need no Helm; a test
// fails once that differs from the chart.
package chart

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

//go:generate go test -count=1 -run TestRenderingIsCurrent . -update

//go:embed rendered.yaml
var rendered []byte

// Values names a file in values/.
type Values string

// The values that the chart is rendered with.
const (
	// Defaults sets only what the chart requires.
	Defaults Values = "defaults"
	// Balanced turns on balancing, with pools in both clouds.
	Balanced Values = "balanced"
	// Observing is expanderOnly, with the guard in observe mode.
	Observing Values = "observing"
)

// Release is the chart as rendered with one set of values.
type Release struct {
	AutoscalerFlags Flags `json:"autoscalerFlags"`
	// NodeweirFlags are those of `nodeweir serve`, and NodeweirConfig is its config file.
	NodeweirFlags  Flags  `json:"nodeweirFlags"`
	NodeweirConfig string `json:"nodeweirConfig"`
}

// rendering is a Release, and the minor versions of Kubernetes that get it.
type rendering struct {
	Release
	Kubernetes []string `json:"kubernetes"`
}

// Rendered returns the release for a minor version of Kubernetes, such as "1.36".
func Rendered(values Values, kubernetes string) (Release, error) {
	var renderings map[Values][]rendering
	if err := yaml.UnmarshalStrict(rendered, &renderings); err != nil {
		return Release{}, err
	}
	for _, r := range renderings[values] {
		if slices.Contains(r.Kubernetes, kubernetes) {
			return r.Release, nil
		}
	}
	return Release{}, fmt.Errorf("the chart has no rendering of %s for Kubernetes %s", values, kubernetes)
}

// Flags are a program's arguments, each as --name or --name=value.
type Flags []string

// Without leaves out the flags with these names, such as "--config".
func (f Flags) Without(names ...string) Flags {
	return slices.DeleteFunc(slices.Clone(f), func(flag string) bool { return slices.Contains(names, nameOf(flag)) })
}

// With adds flags, in place of any with the same name.
func (f Flags) With(flags ...string) Flags {
	for _, flag := range flags {
		f = f.Without(nameOf(flag))
	}
	return slices.Concat(f, flags)
}

func nameOf(flag string) string {
	name, _, _ := strings.Cut(flag, "=")
	return name
}
