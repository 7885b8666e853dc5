//go:build unix

package zkserver

import (
	"os"
	"syscall"
)

func suspend(p *os.Process, on bool) error {
	if on {
		return p.Signal(syscall.SIGSTOP)
	}
	return p.Signal(syscall.SIGCONT)
}
