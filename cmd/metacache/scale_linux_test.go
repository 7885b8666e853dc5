package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

const maxResidentMiB = 128

func scaleKey(i int) string { return fmt.Sprintf("topics/t%05d/partitions/%03d", i/100, i%100) }

func scaleValue(i int) []byte {
	return fmt.Appendf(nil, `{"leader":%d,"epoch":%d,"pad":"%s"}`, i%9, i, strings.Repeat("x", 160))
}

// The rates are only reported, as ratios to full transactions into a store of the same kind,
// which are timed just before.
func TestMemoryDoesNotGrowWithTheKeys(t *testing.T) {
	if !testbed.Full() {
		t.Skip("it measures 1,000,000 keys: set METACACHE_FULL")
	}
	const keys = 1_000_000
	newEtcd := func(t *testing.T) string {
		server := etcdchild.Start(t, t.TempDir())
		t.Cleanup(server.Kill)
		return "etcd://" + server.Endpoint()
	}
	newPostgres := func(t *testing.T) string { return pgserver.New(t).URL() }
	etcdURL, postgresURL := newEtcd(t), newPostgres(t)
	fill(t, etcdURL, keys)
	fill(t, postgresURL, keys)

	exported := filepath.Join(t.TempDir(), "export")
	out, err := os.Create(exported)
	require.NoError(t, err)
	measure(t, "", out, "export", etcdURL)
	require.NoError(t, out.Close())

	for _, c := range []struct {
		name, source, stdin, peer string
		newTarget                 func(*testing.T) string
	}{
		{"etcd, to etcd", etcdURL, "", postgresURL, newEtcd},
		{"PostgreSQL, to PostgreSQL", postgresURL, "", etcdURL, newPostgres},
		{"an export, to etcd", exported, "", etcdURL, newEtcd},
		{"standard input, to etcd", "-", exported, etcdURL, newEtcd},
		{"a checkpoint, to etcd", writeCheckpoint(t, keys), "", etcdURL, newEtcd},
	} {
		t.Run(c.name, func(t *testing.T) {
			exportMiB, _ := measure(t, c.stdin, io.Discard, "export", c.source)
			diffMiB, _ := measure(t, c.stdin, io.Discard, "diff", c.source, c.peer)
			var plain time.Duration
			t.Run("full transactions", func(t *testing.T) { plain = fill(t, c.newTarget(t), keys) }) // whose end stops the server
			var summary strings.Builder
			copyMiB, took := measure(t, c.stdin, &summary, "copy", c.source, c.newTarget(t))
			assert.Contains(t, summary.String(), fmt.Sprintf(`"created":%d,`, keys))
			t.Log(figure.New("The command on 1,000,000 keys from "+c.name,
				"export %v MiB, diff %v MiB, copy %v MiB; copy took %.1f s, %.2f × the rate of full transactions",
				exportMiB, diffMiB, copyMiB, took.Seconds(), plain.Seconds()/took.Seconds()))
		})
	}
}

// fill writes the keys with no guards, in full transactions, one after another.
func fill(t *testing.T, url string, keys int) time.Duration {
	a, err := address.Parse(url)
	require.NoError(t, err)
	st, err := connect.Open(t.Context(), a, connect.Options{Getenv: os.Getenv, Timeout: time.Minute, Writes: true})
	require.NoError(t, err)
	defer st.Close()
	var took time.Duration
	for i := 0; i < keys; {
		var txn store.Txn
		for ; i < keys && len(txn.Puts) < st.Limits().MaxOps; i++ {
			txn.Puts = append(txn.Puts, store.Put{Key: "/app/" + scaleKey(i), Value: scaleValue(i)})
		}
		began := time.Now()
		_, err := st.Commit(t.Context(), txn)
		took += time.Since(began)
		require.NoError(t, err)
	}
	return took
}

func writeCheckpoint(t *testing.T, keys int) string {
	f, err := os.Create(filepath.Join(t.TempDir(), "checkpoint"))
	require.NoError(t, err)
	defer f.Close()
	w := checkpoint.NewWriter(f)
	require.NoError(t, w.Add(checkpoint.Section{Kind: checkpoint.Mirror, Prefix: []byte("/app/"), Revision: 2}, func(yield func(store.KeyValue) bool) {
		for i := range keys {
			if !yield(store.KeyValue{Key: scaleKey(i), Value: scaleValue(i), Created: 2, Modified: 2}) {
				return
			}
		}
	}))
	_, err = w.Finish(checkpoint.Index{Revision: 2})
	require.NoError(t, err)
	return f.Name()
}

// measure runs the command, and checks its peak of resident memory. It polls the kernel's
// high-water mark, since the one that wait reports starts from the parent's.
func measure(t *testing.T, stdin string, stdout io.Writer, args ...string) (peakMiB int, took time.Duration) {
	cmd, stderr, _ := process(t, append(args, "--timeout=1m")...)
	cmd.Stdout = stdout
	if stdin != "" {
		f, err := os.Open(stdin)
		require.NoError(t, err)
		defer f.Close()
		cmd.Stdin = struct{ io.Reader }{f} // so that it is a pipe
	}
	began := time.Now()
	require.NoError(t, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(t, err, stderr)
			assert.Positive(t, peakMiB)
			assert.Less(t, peakMiB, maxResidentMiB, args)
			return peakMiB, time.Since(began)
		case <-time.After(10 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // which fails once it has ended
			_, rest, _ := strings.Cut(string(status), "VmHWM:")
			var kib int
			_, _ = fmt.Sscan(rest, &kib)
			peakMiB = max(peakMiB, kib>>10)
		}
	}
}
