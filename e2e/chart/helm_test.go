package chart

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
)

const (
	chartDir  = "../../deploy/chart"
	namespace = "kube-system"
	// kubeVersion has the minor of the embedded API server.
	kubeVersion = "1.37.0"

	withImage = "image: {repository: example.com/nodeweir}"
	withPools = "poolFlags: ['--nodes=0:5:workers']"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func example(t *testing.T, name string) string { return read(t, "../../deploy/examples/"+name) }

// helmTemplate renders a chart with each of values as a file, later ones
// winning. Its error holds Helm's stderr.
func helmTemplate(t *testing.T, chart, version string, values ...string) (string, error) {
	t.Helper()
	helm, err := exec.LookPath(cmp.Or(os.Getenv("HELM"), "helm"))
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("install Helm, or set HELM")
	}
	require.NoError(t, err)

	dir := t.TempDir()
	args := []string{"template", "nodeweir", chart, "--namespace", namespace, "--kube-version", version}
	for i, text := range values {
		file := filepath.Join(dir, fmt.Sprint(i, ".yaml"))
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		args = append(args, "--values", file)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), helm, args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + dir}, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm: %w: %s", err, &stderr)
	}
	return string(output), nil
}

// A manifest is the objects that a chart renders.
type manifest []*unstructured.Unstructured

func render(t *testing.T, values ...string) manifest {
	t.Helper()
	return renderChart(t, chartDir, kubeVersion, append([]string{withImage}, values...)...)
}

func renderChart(t *testing.T, chart, version string, values ...string) manifest {
	t.Helper()
	text, err := helmTemplate(t, chart, version, values...)
	require.NoError(t, err)
	var objects manifest
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewBufferString(text)); ; {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return objects
		} else if require.NoError(t, err); object.Object != nil {
			objects = append(objects, object)
		}
	}
}

// find returns nil if the manifest has no such object.
func (m manifest) find(kind, name string) *unstructured.Unstructured {
	for _, object := range m {
		if object.GetKind() == kind && object.GetName() == name {
			return object
		}
	}
	return nil
}

func typed[T any](t *testing.T, m manifest, kind, name string) T {
	t.Helper()
	object := m.find(kind, name)
	if object == nil {
		t.Fatalf("no %s %s was rendered", kind, name)
	}
	var result T
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &result, true))
	return result
}

func (m manifest) pod(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	return typed[appsv1.Deployment](t, m, "Deployment", "nodeweir").Spec.Template
}

func (m manifest) file(t *testing.T, configMap, key string) string {
	t.Helper()
	return typed[corev1.ConfigMap](t, m, "ConfigMap", configMap).Data[key]
}
