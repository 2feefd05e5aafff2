package chart

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/autoscaler"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
)

// A sandbox runs a pod's containers as processes, with the pod's ServiceAccount.
// Each volume is a directory, and a path under a mount is rewritten to lead there.
type sandbox struct {
	cluster    *cluster
	pod        *corev1.Pod
	dir        string
	kubeconfig string
	// http is where the sidecar's port has been moved to.
	http string
}

// startSidecar returns when a kubelet would go on to start the autoscaler.
func (c *cluster) startSidecar(t *testing.T, pod *corev1.Pod) *sandbox {
	t.Helper()
	dir, err := os.MkdirTemp("", "pod") // The path of t.TempDir is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &sandbox{cluster: c, pod: pod, dir: dir}
	account, err := c.ServiceAccount(t.Context(), pod.Namespace, pod.Spec.ServiceAccountName)
	require.NoError(t, err)
	s.kubeconfig, err = c.WriteKubeconfig(account)
	require.NoError(t, err)
	s.writeVolumes(t)

	binary, err := nodeweir.Binary()
	require.NoError(t, err)
	sidecar := pod.Spec.InitContainers[0]
	probe := sidecar.StartupProbe.HTTPGet
	// The defaults name paths and a port too, and the chart relies on them.
	defaults := serveDefaults(t, binary)
	if !slices.Contains(defaults, fmt.Sprint("--http-address=:", probe.Port.IntVal)) {
		t.Fatalf("the probe is for port %d, but the defaults are %q", probe.Port.IntVal, defaults)
	}
	args := slices.Concat(sidecar.Args[:1], defaults, sidecar.Args[1:], []string{"--http-address=127.0.0.1:0"})
	running := s.start(t, sidecar, binary, args)

	address := regexp.MustCompile(`"http":"([^"]+)"`)
	require.Until(t, "the startup probe", func() bool {
		if !running.Running() {
			t.Fatal("nodeweir exited")
		}
		found := address.FindStringSubmatch(read(t, s.log(sidecar)))
		if found == nil {
			return false
		}
		s.http = found[1]
		return s.passes(t, probe.Path)
	})
	return s
}

// serveDefaults are serve's addresses and directories, as flags.
func serveDefaults(t *testing.T, binary string) []string {
	help, err := exec.CommandContext(t.Context(), binary, "serve", "--help").Output()
	require.NoError(t, err)
	var flags []string
	for _, found := range regexp.MustCompile(`(?m)^ +(--\S+-(?:address|dir)) .*\(default "?([^")]+)`).FindAllStringSubmatch(string(help), -1) {
		flags = append(flags, found[1]+"="+found[2])
	}
	return flags
}

func (s *sandbox) writeVolumes(t *testing.T) {
	for _, volume := range s.pod.Spec.Volumes {
		dir := filepath.Join(s.dir, volume.Name)
		require.NoError(t, os.MkdirAll(dir, 0o700))
		if volume.ConfigMap != nil {
			for name, content := range s.configMap(t, volume.ConfigMap.Name) {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			}
		}
	}
}

