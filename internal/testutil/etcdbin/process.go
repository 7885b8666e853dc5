package etcdbin

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

// patience bounds the wait for a member to serve.
const patience = 2 * time.Minute

// A Process is one member. Its methods may be called on any goroutine but, save
// for Endpoint, not concurrently. Those that return no error fail the test.
type Process struct {
	t             testing.TB
	binary        string
	args          []string
	endpoint, log string

	running *os.Process // nil once killed
	exited  chan struct{}
}

// Endpoint returns the host and port at which clients reach p.
func (p *Process) Endpoint() string { return p.endpoint }

// Start starts a killed member on its old ports and data. It does not wait for
// the member to serve, which takes a quorum; Await does.
func (p *Process) Start() {
	if p.running == nil {
		p.report(p.launch())
	}
}

// Kill ends p without warning, even if it is frozen, and waits until it is gone.
func (p *Process) Kill() {
	if p.running != nil {
		_ = p.running.Kill() // fails only if it has exited
		<-p.exited
		p.running = nil
	}
}

// Freeze suspends p, leaving its connections open. It works only on Unix.
func (p *Process) Freeze() { p.suspend(true) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.suspend(false) }

// Await waits until p says that it is healthy.
func (p *Process) Await() error {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for deadline := time.After(patience); ; {
		if resp, err := client.Get("http://" + p.endpoint + "/health"); err == nil {
			resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-p.exited:
			return p.failure("has exited")
		case <-deadline:
			return p.failure("is not healthy after " + patience.String())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *Process) launch() error {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.binary, p.args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	// etcd would read these as flags.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "ETCD_") && !strings.HasPrefix(v, "ETCD_UNSUPPORTED_ARCH=")
	})
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.running, p.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it is meant to be killed
	}()
	return nil
}

func (p *Process) suspend(on bool) {
	if p.running != nil {
		p.report(suspend(p.running, on))
	}
}

func (p *Process) report(err error) {
	if err != nil {
		p.t.Error(p.failure("failed: " + err.Error()))
	}
}

// failure returns an error that ends with the last of p's log.
func (p *Process) failure(what string) error {
	log, _ := os.ReadFile(p.log) // the error is of use without it
	return fmt.Errorf("%s at %s %s\n%s", p.binary, p.endpoint, what, log[max(len(log)-4096, 0):])
}
