package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

// asCommand is the variable that makes the test binary be the command.
const asCommand = "METACACHE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	testmain.Run(m)
}

// process returns the command, with none of the test's environment, such as GOGC.
func process(t *testing.T, args ...string) (cmd *exec.Cmd, stderr *strings.Builder, tempDir string) {
	cmd, stderr, tempDir = exec.CommandContext(t.Context(), os.Args[0], args...), new(strings.Builder), t.TempDir()
	cmd.Env, cmd.Stderr = []string{asCommand + "=1", "TMPDIR=" + tempDir, "GORACE=atexit_sleep_ms=0"}, stderr
	return cmd, stderr, tempDir
}

// largeExport is more than a pipe or a spool's memory holds. It lacks its trailer.
func largeExport() (text string, keys int) {
	var b strings.Builder
	b.WriteString(`{"metacache_export":1,"revision":1,"cover":[{"prefix":""}]}` + "\n")
	for ; keys < 100; keys++ {
		fmt.Fprintf(&b, "{\"key\":\"%d\",\"value\":\"%s\"}\n", keys, strings.Repeat("v", 50_000))
	}
	return b.String(), keys
}

func TestAClosedPipeEndsTheCommandQuietly(t *testing.T) {
	t.Parallel()
	text, keys := largeExport()
	cmd, stderr, tempDir := process(t, "export", "-")
	cmd.Stdin = strings.NewReader(text + fmt.Sprintf(`{"end":true,"keys":%d}`, keys))
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, out.Close())
	require.Error(t, cmd.Wait())
	assert.Equal(t, syscall.SIGPIPE, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
	assert.Empty(t, stderr.String())
	left, _ := filepath.Glob(filepath.Join(tempDir, "*"))
	assert.Empty(t, left)
}

func TestAnInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	t.Parallel()
	text, _ := largeExport()
	cmd, _, tempDir := process(t, "ls", "-")
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	_, err = in.Write([]byte(text)) // which returns only once the command is reading
	require.NoError(t, err)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	assert.Equal(t, 130, cmd.ProcessState.ExitCode())
	left, _ := filepath.Glob(filepath.Join(tempDir, "*"))
	assert.Empty(t, left)
}
