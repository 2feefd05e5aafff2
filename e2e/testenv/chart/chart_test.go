package chart

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
)

var update = flag.Bool("update", false, "write rendered.yaml instead of checking it")

// minors are the versions of Kubernetes for which the chart knows an autoscaler.
var minors = []string{"1.32", "1.33", "1.34", "1.35", "1.36", "1.37"}

func TestRenderingIsCurrent(t *testing.T) {
	helm, err := exec.LookPath(cmp.Or(os.Getenv("HELM"), "helm"))
	if err != nil && !*update && os.Getenv("CI") == "" {
		t.Skip("install Helm, or set HELM")
	}
	require.NoError(t, err)

	renderings := map[Values][]rendering{}
	for _, values := range []Values{Defaults, Balanced, Observing} {
		var distinct []rendering
		for _, minor := range minors {
			release := render(t, helm, values, minor)
			if len(distinct) == 0 || !reflect.DeepEqual(distinct[len(distinct)-1].Release, release) {
				distinct = append(distinct, rendering{Release: release})
			}
			last := &distinct[len(distinct)-1]
			last.Kubernetes = append(last.Kubernetes, minor)
		}
		renderings[values] = distinct
	}

	current := append([]byte("# Generated from deploy/chart by make generate. DO NOT EDIT.\n"), require.Value(yaml.Marshal(renderings))(t)...)
	if *update {
		require.NoError(t, os.WriteFile("rendered.yaml", current, 0o644))
	} else if !bytes.Equal(current, rendered) {
		t.Error("rendered.yaml differs from the chart: run make generate")
	}
}

func render(t *testing.T, helm string, values Values, minor string) Release {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), helm, "template", "nodeweir", "../../../deploy/chart",
		"--namespace=kube-system", "--kube-version="+minor+".0", "--set=image.repository=nodeweir", "--values=values/"+string(values)+".yaml")
	cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, t.Output()
	manifest := yamlstream.NewYAMLToJSONDecoder(bytes.NewReader(require.Value(cmd.Output())(t)))

	var release Release
	for {
		var object struct {
			metav1.TypeMeta
			Metadata metav1.ObjectMeta
			Data     map[string]string
			Spec     struct{ Template corev1.PodTemplateSpec }
		}
		err := manifest.Decode(&object)
		if errors.Is(err, io.EOF) {
			return release
		}
		require.NoError(t, err)
		switch pod := object.Spec.Template.Spec; object.Kind + "/" + object.Metadata.Name {
		case "Deployment/nodeweir":
			release.AutoscalerFlags, release.NodeweirFlags = pod.Containers[0].Args, pod.InitContainers[0].Args[1:]
		case "ConfigMap/nodeweir-config":
			release.NodeweirConfig = object.Data["config.yaml"]
		}
	}
}

func TestWithReplacesFlagsOfTheSameName(t *testing.T) {
	got := Flags{"--expander=grpc", "--expander-only", "--label=a", "--label=b"}.With("--expander=random", "--label=c", "--label=d")
	if want := (Flags{"--expander-only", "--expander=random", "--label=c", "--label=d"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
