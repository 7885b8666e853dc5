package etcdchild

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func TestAServerEndsWithATestBinaryThatIsKilled(t *testing.T) {
	const dirVariable = "METACACHE_ETCDCHILD_VICTIM"
	if dir := os.Getenv(dirVariable); dir != "" {
		fmt.Println(Start(t, dir).Endpoint())
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		return
	}
	testmain.NeedServer(t)
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), dirVariable+"="+t.TempDir())
	in, err := victim.StdinPipe()
	require.NoError(t, err)
	defer in.Close()
	out, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	endpoint, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	endpoint = strings.TrimSpace(endpoint)
	conn, err := net.Dial("tcp", endpoint)
	require.NoError(t, err)
	defer conn.Close()

	// This completes HTTP/2's handshake, without which the server would soon hang up by itself.
	_, err = io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00")
	require.NoError(t, err)
	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the server is still there")
}

func TestOnlyUnusedProgramsAreRemoved(t *testing.T) {
	root := t.TempDir()
	for name, age := range map[string]time.Duration{"used": keepUnused - time.Hour, "unused": keepUnused + time.Hour} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, name, "etcd"), 0o700))
		require.NoError(t, os.Chtimes(filepath.Join(root, name), time.Time{}, time.Now().Add(-age)))
	}
	removeUnused(root)
	require.DirExists(t, filepath.Join(root, "used"))
	require.NoDirExists(t, filepath.Join(root, "unused"))
}
