//go:build !linux

package process

import "syscall"

// dieWithParent is possible only on Linux.
func dieWithParent() *syscall.SysProcAttr { return nil }
