//go:build unix

package cli_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
)

func TestTheStepsThatRaiseAZooKeeperWork(t *testing.T) {
	if !testbed.Full() {
		t.Skip("it starts Java many times: set METACACHE_FULL")
	}
	const floor = store.Revision(1_800_000_000_000_000)
	for members, step := range map[int]string{1: "cp -p .*", 3: "printf .*"} {
		sh := shell{t: t, stdin: exportOf(`{"prefix":"/app/"}`, "/app/new")}
		ensemble := zkserver.New(t, zkserver.Options{Members: members})
		restart := func(script string) {
			for _, m := range ensemble.Members {
				m.Kill()
			}
			for _, m := range ensemble.Members {
				cmd := exec.Command("sh", "-ec", script)
				cmd.Dir = filepath.Join(m.DataDir, "version-2")
				require.NoError(t, cmd.Run())
				require.NoError(t, m.Start())
			}
			require.NoError(t, ensemble.Await())
		}
		url := "zookeeper://" + ensemble.Addrs()[0] + "/app"
		shell{t: t, stdin: exportOf(`{"prefix":"/app/"}`, "/app/old")}.run(0, "copy", "-", url)
		args := []string{"copy", fmt.Sprint("--min-revision=", floor), "-", url}
		script := regexp.MustCompile(step).FindString(sh.run(2, args...).stderr)
		if members == 1 {
			restart("true")
		}
		restart(script)
		sh.run(0, args...)
		restart("true")
		zk := openSite(t, url)
		assert.Equal(t, map[string]string{"/app/old": "v", "/app/new": "v"}, zk.dump())
		assert.Greater(t, zk.revision(), floor)
	}
}
