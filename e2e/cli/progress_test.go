package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/internal/state"
	"github.com/nodeweir/nodeweir/internal/status"
)

func TestASlowCloudShowsProgressApartFromTheOutput(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	release := s.blockCloud()
	var stdout bytes.Buffer
	stderr := require.Value(os.Create(s.path("log")))(t)
	defer stderr.Close()
	cmd := nodeweir.Command(t.Context(), s.dir, s.env, "pools", "--config=config.yaml", "-o", "json", "-n", s.namespace)
	cmd.Stdout, cmd.Stderr = &stdout, stderr
	require.NoError(t, cmd.Start())
	require.Eventually(t, func() error { return lacks(s.log(), "reading the cloud...") })
	release()
	require.NoError(t, cmd.Wait())

	var shown status.Status
	if err := json.Unmarshal(stdout.Bytes(), &shown); err != nil || len(shown.Pools) != 1 {
		t.Errorf("got %s, %v", &stdout, err)
	}
	if made := require.Value(plane.Client.CoreV1().ConfigMaps(s.namespace).List(t.Context(), metav1.ListOptions{}))(t).Items; len(made) > 0 {
		t.Errorf("a preview made %v", made)
	}
}

// Each command has a request blocked until it has shown progress.
func TestASlowClusterShowsProgress(t *testing.T) {
	t.Parallel()
	const pods = "/api/v1/pods"
	for command, c := range map[string]struct{ blocked, says string }{
		"pools":            {state.StatusName, "reading nodeweir's status..."},
		"template workers": {state.StatusName, "reading nodeweir's status..."},
		"explain waiting":  {pods, "reading the cluster..."},
		"doctor":           {pods, "examining the cluster..."},
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			s := newServer(t)
			require.Value(plane.Client.CoreV1().Pods(s.namespace).Create(t.Context(), pendingPod("waiting"), metav1.CreateOptions{}))(t)
			kubeconfig, _ := blocking(t, c.blocked)
			running := require.Value(process.Start(s.command(append(strings.Fields(command), "-n", s.namespace, kubeconfig)...), s.path("log")))(t)
			t.Cleanup(running.Kill)
			require.Eventually(t, func() error { return lacks(s.log(), c.says) })
		})
	}
}

func TestASlowStartSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	kubeconfig, releaseCluster := blocking(t, "/api/v1/pods")
	releaseCloud := s.blockCloud()
	s.launch(kubeconfig)
	require.Eventually(t, func() error { return lacks(s.log(), `"still starting","waitingFor":"the cluster"`) })
	releaseCluster()
	require.Eventually(t, func() error { return lacks(s.log(), `"still starting","waitingFor":"the pools"`) })
	releaseCloud()
	s.awaitLog("ready")
}

// blockCloud holds up every call to the cloud until release.
func (s *server) blockCloud() (release func()) {
	blocked, release := context.WithCancel(s.t.Context())
	s.cloud.Faults().Inject(sim.Fault{Before: func() { <-blocked.Done() }})
	return release
}

// blocking returns a flag that leads to the API server, with the requests
// whose path has the suffix blocked until release.
func blocking(t *testing.T, suffix string) (kubeconfig string, release func()) {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(require.Value(url.Parse(plane.Config.Host))(t))
	proxy.Transport, proxy.ErrorLog = require.Value(rest.TransportFor(plane.Config))(t), log.New(io.Discard, "", 0)
	blocked, release := context.WithCancel(t.Context())
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, suffix) {
			<-blocked.Done()
		}
		// The watches end with the test, or Close would wait for them.
		proxy.ServeHTTP(w, r.WithContext(t.Context()))
	}))
	t.Cleanup(slow.Close)
	return "--kubeconfig=" + require.Value(plane.WriteKubeconfig(&rest.Config{Host: slow.URL}))(t), release
}
