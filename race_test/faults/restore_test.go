package faults_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

func TestW5_ABackupFromBeforeTheLastEvent(t *testing.T) {
	t.Parallel()
	eachBump(t, func(writer outsider) { writer.put("lost", "") }, func(writer outsider) { writer.put("new", "") })
}

// The new history keeps the count of keys and the newest of them.
func TestW5_ABackupFromAfterTheLastEvent(t *testing.T) {
	t.Parallel()
	eachBump(t, func(outsider) {}, func(writer outsider) {
		writer.remove("k00")
		writer.put("new", "")
	})
}

// eachBump restores a backup behind a cache's back, with and without a revision
// bump. The cache sees what lost writes after the backup. What diverge writes
// to the restored store gets revisions that, without a bump, the cache has passed.
func eachBump(t *testing.T, lost, diverge func(outsider)) {
	for _, bump := range []uint64{0, 1_000_000} {
		t.Run(fmt.Sprint("bump=", bump), func(t *testing.T) {
			t.Parallel()
			ctx := deadline(t)
			m := serve(t, member.Config{})
			writer, wire := outsider{t, dial(t, m.Endpoint())}, link(t, m)
			for i := range 20 { // more than the store remembers
				writer.put(fmt.Sprintf("k%02d", i), "")
			}
			r := open(t, dial(t, wire.Addr()), never)
			saved := backUp(writer)
			lost(writer)
			writer.pass(r.Revision() + 5)
			require.NoError(t, r.Sync(ctx))
			r.converge(writer)
			require.ErrorIs(t, errOf(r.lazy.Get(ctx, "new")), cache.ErrNotFound)
			kept, err := r.lazy.Get(ctx, "k01")
			require.NoError(t, err)

			wire.Cut()
			m.Stop()
			m = restore(t, saved, bump)
			writer = outsider{t, dial(t, m.Endpoint())}
			diverge(writer)
			writer.pass(r.Revision())
			wire.Switch(m.Endpoint())
			wire.Heal()

			r.converge(writer)
			require.EqualValues(t, 1, r.Stats().Reloads)
			_, err = r.lazy.Put(ctx, "k01", "guarded", cache.IfUnchanged(kept))
			if bump == 0 {
				require.EqualValues(t, 1, r.Stats().Restores)
				require.ErrorIs(t, err, cache.ErrRestored)
			} else { // it looks like a compaction, and guards keep their meaning
				require.Zero(t, r.Stats().Restores)
				require.NoError(t, err)
			}
			writer.put("later", "")
			r.converge(writer)
		})
	}
}

// backUp saves a snapshot of the store, and returns its path.
func backUp(o outsider) string {
	o.t.Helper()
	stream, err := o.Snapshot(deadline(o.t))
	require.NoError(o.t, err)
	defer stream.Close()
	db, err := io.ReadAll(stream)
	require.NoError(o.t, err)
	path := filepath.Join(o.t.TempDir(), "backup.db")
	require.NoError(o.t, os.WriteFile(path, db, 0o600))
	return path
}

// restore does what "etcdutl snapshot restore" does, and starts the result.
func restore(t *testing.T, path string, bump uint64) *member.Member {
	t.Helper()
	const peer = "http://127.0.0.1:0"
	dir := filepath.Join(t.TempDir(), "restored")
	require.NoError(t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: path, OutputDataDir: dir,
		Name: "default", PeerURLs: []string{peer}, InitialCluster: "default=" + peer, InitialClusterToken: "etcd-cluster",
		RevisionBump: bump, MarkCompacted: bump > 0,
	}))
	return serve(t, member.Config{Dir: dir})
}
