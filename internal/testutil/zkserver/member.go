package zkserver

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// patience bounds the wait for a member to serve.
const patience = 2 * time.Minute

// A Member is one server. Its methods must not be called concurrently.
type Member struct {
	Addr       string
	SecureAddr string // with Options.Secure
	DataDir    string

	args    []string
	log     string
	running *os.Process // nil once killed
	exited  chan struct{}
}

// Start starts a killed member on its old ports and data. It does not wait for the
// member to serve; [Ensemble.Await] does.
func (m *Member) Start() error {
	if m.running != nil {
		return nil
	}
	log, err := os.OpenFile(m.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("java", m.args...)
	cmd.Dir = filepath.Dir(m.log) // Java does not start if its working directory is gone
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	m.running, m.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it is meant to be killed
	}()
	return nil
}

// Kill ends m without warning, and waits until it is gone.
func (m *Member) Kill() {
	if m.running != nil {
		_ = m.running.Kill() // fails only if it has exited
		<-m.exited
		m.running = nil
	}
}

// Restore kills m, starts it on a copy of the directory data, and waits until it serves.
// m must be its ensemble's only member.
func (m *Member) Restore(data string) error {
	m.Kill()
	if err := os.RemoveAll(m.DataDir); err != nil {
		return err
	}
	if err := os.CopyFS(m.DataDir, os.DirFS(data)); err != nil {
		return err
	}
	if err := m.Start(); err != nil {
		return err
	}
	_, err := m.await()
	return err
}

// Freeze suspends m until it is killed, leaving its connections open. It works only on Unix.
func (m *Member) Freeze() error { return suspend(m.running) }

// await waits until m serves, and returns "standalone", "leader" or "follower".
func (m *Member) await() (string, error) {
	for deadline := time.After(patience); ; {
		if mode := m.mode(); mode != "" {
			return mode, nil
		}
		select {
		case <-m.exited:
			return "", m.failure("has exited")
		case <-deadline:
			return "", m.failure("does not serve after " + patience.String())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (m *Member) mode() string {
	conn, err := net.DialTimeout("tcp", m.Addr, time.Second)
	if err != nil {
		return ""
	}
	defer conn.Close()
	// A server that is still starting may never answer. Any error means "not yet".
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	status, _ := io.ReadAll(conn)
	_, rest, _ := strings.Cut(string(status), "Mode: ")
	mode, _, _ := strings.Cut(rest, "\n")
	return mode
}

// failure returns an error that ends with the last of m's log.
func (m *Member) failure(what string) error {
	log, _ := os.ReadFile(m.log) // the error is of use without it
	return fmt.Errorf("ZooKeeper at %s %s\n%s", m.Addr, what, log[max(len(log)-4096, 0):])
}
