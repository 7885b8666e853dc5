package main

import (
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		main()
		return
	}
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

// newCluster starts brokers whose sessions outlast any pause, unless flags say otherwise.
func newCluster(t *testing.T, flags ...string) *cluster {
	testmain.NeedServer(t)
	flags = append([]string{"-ttl", "30s"}, flags...)
	c := must(startCluster(t.Context(), t.TempDir(), flags...))
	t.Cleanup(c.close)
	return c
}

func TestTheWalkThrough(t *testing.T) {
	t.Parallel()
	testmain.NeedServer(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), nil, &out, io.Discard), out.String())
	require.Regexp(t, `(?s)F1 .*F2 .*F3 .*F4 .*F5 .*stale: true.*stale: false.*\nOK`, out.String())
}

func TestHTTP(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), newCluster(t)
	n := c.nodes[0]
	require.True(t, strings.HasPrefix(*n.url.Load(), "http://127.0.0.1:"))

	t.Run("it can be monitored", func(t *testing.T) {
		for path, want := range map[string]string{"/readyz": "ok", "/debug/metacache": "<code>tables/</code>", "/metrics": `metacache_stale{cache="broker"} 0`} {
			resp, err := http.Get(*n.url.Load() + path)
			require.NoError(t, err)
			require.Contains(t, string(must(io.ReadAll(resp.Body))), want)
			require.NoError(t, resp.Body.Close())
		}
		report := must(call[audit](ctx, n, "POST /debug/metacache/audit", ""))
		require.Positive(t, report.Checked)
		require.Zero(t, report.Mismatched)
	})

	t.Run("names stay names", func(t *testing.T) {
		all := []string{"..", "../../x", "a", "a b", "a/b", "/", "A", "таблица", "%2F", strings.Repeat("表", 85)}
		b := must(call[batch](ctx, n, "POST /writers/a%2Fb", ""))
		for _, name := range all {
			segment := strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
			table := " /databases/" + segment + "/tables/" + segment
			must(call[none](ctx, n, "PUT /databases/"+segment, ""))
			must(call[none](ctx, n, "PUT"+table, "\ufeff{\"Partitions\":1}\r\n"))
			b.Records = []string{name}
			must(call[appended](ctx, n, "POST"+table+"/partitions/0/records", b.String()))
			b.Sequence++
			for range 2 { // from the store, then from the copy
				require.Equal(t, b.Records, must(call[fetched](ctx, n, "GET"+table+"/partitions/0/records", "")).Records)
			}
			require.Equal(t, []string{name}, must(call[[]string](ctx, n, "GET /databases/"+segment+"/tables", "")))
		}
		must(call[none](ctx, n, "DELETE /databases/a", ""))
		left := slices.DeleteFunc(all, func(name string) bool { return name == "a" })
		require.ElementsMatch(t, left, must(call[[]string](ctx, n, "GET /databases", "")))
		n.kill()
		require.NoError(t, n.start())
		require.Equal(t, len(left), must(n.partitionDirs()))
		require.Len(t, must(filepath.Glob(filepath.Join(c.dir, "*"))), 3)
	})

	t.Run("bad requests name their cause", func(t *testing.T) {
		const table = " /databases/d/tables/t"
		const records = table + "/partitions/0/records"
		must(call[none](ctx, n, "PUT /databases/d", ""))
		must(call[none](ctx, n, "PUT"+table, `{"partitions":1}`))
		b := must(call[batch](ctx, n, "POST /writers/w", ""))
		gap, many := b, b
		gap.Sequence, many.Records = 5, make([]string, maxBatch+1)
		for _, tc := range []struct {
			line, body string
			code       int
			cause      string
		}{
			{"PUT" + table + "2", `{"partitions":`, 400, "the body"},
			{"PUT" + table + "2", `{"partitions":1} x`, 400, "the body"},
			{"PUT" + table + "2", `{"partitons":1}`, 400, "partitons"},
			{"PUT" + table + "2", `{"partitions":-1}`, 400, "from 1 to 100"},
			{"PUT" + table + "2", strings.Repeat(" ", maxBody+1), 413, "over 1048576 bytes"},
			{"PUT" + table, `{"partitions":1}`, 409, "exists"},
			{"PUT /databases/none/tables/t", `{"partitions":1}`, 404, `database "none"`},
			{"PUT /databases/" + strings.Repeat("x", 256), "", 400, "255 bytes"},
			{"PUT /databases/%FF", "", 400, "UTF-8"},
			{"DELETE" + table + "2", "", 404, `table "t2"`},
			{"POST" + table + "2/partitions", "", 404, `table "t2"`},
			{"GET" + records + "?offset=-1", "", 400, "offset"},
			{"GET" + table + "/partitions/x/records", "", 400, "partition"},
			{"POST" + table + "/partitions/1/records", b.String(), 404, "partition"},
			{"POST" + records, `{}`, 400, "are required"},
			{"POST" + records, `{"writer":"w","epoch":1}`, 400, "are required"},
			{"POST" + records, `{"writer":"w","epoch":1,"sequence":0,"records":[null]}`, 400, "null"},
			{"DELETE /databases/d/tables/..", "", 400, "segment"},
			{"DELETE" + table + "?incarnation=", "", 400, "incarnation"},
			{"DELETE" + table + "?incarnation=%zz", "", 400, "the query"},
			{"PUT" + table + "/config", "", 400, "must be an object"},
			{"POST" + records, gap.String(), 409, "next batch is 0"},
			{"POST" + records, many.String(), 413, "101 records"},
			{"POST /commands", `{"op":"make","name":"s"}`, 400, "op must be"},
			{"POST /commands", `{"op":"drop","name":"s"}`, 404, `stream "s"`},
			{"POST /commands", `{"op":"create"}`, 400, "name must"},
			{"PATCH /databases", "", http.StatusMethodNotAllowed, "Not Allowed"},
		} {
			err := errOf(call[none](ctx, n, tc.line, tc.body))
			require.Equal(t, tc.code, statusCode(err), "%s: %v", tc.line, err)
			require.ErrorContains(t, err, tc.cause)
		}
	})

	t.Run("a duplicate id is refused", func(t *testing.T) {
		twin := &node{id: n.id, args: slices.Clone(n.args)}
		defer twin.kill()
		require.ErrorContains(t, twin.start("-dir", t.TempDir()), errDuplicateID.Error())
		require.ErrorContains(t, twin.start(), "lock the data directory")
	})
}

func TestARepeatedEffectLeavesTheUsersWorkAlone(t *testing.T) {
	b := &broker{config: config{topics: t.TempDir()}}
	topic := filepath.Join(b.topics, "t")
	create, drop := effect{Topic: "t"}, effect{Topic: "t", Delete: true}
	require.NoError(t, b.carryOut(t.Context(), "1", create))
	require.NoError(t, os.Remove(topic))
	require.NoError(t, b.carryOut(t.Context(), "1", create))
	require.NoDirExists(t, topic)

	require.NoError(t, b.carryOut(t.Context(), "2", drop)) // with nothing to delete
	require.NoError(t, os.Mkdir(topic, 0o755))
	require.NoError(t, b.carryOut(t.Context(), "3", drop))
	require.NoError(t, os.Mkdir(topic, 0o755))
	require.NoError(t, b.carryOut(t.Context(), "2", drop))
	require.NoError(t, b.carryOut(t.Context(), "3", drop))
	require.DirExists(t, topic)
	require.False(t, strings.EqualFold(topicName("foo"), topicName("Foo")))
}
