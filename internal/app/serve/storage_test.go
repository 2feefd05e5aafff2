package serve

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/internal/state"
)

const (
	fixtureNamespace = "kube-system"
	firstRelease     = "testdata/released/1084899"
)

// Each document is loaded and saved again as serve does it. Every value must then
// be where the release put it, so a field that today's types drop or rename fails.
// The format must not have changed either, which shows that a rollback can read it.
// When a migration moves a value, this test must learn its new path.
func TestWhatAReleaseStoredLoadsInFull(t *testing.T) {
	releases, err := filepath.Glob("testdata/released/*/" + state.StatusName + ".yaml")
	if err != nil || len(releases) == 0 {
		t.Fatalf("found no fixtures: %v", err)
	}
	for _, release := range releases {
		dir := filepath.Dir(release)
		from, to := releasedCluster(t, dir), fake.NewClientset()
		copyDocuments(t, from, to)
		for _, name := range []string{state.TemplatesName, state.RemovalsName, state.StatusName} {
			wantFormat, want := storedValues(t, from, name)
			gotFormat, got := storedValues(t, to, name)
			if gotFormat != wantFormat || len(want) == 0 {
				t.Errorf("%s/%s: %d values in format %s were saved in format %s", dir, name, len(want), wantFormat, gotFormat)
			}
			for path, value := range want {
				if got[path] != value {
					t.Errorf("%s/%s: %s was %s, and is now %q", dir, name, path, value, got[path])
				}
			}
		}
	}
}

func TestTheFirstReleasesConditionsKeepTheirTextAndHaveNoReason(t *testing.T) {
	s, err := report.Load(t.Context(), releasedCluster(t, firstRelease), fixtureNamespace)
	check(t, err)
	pool := s.Pools[0]
	all := slices.Concat(s.Faults, s.Warnings, s.Server.Guard.Warnings, condition.List{pool.Refusal}, pool.Faults, pool.Warnings)
	if len(all) != 8 || pool.Faults.String() != "reading workers: throttled" || s.Pools[1].Refused() {
		t.Errorf("got %+v", all)
	}
	for _, c := range all {
		if c.Reason != condition.Unclassified || c.Message == "" || c.Fix != "" {
			t.Errorf("got %+v", c)
		}
	}
}

func copyDocuments(t *testing.T, from, to kubernetes.Interface) {
	t.Helper()
	templates, err := newTemplateStorage(from, fixtureNamespace).Load(t.Context())
	check(t, err)
	check(t, newTemplateStorage(to, fixtureNamespace).Save(t.Context(), templates))
	removals, err := newRemovalStorage(from, fixtureNamespace).Load(t.Context())
	check(t, err)
	check(t, newRemovalStorage(to, fixtureNamespace).Save(t.Context(), removals))
	current, err := report.Load(t.Context(), from, fixtureNamespace)
	check(t, err)
	check(t, report.NewPublisher(to, fixtureNamespace).Publish(t.Context(), current))
}

// releasedCluster returns a client for a cluster that has a release's ConfigMaps.
func releasedCluster(t *testing.T, dir string) kubernetes.Interface {
	t.Helper()
	client := fake.NewClientset()
	files, err := filepath.Glob(dir + "/*.yaml")
	check(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		check(t, err)
		var configMap corev1.ConfigMap
		check(t, yaml.UnmarshalStrict(text, &configMap))
		check(t, client.Tracker().Add(&configMap))
	}
	return client
}

// storedValues decodes a ConfigMap without nodeweir's code. It returns each
// scalar of the JSON by its path.
func storedValues(t *testing.T, client kubernetes.Interface, name string) (format string, values map[string]string) {
	t.Helper()
	configMap, err := client.CoreV1().ConfigMaps(fixtureNamespace).Get(t.Context(), name, metav1.GetOptions{})
	check(t, err)
	content, err := gzip.NewReader(bytes.NewReader(configMap.BinaryData["content.json.gz"]))
	check(t, err)
	var document any
	check(t, json.NewDecoder(content).Decode(&document))
	values = map[string]string{}
	flatten("", document, values)
	return configMap.Data["format"], values
}

func flatten(path string, value any, into map[string]string) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			flatten(path+"."+key, field, into)
		}
	case []any:
		for i, element := range value {
			flatten(fmt.Sprintf("%s[%d]", path, i), element, into)
		}
	default:
		into[path] = fmt.Sprintf("%#v", value)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
