package pgserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// What PostgreSQL takes these signals to mean.
const fastShutdown, immediateShutdown = syscall.SIGINT, syscall.SIGQUIT

// A process is a running server.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	frozen []int
}

// newDir makes a directory that the servers' user owns.
func newDir() (string, error) {
	dir, err := os.MkdirTemp("", "metacache-postgres-")
	if err != nil {
		return "", err
	}
	return dir, giveAway(dir)
}

// spawn starts a program in dir, with its output in a new file there named log.
func spawn(dir, program string, args ...string) (*process, error) {
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = dir, log, log, attributes()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // it is ended by a signal
		close(p.exited)
	}()
	return p, nil
}

// output returns what the process has printed.
func (p *process) output() string {
	text, _ := os.ReadFile(filepath.Join(p.cmd.Dir, "log"))
	return strings.TrimSpace(string(text))
}

// startProcess starts a program in dir, and waits until it serves at url.
func startProcess(dir, url, program string, args ...string) (*process, error) {
	p, err := spawn(dir, program, args...)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); ; {
		err := connect(url, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
		if err == nil {
			return p, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
			if time.Now().Before(deadline) {
				continue
			}
		case <-p.exited:
		}
		p.end(immediateShutdown)
		return nil, fmt.Errorf("pgserver: %s does not serve: %w\n%s", program, err, p.output())
	}
}

// end signals the process, and waits for it to exit. It does nothing if p is nil or has exited.
func (p *process) end(signal os.Signal) {
	if p != nil {
		p.thaw()
		_ = p.cmd.Process.Signal(signal) // it fails only if the process has exited
		<-p.exited
	}
}
