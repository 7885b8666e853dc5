package race_test

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// The victim's store has one possible history: each revision rewrites the next of these
// keys, in both mirrors. So a checkpoint's revision says what it must hold.
const victimKeys = 64

func victimValue(rev store.Revision) string { return strings.Repeat(fmt.Sprint(rev, ","), 2000) }

const victimDir = "METACACHE_CHECKPOINT_VICTIM"

// writeCheckpointsUntilKilled is the child process.
func writeCheckpointsUntilKilled(dir string) {
	ctx, st := context.Background(), memory.New()
	rev := store.Revision(1)
	advance := func() {
		rev++
		key, value := fmt.Sprint(rev%victimKeys), []byte(victimValue(rev))
		must(st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: "/b/a/" + key, Value: value}, {Key: "/b/b/" + key, Value: value}}}))
	}
	for range victimKeys {
		advance()
	}
	c := must(cache.Open(ctx, st, "/b/", cache.WithCheckpoint(dir)))
	must(cache.NewMirror(ctx, c, "a/", cache.String()))
	must(cache.NewMirror(ctx, c, "b/", cache.String()))
	for first := true; ; first = false {
		advance()
		if err := c.Checkpoint(ctx); err != nil {
			panic(err)
		}
		if first {
			fmt.Println("writing")
		}
	}
}

func TestSIGKILLDuringCheckpointsLeavesAWholeOne(t *testing.T) {
	if dir := os.Getenv(victimDir); dir != "" {
		writeCheckpointsUntilKilled(dir)
	}
	dir, r, midWrite := t.TempDir(), rand.New(rand.NewPCG(1, 0)), 0
	kills := testbed.Size(5, 200)
	for range kills {
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
		victim.Env, victim.Stderr = append(os.Environ(), victimDir+"="+dir), os.Stderr
		out := bufio.NewReader(must(victim.StdoutPipe()))
		require.NoError(t, victim.Start())
		require.Equal(t, "writing\n", must(out.ReadString('\n')))
		_, err := cache.Open(t.Context(), memory.New(), "/b/", cache.WithCheckpoint(dir))
		time.Sleep(time.Duration(r.IntN(30_000)) * time.Microsecond) // to vary the moment
		require.NoError(t, victim.Process.Kill())
		require.Error(t, victim.Wait())
		require.ErrorContains(t, err, "another cache")
		if errOf(os.Stat(filepath.Join(dir, "checkpoint.new"))) == nil {
			midWrite++
		}

		b := testbed.Memory(t)
		b.Cut()
		c := open(t, b.Store, cache.WithCheckpoint(dir), cache.WithOfflineStart(0))
		require.NoError(t, c.Stats().Checkpoint.ReadErr)
		for _, prefix := range []string{"a/", "b/"} {
			got := versions(newMirror(t, c, prefix, cache.String()).At(c.Snapshot()).All())
			require.Len(t, got, victimKeys)
			for rev := c.Revision(); rev > c.Revision()-victimKeys; rev-- {
				require.Equal(t, version{victimValue(rev), 2 + (rev-2)%victimKeys, rev}, got[fmt.Sprint(rev%victimKeys)])
			}
		}
		require.NoError(t, c.Close())
	}
	t.Log(figure.New("A cache killed with SIGKILL while it writes checkpoints",
		"%v kills, of which %v left a half-written file; every restart found a whole checkpoint", kills, midWrite))
}
