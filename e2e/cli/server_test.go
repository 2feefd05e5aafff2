package cli_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/sim"
	"github.com/nodeweir/nodeweir/e2e/sim/awssim"
	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/internal/app/report"
	"github.com/nodeweir/nodeweir/internal/wire/externalgrpc"
	"github.com/nodeweir/nodeweir/internal/wire/grpcplugin"
)

// A server is `nodeweir serve` on a cloud with one empty group, workers.
type server struct {
	shell
	cloud     sim.Cloud
	namespace string
	process   *process.Process
	// addresses are those of its latest run.
	addresses logEntry
}

type logEntry struct{ Msg, Provider, Expander, HTTP string }

func newServer(t *testing.T) *server {
	t.Helper()
	cloud := awssim.New()
	t.Cleanup(cloud.Close)
	cloud.AddGroup(sim.Spec{Name: "workers", Max: 10})
	s := &server{shell: newShell(t, append(cloud.Env(), "KUBECONFIG="+plane.Kubeconfig)...), cloud: cloud, namespace: newNamespace(t)}
	s.configure("")
	t.Cleanup(func() {
		if s.process != nil {
			s.process.Kill()
		}
		if t.Failed() {
			t.Log(process.Tail(s.path("log")))
		}
	})
	return s
}

func (s *server) configure(rest string) {
	s.write("config.yaml", "apiVersion: nodeweir/v1\nclouds: ["+s.cloud.ConfigYAML()+"]\n"+rest)
}

func (s *server) args(flags ...string) []string {
	return slices.Concat([]string{
		"serve", "--config=config.yaml", "--namespace=" + s.namespace, "--tls-dir=tls", "--http-address=127.0.0.1:0",
		"--provider-address=unix://" + s.path("provider.sock"), "--expander-address=unix://" + s.path("expander.sock"),
	}, flags)
}

// launch returns once the server listens, ready or not.
func (s *server) launch(flags ...string) {
	s.t.Helper()
	s.write("log", "")
	s.process = require.Value(process.Start(s.command(s.args(flags...)...), s.path("log")))(s.t)
	s.addresses = s.awaitLog("starting")
}

func (s *server) start(flags ...string) {
	s.t.Helper()
	s.launch(flags...)
	s.awaitLog("ready")
}

// awaitLog also holds every line of the log to being JSON.
func (s *server) awaitLog(message string) (entry logEntry) {
	s.t.Helper()
	require.Eventually(s.t, func() error {
		running := s.process.Running()
		for line := range strings.Lines(s.log()) {
			if err := json.Unmarshal([]byte(line), &entry); err != nil && strings.HasSuffix(line, "\n") {
				s.t.Fatalf("not JSON: %s", line)
			}
			if entry.Msg == message {
				return nil
			}
		}
		if !running {
			s.t.Fatal("nodeweir exited")
		}
		return fmt.Errorf("%q was not logged", message)
	})
	return entry
}

func (s *server) log() string { return string(require.Value(os.ReadFile(s.path("log")))(s.t)) }

func (s *server) get(path string) (code int, body string) {
	s.t.Helper()
	request := require.Value(http.NewRequestWithContext(s.t.Context(), http.MethodGet, "http://"+s.addresses.HTTP+path, nil))(s.t)
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	return response.StatusCode, string(require.Value(io.ReadAll(response.Body))(s.t))
}

func (s *server) awaitMetric(line string) {
	s.t.Helper()
	require.Eventually(s.t, func() error {
		_, metrics := s.get("/metrics")
		return lacks(metrics, line)
	})
}

// awaitPools waits for `nodeweir pools` to show the parts. It watches the status
// first, which costs far less than running the command again and again.
func (s *server) awaitPools(parts ...string) {
	s.t.Helper()
	require.Eventually(s.t, func() error {
		published, err := report.Load(s.t.Context(), plane.Client, s.namespace)
		if err != nil {
			return err
		}
		var table strings.Builder
		require.NoError(s.t, report.WriteTable(&table, published))
		return lacks(table.String(), parts...)
	})
	require.NoError(s.t, lacks(s.succeeds("pools", "-n", s.namespace), parts...))
}

func (s *server) dial(target string, creds credentials.TransportCredentials) *grpc.ClientConn {
	conn := require.Value(grpc.NewClient(target, grpc.WithTransportCredentials(creds)))(s.t)
	s.t.Cleanup(func() { require.NoError(s.t, conn.Close()) })
	return conn
}

// provider connects from the cloud config alone, as the autoscaler does.
func (s *server) provider() externalgrpc.CloudProviderClient {
	s.t.Helper()
	var file struct{ Address, Cert, Key, Cacert string }
	require.NoError(s.t, yaml.Unmarshal(require.Value(os.ReadFile(s.path("tls/cloud-config.yaml")))(s.t), &file))
	host, _, err := net.SplitHostPort(file.Address)
	require.NoError(s.t, err)
	creds := insecure.NewCredentials()
	if file.Cert != "" {
		creds = credentials.NewTLS(&tls.Config{
			ServerName: host, RootCAs: require.Value(certutil.NewPool(file.Cacert))(s.t),
			Certificates: []tls.Certificate{require.Value(tls.LoadX509KeyPair(file.Cert, file.Key))(s.t)},
		})
	}
	return externalgrpc.NewCloudProviderClient(s.dial(file.Address, creds))
}

// trusting is how the autoscaler's expander client connects.
func (s *server) trusting() credentials.TransportCredentials {
	return require.Value(credentials.NewClientTLSFromFile(s.path("tls/ca.crt"), ""))(s.t)
}

func (s *server) expander() grpcplugin.ExpanderClient {
	return grpcplugin.NewExpanderClient(s.dial(s.addresses.Expander, s.trusting()))
}

// groups lists what the autoscaler is offered, each as MIN:MAX:ID.
func groups(t *testing.T, client externalgrpc.CloudProviderClient) string {
	t.Helper()
	var specs []string
	for _, g := range require.Value(client.NodeGroups(t.Context(), &externalgrpc.NodeGroupsRequest{}))(t).GetNodeGroups() {
		specs = append(specs, fmt.Sprintf("%d:%d:%s", g.GetMinSize(), g.GetMaxSize(), g.GetId()))
	}
	return strings.Join(specs, " ")
}
