//go:build !linux

package pgserver

import (
	"errors"
	"runtime"
	"syscall"
	"time"
)

func supported() error {
	if runtime.GOOS == "windows" {
		return errors.New("the tests cannot signal PostgreSQL on Windows")
	}
	return nil
}

func attributes() *syscall.SysProcAttr { return nil }

func giveAway(string) error { return nil }

func (*process) freeze() error { return errors.ErrUnsupported }

func (*process) thaw() {}

func (*process) cpu() (time.Duration, error) { return 0, errors.ErrUnsupported }
