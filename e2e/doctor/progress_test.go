package doctor_test

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/nodeweir/nodeweir/e2e/ground/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/require"
)

// The list of pods is held back until the doctor has said that it is still at work.
func TestASlowClusterShowsProgress(t *testing.T) {
	s := newScene(t)
	proxy := httputil.NewSingleHostReverseProxy(require.Value(url.Parse(s.Config.Host))(t))
	proxy.Transport = require.Value(rest.TransportFor(s.Config))(t)
	release := make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/v1/pods" {
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(slow.Close)

	var stdout strings.Builder
	cmd := exec.CommandContext(t.Context(), require.Value(nodeweir.Binary())(t), "doctor", "-o=json", "--kubeconfig="+require.Value(s.WriteKubeconfig(&rest.Config{Host: slow.URL}))(t))
	cmd.Env, cmd.Stdout = []string{"HOME=" + t.TempDir()}, &stdout
	stderr := bufio.NewScanner(require.Value(cmd.StderrPipe())(t))
	require.NoError(t, cmd.Start())
	for !strings.HasPrefix(stderr.Text(), "examining the cluster... ") {
		if !stderr.Scan() {
			t.Fatal("no progress was shown")
		}
	}
	close(release)
	require.NoError(t, cmd.Wait())
	require.NoError(t, require.Lacks(stdout.String(), "{\n  \"findings\": [],"))
}