func (s *sandbox) configMap(t *testing.T, name string) map[string]string {
	configMap, err := s.cluster.Client.CoreV1().ConfigMaps(s.pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	return configMap.Data
}

// resolve returns a container's arguments and environment as its process gets them.
func (s *sandbox) resolve(t *testing.T, container corev1.Container, args []string) (resolved, env []string) {
	variables := map[string]string{}
	for _, v := range container.Env {
		switch from := v.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			v.Value = s.configMap(t, from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			v.Value = s.pod.Namespace
		}
		variables[v.Name] = v.Value
		env = append(env, v.Name+"="+v.Value)
	}
	var mounts []string
	for _, mount := range container.VolumeMounts {
		mounts = append(mounts, mount.MountPath, filepath.Join(s.dir, mount.Name))
	}
	absolutePath := regexp.MustCompile(`=(unix://)?/`)
	for _, arg := range args {
		arg = strings.NewReplacer(mounts...).Replace(expansion.Expand(arg, expansion.MappingFuncFor(variables)))
		if absolutePath.MatchString(arg) && !strings.Contains(arg, s.dir) {
			t.Fatalf("%s mounts nothing for %s", container.Name, arg)
		}
		resolved = append(resolved, arg)
	}
	// The simulator's settings come last, so that no real endpoint is within reach.
	return resolved, append(env, s.cluster.cloud.Env()...)
}

func (s *sandbox) start(t *testing.T, container corev1.Container, binary string, args []string) *process.Process {
	args, env := s.resolve(t, container, args)
	cmd := exec.CommandContext(t.Context(), binary, append(args, "--kubeconfig="+s.kubeconfig)...)
	cmd.Dir, cmd.Env = s.dir, env
	running, err := process.Start(cmd, s.log(container))
	require.NoError(t, err)
	t.Cleanup(running.Kill)
	s.checkLogOnCleanup(t, container)
	return running
}

func (s *sandbox) log(container corev1.Container) string {
	return filepath.Join(s.dir, "container-"+container.Name+".log")
}

// checkLogOnCleanup fails the test, once it is over, if the container was denied anything.
func (s *sandbox) checkLogOnCleanup(t *testing.T, container corev1.Container) {
	t.Cleanup(func() {
		if denial := regexp.MustCompile(`.* is forbidden: .*`).FindString(read(t, s.log(container))); denial != "" {
			t.Errorf("%s lacks a permission: %s", container.Name, denial)
		}
		if t.Failed() {
			t.Logf("the end of %s's log:\n%s", container.Name, process.Tail(s.log(container)))
		}
	})
}

// startAutoscaler gives a released autoscaler all of the container's flags, and
// the embedded autoscaler those that connect it to nodeweir.
func (s *sandbox) startAutoscaler(t *testing.T) {
	t.Helper()
	container := s.pod.Spec.Containers[0]
	args := slices.Concat(container.Command[1:], container.Args)
	if !slices.Contains(args, "--cloud-provider=externalgrpc") {
		args = append(args, "--cloud-provider=externalgrpc", "--cloud-config="+s.startOtherProvider(t))
	}
	if autoscaler.Released() != "" {
		s.start(t, container, autoscaler.Released(), append(args, "--address=127.0.0.1:0", "--scan-interval=1s"))
		return
	}

	args, _ = s.resolve(t, container, args)
	flags := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	// Without a permission that it needs, it would wait for its watches for ever.
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	timeout := time.AfterFunc(require.Timeout, cancel)
	stop, err := autoscaler.Start(ctx, autoscaler.Config{
		Endpoints:  autoscaler.Endpoints{CloudConfig: flags["--cloud-config"], Expander: flags["--grpc-expander-url"], ExpanderCert: flags["--grpc-expander-cert"]},
		Settings:   autoscaler.Settings{ScanInterval: time.Second, Expanders: flags["--expander"], Balance: flags["--balance-similar-node-groups"] == "true"},
		Kubeconfig: s.kubeconfig, Log: s.log(container),
	})
	require.NoError(t, err)
	t.Cleanup(stop)
	s.checkLogOnCleanup(t, container)
	if !timeout.Stop() {
		t.Fatal("the autoscaler's watches never started: it lacks a permission")
	}
}

// startOtherProvider returns the cloud config of a second, unguarded nodeweir.
// It stands in for the built-in providers, which the embedded autoscaler lacks.
func (s *sandbox) startOtherProvider(t *testing.T) string {
	cloud := s.cluster.cloud
	other := &nodeweir.Server{
		Dir: s.dir, Kubeconfig: s.cluster.Kubeconfig, Env: cloud.Env(), Flags: []string{"--namespace=" + metav1.NamespacePublic},
		Config: "{apiVersion: nodeweir/v1, guard: {mode: disabled}, clouds: [" + cloud.ConfigYAML() + "]}",
	}
	t.Cleanup(other.Kill)
	require.NoError(t, other.Start(t.Context()))
	return other.CloudConfig()
}

func (s *sandbox) passes(t *testing.T, probePath string) bool {
	request := require.Value(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.http+probePath, nil))(t)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func (s *sandbox) scrape(t *testing.T) nodeweir.Metrics {
	return require.Value(nodeweir.Scrape(t.Context(), s.http))(t)
}
