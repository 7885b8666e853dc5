//go:build !linux

package etcdbin

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return nil }
