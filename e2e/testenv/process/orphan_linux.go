package process

import "syscall"

// dieWithParent keeps a test that crashes or times out from leaving programs behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
