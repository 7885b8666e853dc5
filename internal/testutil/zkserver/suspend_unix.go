//go:build unix

package zkserver

import (
	"errors"
	"os"
	"syscall"
)

// suspend returns once p has stopped. Its threads run on for a while after the signal.
func suspend(p *os.Process) error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for {
		if _, err := syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
