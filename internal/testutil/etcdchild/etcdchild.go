// Package etcdchild runs the module's own version of etcd in child processes.
//
// A test binary that uses it need not link etcd's server, and the server runs without
// the race detector, which would make it several times slower and checks none of our code
// there. With -race in GOFLAGS the server has it too, which spares compiling etcd twice.
// The first test to ask builds the program; the go command must be on PATH.
package etcdchild

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

// A Server is an etcd that is a cluster of one, with fsync off. Its methods end the test
// if they fail. Its process exits when its input is closed, and so cannot outlive the
// test binary, however that ends.
type Server struct {
	t        testing.TB
	endpoint string
	cmd      *exec.Cmd
	in       io.Writer
	out      *bufio.Reader
	stderr   bytes.Buffer // may be read once cmd has been waited for
}

// Start starts a server on the data in dir, and returns once it answers. The caller
// must call Kill. With -short, Start skips the test.
func Start(t testing.TB, dir string) *Server {
	t.Helper()
	testmain.NeedServer(t)
	path, err := program()
	require.NoError(t, err)
	s := &Server{t: t, cmd: exec.Command(path, dir)}
	s.cmd.Stderr = &s.stderr
	s.in, err = s.cmd.StdinPipe()
	require.NoError(t, err)
	out, err := s.cmd.StdoutPipe()
	require.NoError(t, err)
	s.out = bufio.NewReader(out)
	require.NoError(t, s.cmd.Start())
	s.endpoint = s.await()
	return s
}

// Endpoint returns the host and port at which clients reach s.
func (s *Server) Endpoint() string { return s.endpoint }

// Restart drops the server's connections, and starts it again with the same endpoint and data.
func (s *Server) Restart() {
	s.t.Helper()
	_, _ = fmt.Fprintln(s.in) // if the process is gone, await says why
	s.await()
}

// Kill ends the process, and waits until it is gone. It fails the test if the server had
// crashed. It may be called more than once.
func (s *Server) Kill() {
	if s.cmd.ProcessState != nil {
		return
	}
	_ = s.cmd.Process.Kill() // fails only if it has exited
	_ = s.cmd.Wait()         // it is meant to be killed
	// etcd logs nothing, so any output is the report of a crash.
	if s.stderr.Len() > 0 {
		s.t.Errorf("etcd failed: %s", &s.stderr)
	}
}

// await returns the endpoint, which the process prints each time that it is ready.
func (s *Server) await() string {
	s.t.Helper()
	line, err := s.out.ReadString('\n')
	if err != nil {
		s.Kill()
		s.t.Fatalf("etcd did not start: %v", s.cmd.ProcessState)
	}
	return strings.TrimSpace(line)
}
