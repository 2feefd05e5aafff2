package nodeweir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// Binary is the path of the program: the one that NODEWEIR names, or else this
// checkout's, which the go command builds and keeps in its cache.
func Binary() (string, error) { return binary() }

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("NODEWEIR"); path != "" {
		return path, nil
	}
	var stderr strings.Builder
	build := exec.CommandContext(context.Background(), "go", "tool", "-n", "nodeweir")
	build.Stderr = &stderr
	path, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("building nodeweir: %w\n%s", err, &stderr)
	}
	return strings.TrimSpace(string(path)), nil
})

// Command prepares the program to run with dir as its home. It inherits no
// environment, so no real cluster, credential or endpoint is within its reach.
func Command(ctx context.Context, dir string, env []string, args ...string) *exec.Cmd {
	path, err := Binary()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Err = cmp.Or(err, cmd.Err)
	cmd.Dir, cmd.Env = dir, append([]string{"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1"}, env...)
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a Command to its end. An exit code other than 0 is no error.
func Run(ctx context.Context, dir string, env []string, args ...string) (Result, error) {
	var stdout, stderr strings.Builder
	cmd := Command(ctx, dir, env, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return Result{}, err
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, nil
}
