// Package nodeweir runs the product as its own process, the way it is deployed.
package nodeweir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeweir/nodeweir/e2e/testenv/process"
	"github.com/nodeweir/nodeweir/internal/certs"
)

// Server is one installation of `nodeweir serve`. It can be started again
// after it has stopped, and finds its files as it left them.
type Server struct {
	// Dir holds its config, certificates, sockets and log.
	Dir        string
	Kubeconfig string
	// Config is the text of its config file.
	Config string
	// Env and Flags add to those that the fields above imply.
	Env, Flags []string

	process *process.Process
	http    string
}

// CloudConfig is the path of the file that it writes for the autoscaler.
func (s *Server) CloudConfig() string { return filepath.Join(s.tlsDir(), certs.CloudConfig) }

// Provider is the address of its provider.
func (s *Server) Provider() string { return "unix://" + filepath.Join(s.Dir, "provider.sock") }

// Expander is the address of its expander.
func (s *Server) Expander() string { return "unix://" + filepath.Join(s.Dir, "expander.sock") }

// ExpanderCert is the path of the expander's trust root.
func (s *Server) ExpanderCert() string { return filepath.Join(s.tlsDir(), certs.RootCert) }

// Log is the path of the output of all its runs.
func (s *Server) Log() string { return filepath.Join(s.Dir, "nodeweir.log") }

func (s *Server) tlsDir() string { return filepath.Join(s.Dir, "tls") }

func (s *Server) configFile() string { return filepath.Join(s.Dir, "config.yaml") }

// WriteConfig writes Config to its file, which a running server then reloads.
func (s *Server) WriteConfig() error { return os.WriteFile(s.configFile(), []byte(s.Config), 0o600) }

// Start returns once the server says that it is ready.
func (s *Server) Start(ctx context.Context) error {
	if err := s.WriteConfig(); err != nil {
		return err
	}
	cmd := Command(context.WithoutCancel(ctx), s.Dir, s.Env, slices.Concat([]string{
		"serve",
		"--config=" + s.configFile(),
		"--kubeconfig=" + s.Kubeconfig,
		"--namespace=kube-system",
		"--tls-dir=" + s.tlsDir(),
		"--provider-address=" + s.Provider(),
		"--expander-address=" + s.Expander(),
		"--http-address=127.0.0.1:0",
	}, s.Flags)...)

	earlierRuns := len(s.readyAddresses())
	var err error
	if s.process, err = process.Start(cmd, s.Log()); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) {
		if addresses := s.readyAddresses(); len(addresses) > earlierRuns {
			s.http = addresses[earlierRuns]
			return true, nil
		}
		if !s.process.Running() {
			return false, errors.New("nodeweir exited before it was ready")
		}
		return false, nil
	})
}

// readyAddresses are the HTTP addresses that its runs logged on becoming ready.
func (s *Server) readyAddresses() []string {
	log, _ := os.ReadFile(s.Log()) // There is none before the first run.
	var addresses []string
	for line := range bytes.Lines(log) {
		var entry struct{ Msg, HTTP string }
		if json.Unmarshal(line, &entry) == nil && entry.Msg == "ready" {
			addresses = append(addresses, entry.HTTP)
		}
	}
	return addresses
}

// Running reports whether the server has been started and has yet to exit.
func (s *Server) Running() bool { return s.process != nil && s.process.Running() }

// Stop sends SIGTERM, and returns an error unless the server exits cleanly.
func (s *Server) Stop() error {
	if s.process == nil {
		return nil
	}
	defer func() { s.process = nil }()
	return s.process.Stop()
}

// Kill ends the server with no chance to save anything.
func (s *Server) Kill() {
	if s.process != nil {
		s.process.Kill()
		s.process = nil
	}
}
