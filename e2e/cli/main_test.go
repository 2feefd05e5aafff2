// Package cli_test runs the real binary as an operator would, against a real
// API server and the cloud simulators.
package cli_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/require"
	"github.com/nodeweir/nodeweir/e2e/testenv/controlplane"
	"github.com/nodeweir/nodeweir/e2e/testenv/nodeweir"
)

var (
	binary string
	// plane is shared. Each test has a namespace of its own.
	plane *controlplane.ControlPlane
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	if err != nil {
		log.Fatal(err)
	}
	if binary, err = nodeweir.Binary(); err != nil {
		log.Fatal(err)
	}
	if plane, err = controlplane.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	defer plane.Close()
	m.Run()
}

var namespaces atomic.Int32

func newNamespace(t *testing.T) string {
	t.Helper()
	name := fmt.Sprint("test-", namespaces.Add(1))
	require.Value(plane.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(t)
	return name
}

// A shell is a directory and an environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T, env ...string) shell {
	t.Helper()
	// A test's own directory has too long a name for a socket.
	dir := require.Value(os.MkdirTemp("", "cli"))(t)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return shell{t: t, dir: dir, env: env}
}

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s shell) write(name, content string) {
	s.t.Helper()
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s shell) command(args ...string) *exec.Cmd {
	return nodeweir.Command(context.WithoutCancel(s.t.Context()), s.dir, s.env, args...)
}

func (s shell) run(args ...string) nodeweir.Result {
	s.t.Helper()
	return require.Value(nodeweir.Run(s.t.Context(), s.dir, s.env, args...))(s.t)
}

// succeeds returns the standard output of a command that must exit with 0.
func (s shell) succeeds(args ...string) string {
	s.t.Helper()
	r := s.run(args...)
	if r.Code != 0 {
		s.t.Fatalf("nodeweir %q: %+v", args, r)
	}
	return r.Stdout
}

// fails runs a command that must print only an error.
func (s shell) fails(code int, message string, args ...string) {
	s.t.Helper()
	if r := s.run(args...); r.Code != code || r.Stdout != "" || !strings.Contains(r.Stderr, message) {
		s.t.Errorf("nodeweir %q: got %+v, want code %d and %q", args, r, code, message)
	}
}

// lacks is require.Lacks, however the text's columns are padded.
func lacks(text string, parts ...string) error {
	return require.Lacks(strings.Join(strings.Fields(text), " "), parts...)
}
