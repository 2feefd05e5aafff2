package gcesim

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodeweir/nodeweir/e2e/sim"
)

// document is the part of Google's discovery document that the test reads.
type document struct {
	Schemas   map[string]schema
	Resources map[string]struct {
		Methods map[string]struct {
			HTTPMethod, Path string
			Parameters       map[string]struct{ Location string }
			Response         schema
		}
	}
}

type schema struct {
	Ref                  string `json:"$ref"`
	Type                 string
	Enum                 []string
	Properties           map[string]schema
	Items                *schema
	AdditionalProperties *schema
}

func readDocument(t *testing.T) document {
	t.Helper()
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", "google.golang.org/api/compute/v1").Output()
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "compute-api.json"))
	if err != nil {
		t.Fatal(err)
	}
	var d document
	if err := json.Unmarshal(data, &d); err != nil {
		t.Fatal(err)
	}
	return d
}

// violations lists the unknown fields, wrong types and unknown enum values in a JSON value.
func (d document) violations(at string, s schema, value any) []string {
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	var found, types []string
	switch value := value.(type) {
	case map[string]any:
		types = []string{"object"}
		for key, item := range value {
			field := s.Properties[key]
			if s.AdditionalProperties != nil {
				field = *s.AdditionalProperties
			}
			found = append(found, d.violations(at+"."+key, field, item)...)
		}
	case []any:
		types = []string{"array"}
		for i := 0; s.Items != nil && i < len(value); i++ {
			found = append(found, d.violations(at+"[]", *s.Items, value[i])...)
		}
	case string:
		if s.Enum == nil || slices.Contains(s.Enum, value) {
			types = []string{"string"}
		}
	case float64:
		types = []string{"integer", "number"}
	case bool:
		types = []string{"boolean"}
	}
	if !slices.Contains(types, s.Type) {
		found = append(found, fmt.Sprintf("%s is %v, want %q %v", at, value, s.Type, s.Enum))
	}
	return found
}

// busyCloud has a zonal and a regional group with an instance in each phase,
// and a listing that is partial.
func busyCloud(t *testing.T) *Cloud {
	c := New()
	t.Cleanup(c.Close)
	c.Behave(Behaviour{Unreachable: []string{zoneName("f")}})
	for name, zones := range map[string][]string{"zones": {"a"}, "regions": {"a", "b"}} {
		c.AddCustomGroup(sim.Spec{Name: name, Zones: zones, Size: 3, Spot: true}, Group{AutoscalerMode: "OFF"})
		c.Fleet().Update(name, func(g *sim.Group) {
			g.Failure, g.DeleteDelay = &sim.Failure{}, 1<<60
			g.Instances[0].Phase = sim.Standby
			g.Delete(g.Instances[1].Name)
			g.Order("")
		})
	}
	c.AddTemplate("regions/"+Region, "zones-v1", c.mig(c.Fleet().Group("zones")).template())
	return c
}

// sample calls a method of busyCloud in a way that succeeds.
func sample(t *testing.T, c *Cloud, m method) any {
	t.Helper()
	name, _, _ := strings.Cut(m.path, "/")
	var query, body string
	switch {
	case strings.Contains(m.path, "instanceTemplates"):
		name = "zones-v1"
	case strings.Contains(m.path, "machineTypes"):
		name = standardType(2)
	case path.Base(m.path) == "wait":
		name = c.Operations()[len(c.Operations())-1].Name
	case path.Base(m.path) == "resize":
		query = "?size=5&requestId=" + fmt.Sprintf("%032x", len(name))
	case path.Base(m.path) == "createInstances":
		body = `{"instances": [{"name": "` + name + `-new"}]}`
	case path.Base(m.path) == "deleteInstances":
		body = fmt.Sprintf(`{"instances": ["zones/%s/instances/stranger"], "skipInstancesOnValidationError": %t}`, Zone, name == "zones")
	}
	url := c.server.URL + "/compute/v1/projects/" + Project + "/" + strings.NewReplacer("{zone}", Zone, "{region}", Region, "{name}", name).Replace(m.path) + query
	request, err := http.NewRequestWithContext(t.Context(), m.verb, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := c.server.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	var value any
	if err := json.Unmarshal(data, &value); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s %s", m.name, response.Status, data)
	}
	return value
}

func TestSimulatorFollowsTheDiscoveryDocument(t *testing.T) {
	d, c := readDocument(t), busyCloud(t)
	variable := regexp.MustCompile(`\{\w+\}`)
	for _, m := range c.methods() {
		resource, name, _ := strings.Cut(m.name, ".")
		want := d.Resources[resource].Methods[name]
		if route := "projects/{}/" + variable.ReplaceAllString(m.path, "{}"); m.verb != want.HTTPMethod || route != variable.ReplaceAllString(want.Path, "{}") {
			t.Errorf("%s is %s %s, want %s %s", m.name, m.verb, route, want.HTTPMethod, want.Path)
		}
		for _, parameter := range m.parameters {
			if want.Parameters[parameter].Location != "query" {
				t.Errorf("%s has no query parameter %s", m.name, parameter)
			}
		}
		for _, violation := range d.violations(m.name, want.Response, sample(t, c, m)) {
			t.Error(violation)
		}
	}

	wrong := map[string]any{"status": "FINISHED", "progress": "100", "colour": "red"}
	if found := d.violations("", schema{Ref: "Operation"}, wrong); len(found) != len(wrong) {
		t.Errorf("the check found only %q in %v", found, wrong)
	}
}
