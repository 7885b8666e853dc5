package zkserver

import "syscall"

// dieWithParent ends a member even if its test panics or times out.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
