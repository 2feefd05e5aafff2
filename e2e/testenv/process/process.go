// Package process runs a program in the background, with its output in a file.
package process

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// grace is how long Stop waits before it kills.
const grace = 20 * time.Second

// Process is a program that was started.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error
}

// Start runs cmd, appending its output to the file at log.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	output, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = output, output, dieWithParent()
	if err := errors.Join(cmd.Start(), output.Close()); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Running reports whether the program has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Stop asks the program to exit, and returns an error unless it does so cleanly.
func (p *Process) Stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It fails only if the program has exited.
	defer time.AfterFunc(grace, p.Kill).Stop()
	<-p.exited
	return p.err
}

// Kill ends the program with no warning.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the program has exited.
	<-p.exited
}

// Tail returns the last lines of a log, for the report of a failure.
func Tail(log string) string {
	const keep = 40
	content, err := os.ReadFile(log)
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(content), "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "")
}
