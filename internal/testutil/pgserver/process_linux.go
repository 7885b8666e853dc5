package pgserver

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// nobody is who runs the servers when the tests run as root, which PostgreSQL refuses.
const nobody = 65534

func supported() error { return nil }

// attributes also end a server if its test panics or times out.
func attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Pdeathsig: immediateShutdown}
	if os.Geteuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attr
}

func giveAway(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

// Fields of /proc/PID/stat, counted from the one after the program's name.
const statState, statParent, statFirstTime, statLastTime = 0, 1, 11, 14

// stat returns nil if the process is gone.
func stat(pid int) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:])); len(fields) > statLastTime {
		return fields
	}
	return nil
}

// children finds the server's other processes, each of which has a process group of its own.
func (p *process) children() (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if fields := stat(pid); fields != nil && fields[statParent] == strconv.Itoa(p.cmd.Process.Pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (p *process) freeze() error {
	p.suspend(p.cmd.Process.Pid) // first, so that it starts and reaps no child
	for _, pid := range p.children() {
		p.suspend(pid)
	}
	return nil
}

// suspend returns once the process has stopped or exited.
func (p *process) suspend(pid int) {
	p.frozen = append(p.frozen, pid)
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	for fields := stat(pid); fields != nil && !strings.ContainsAny(fields[statState], "TZ"); fields = stat(pid) {
		time.Sleep(time.Millisecond)
	}
}

func (p *process) thaw() {
	for i := len(p.frozen) - 1; i >= 0; i-- {
		_ = syscall.Kill(p.frozen[i], syscall.SIGCONT)
	}
	p.frozen = nil
}

func (p *process) cpu() (total time.Duration, err error) {
	const tick = 10 * time.Millisecond
	for _, pid := range append(p.children(), p.cmd.Process.Pid) {
		if fields := stat(pid); fields != nil {
			for _, field := range fields[statFirstTime : statLastTime+1] { // its own, and its ended children's
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * tick
			}
		}
	}
	return total, nil
}
