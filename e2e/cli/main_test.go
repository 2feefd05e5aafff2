// Package cli_test runs the real binary as an operator would, against a real
// API server and the cloud simulators.
package cli_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeweir/nodeweir/e2e/ground/controlplane"
	"github.com/nodeweir/nodeweir/e2e/ground/nodeweir"
	"github.com/nodeweir/nodeweir/e2e/require"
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

// A shell is a directory and an environment. Nothing is inherited, so no real
// cluster or credential is within reach.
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
	return shell{t: t, dir: dir, env: slices.Concat([]string{"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1"}, env)}
}

func (s shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s shell) write(name, content string) {
	s.t.Helper()
	require.NoError(s.t, os.WriteFile(s.path(name), []byte(content), 0o600))
}

func (s shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(s.t.Context()), program, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

type result struct {
	stdout, stderr string
	code           int
}

func (s shell) run(args ...string) result {
	s.t.Helper()
	var stdout, stderr strings.Builder
	cmd := s.command(binary, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeeds returns the standard output of a command that must exit with 0.
func (s shell) succeeds(args ...string) string {
	s.t.Helper()
	r := s.run(args...)
	if r.code != 0 {
		s.t.Fatalf("nodeweir %q: %+v", args, r)
	}
	return r.stdout
}

// fails runs a command that must print only a complaint.
func (s shell) fails(code int, complaint string, args ...string) {
	s.t.Helper()
	if r := s.run(args...); r.code != code || r.stdout != "" || !strings.Contains(r.stderr, complaint) {
		s.t.Errorf("nodeweir %q: got %+v, want code %d and %q", args, r, code, complaint)
	}
}

// lacks says which of the parts is not in text, however its columns are padded.
func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}
