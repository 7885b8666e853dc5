package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/cli"
	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
)

const patience = 30 * time.Second

func TestKeysMoveThroughEveryStoreAndTokensKeepRising(t *testing.T) {
	t.Parallel()
	sh, root := shell{t: t}, zkserver.NewRoot()
	from := openSite(t, zooKeeperURL(t, root))
	from.put(root+"/a", "text", root+"/a/empty", "", root+"/b/binary", "\x00\xff\r\n")
	want := from.dump()
	from.putOnSession(root+"/leader", "me")

	for _, url := range []string{etcdURL(t), etcdURL(t), postgresURL(t), postgresURL(t)} {
		token := from.revision()
		sh.run(0, "copy", from.url, url).says("create 3 keys")
		to := openSite(t, url)
		assert.Equal(t, want, to.dump())
		for page, err := range to.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Key: root + "/a"}}}) {
			require.NoError(t, err)
			assert.Greater(t, page.KVs[0].Created, token)
		}
		sh.run(0, "diff", from.url, url).says("equal: 3 keys")
		assert.Equal(t, "\x00\xff\r\n", sh.run(0, "get", url, root+"/b/binary").stdout)
		sh.run(1, "get", url, root+"/leader")
		before := to.revision()
		assert.Contains(t, sh.run(0, "copy", "--allow-lower-revisions", from.url, url).stdout, `"same":3`)
		assert.Equal(t, before, to.revision())
		from = to
	}

	back := openSite(t, etcdURL(t))
	sh.run(2, "copy", from.url, back.url).says("nothing was written", "--bump-revision", "--allow-lower-revisions")
	assert.Equal(t, store.Revision(1), back.revision())
	sh.run(0, "copy", "--allow-lower-revisions", from.url, back.url)
	assert.Equal(t, want, back.dump())
}

func TestCopyLeapsOverAPostgresThatIsAhead(t *testing.T) {
	t.Parallel()
	to, from := openSite(t, postgresURL(t)), openSite(t, postgresURL(t))
	to.put("other", "")
	w, err := to.Watch(t.Context(), store.WatchRequest{})
	require.NoError(t, err)
	defer w.Close()
	from.put("a", "1")
	shell{t: t}.run(0, "copy", from.url, to.url).says("in one step")
	var batch store.Batch
	for len(batch.Events) == 0 || batch.Events[0].Key != "a" {
		batch, err = w.Next()
		require.NoError(t, err, "a watch survives the leap")
	}
	assert.Greater(t, batch.Revision, from.revision())

	far := from.revision() + 1e12
	shell{t: t}.run(0, "copy", fmt.Sprint("--min-revision=", far), from.url, to.url)
	assert.Greater(t, to.revision(), far)
}

func TestCopyThroughPgBouncer(t *testing.T) {
	t.Parallel()
	url := strings.Replace(postgresURL(t), pgserver.Shared(t).Addr, pgserver.NewBouncer(t, pgserver.Shared(t).Addr).Addr, 1)
	sh := shell{t: t, stdin: exportOf(`{"prefix":""}`, "a")}
	sh.run(0, "copy", fmt.Sprint("--min-revision=", time.Now().Add(patience).UnixMicro()), "-", url)
	sh.run(0, "diff", "-", url)
}

func TestCopyRaisesAZooKeeper(t *testing.T) {
	t.Parallel()
	root := zkserver.NewRoot()
	to := openSite(t, zooKeeperURL(t, root))
	floor := to.revision() + 500
	shell{t: t, stdin: exportOf(`{"prefix":""}`, root+"/a")}.run(0, "copy", fmt.Sprint("--min-revision=", floor), "-", to.url)
	assert.Equal(t, map[string]string{root + "/a": "v"}, to.dump())
	assert.Greater(t, to.revision(), floor)
}

func TestReadingMakesNothing(t *testing.T) {
	t.Parallel()
	sh, root := shell{t: t}, zkserver.NewRoot()
	file := writeFile(t, exportOf(`{"prefix":""}`, root+"/a"))
	for url, missing := range map[string]string{postgresURL(t): "has no store in the schema", zooKeeperURL(t, root): "there is no znode"} {
		sh.run(0, "copy", "--dry-run", file, url).says(missing, "create 1 key")
		for _, args := range [][]string{{"export", url}, {"watch", url}, {"get", url, root + "/a"}, {"diff", file, url}, {"ls", url}} {
			sh.run(2, args...).says(missing)
		}
	}
}

func TestCopyChangesOnlyWhatItIsToldTo(t *testing.T) {
	t.Parallel()
	sh, from, to := shell{t: t}, openSite(t, etcdURL(t)), openSite(t, etcdURL(t))
	from.put("/a/new", "1", "/a/differs", "new", "/b/outside", "1")
	from.putOnSession("/a/lock", "source")
	to.put("/a/differs", "old", "/a/extra", "1", "/c/outside", "1")
	to.putOnSession("/a/held", "target")
	want, before := to.dump(), to.revision()

	sh.run(2, "copy", from.url, to.url, "/a/").says(`"/a/differs"`, "--overwrite", "nothing was written")
	sh.run(2, "copy", "--delete", from.url, to.url, "/a/")
	assert.Equal(t, `overwrite /a/differs
delete    /a/extra
create    /a/new
Dry run: nothing was written.
`, sh.run(0, "copy", "-n", "-o", "text", "--overwrite", "--delete", from.url, to.url, "/a/").stdout)
	assert.Equal(t, `~ /a/differs
    - new
    + old
+ /a/extra
- /a/new
`, sh.run(1, "diff", "-o", "text", from.url, to.url, "/a/").says("not compared: 2 keys on sessions").stdout)
	assert.Equal(t, before, to.revision())

	sh.run(0, "copy", "--keep-differing", from.url, to.url, "/a/").says("left out: 1 key on sessions")
	want["/a/new"] = "1"
	assert.Equal(t, want, to.dump())
	sh.run(0, "copy", "--overwrite", from.url, to.url, "/a/")
	want["/a/differs"] = "new"
	assert.Equal(t, want, to.dump())
	sh.run(0, "copy", "--delete", from.url, to.url, "/a/")
	delete(want, "/a/extra")
	assert.Equal(t, want, to.dump())
	sh.run(0, "diff", from.url, to.url, "/a/")
	sh.run(1, "diff", "--sessions", from.url, to.url, "/a/")

	from.put("/a/held", "durable")
	sh.run(2, "copy", "--overwrite", from.url, to.url, "/a/").says("Stop the programs that hold them")
	sh.run(2, "copy", from.url, from.url).says("the same store")
	sh.run(2, "copy", from.url, strings.Replace(from.url, "127.0.0.1", "localhost", 1)).says("the same store")
}

func TestCopyBetweenNamespacesNeverWritesItsOwnSource(t *testing.T) {
	t.Parallel()
	sh, all, other := shell{t: t}, openSite(t, etcdURL(t)), etcdURL(t)
	in := func(namespace string) string { return all.url + "?namespace=" + namespace }
	want := map[string]string{"/ns/app/a": "1", "/ns/ns/b": "2"}
	all.put("/ns/app/a", "1", "/ns/ns/b", "2")
	for _, args := range [][]string{
		{in("/ns"), all.url},
		{all.url, in("/ns")},
		{in("/ns/app"), in("/ns")},
		{in("/ns"), all.url, "/ns"},
		{all.url, in("/ns"), "/n"},
		{in("/ns"), strings.Replace(all.url, "127.0.0.1", "localhost", 1)},
	} {
		sh.run(2, append([]string{"copy", "--overwrite", "--delete"}, args...)...).says("the same store", "Give a PREFIX")
		assert.Equal(t, want, all.dump(), args)
	}

	sh.run(0, "copy", "--dry-run", in("/ns"), all.url).says("not checked")
	sh.run(0, "copy", "--delete", in("/ns"), other)
	sh.run(0, "copy", "--delete", in("/ns"), all.url, "/app/")
	sh.run(0, "copy", "--delete", in("/ns/app"), in("/next"))
	want["/app/a"], want["/next/a"] = "1", "1"
	assert.Equal(t, want, all.dump())
}

func TestCopyRefusesKeysThatTheTargetCannotHold(t *testing.T) {
	t.Parallel()
	sh, root := shell{t: t}, zkserver.NewRoot()
	zk := openSite(t, zooKeeperURL(t, root))
	zk.put(root+"/dir/child", "v", root+"/parent", "v", root+"/parent/child", "v")
	zk.putOnSession(root+"/session", "v")
	before := zk.dump()
	for reason, keys := range map[string][]string{
		"outside the root": {"/elsewhere"},
		"not a legal path": {root + "/a//b"},
		"segments":         {root + strings.Repeat("/a", 1001)},
		"cannot create":    {root + "/dir", root + "/dir/child"},
		"cannot delete":    {root + "/parent/child"},
		"no key below":     {root + "/session/child"},
	} {
		sh.stdin = exportOf(`{"prefix":""}`, append(keys, root+"/fine")...)
		sh.run(2, "copy", "--delete", "-", zk.url).says(reason)
	}
	assert.Equal(t, before, zk.dump())
	sh.stdin = exportOf(`{"prefix":""}`, root+"/dir")
	sh.run(0, "copy", "--delete", "-", zk.url)
	assert.Equal(t, map[string]string{root + "/dir": "v", root + "/session": "v"}, zk.dump())

	url := postgresURL(t)
	sh.stdin = exportOf(`{"prefix":""}`, "a", strings.Repeat("k", 2601))
	sh.run(2, "copy", "-", url).says("the target's limit is 2600")
	sh.stdin = strings.Replace(exportOf(`{"prefix":""}`, "a"), `"v"`, `"`+strings.Repeat("v", 2<<20)+`"`, 1)
	sh.run(2, "copy", "-", url).says("too large")
	sh.run(2, "ls", url).says("has no store")
}

func TestWatchPrintsChangesUntilInterrupted(t *testing.T) {
	t.Parallel()
	root := zkserver.NewRoot()
	for _, url := range []string{etcdURL(t), postgresURL(t), zooKeeperURL(t, root)} {
		s := openSite(t, url)
		s.put(root+"/before", "")
		expect, interrupt := startWatch(t, url, root+"/")
		s.put(root+"/k", "\x1b[2J")
		expect(`/k","value":"\u001b[2J"`)
		_, err := s.Commit(t.Context(), store.Txn{Deletes: []store.Range{{Key: root + "/k"}}})
		require.NoError(t, err)
		expect(`"event":"delete"`)
		interrupt()
	}
}

func TestWatchOfAQuietPrefixOutlivesARestart(t *testing.T) {
	t.Parallel()
	server := etcdchild.Start(t, t.TempDir())
	t.Cleanup(server.Kill)
	url := "etcd://" + server.Endpoint()
	expect, interrupt := startWatch(t, url, "/quiet/")
	server.Restart()
	expect("reconnected")
	openSite(t, url).put("/quiet/k", "v")
	expect(`"event":"create"`)
	interrupt()
}

// startWatch returns once the watch runs. expect checks its next line, on either stream.
func startWatch(t *testing.T, url, prefix string) (expect func(text string), interrupt func()) {
	ctx, cancel := context.WithCancel(t.Context())
	r, w := io.Pipe()
	code := make(chan int, 1)
	go func() {
		code <- cli.Run(ctx, []string{"watch", "--timeout=30s", url, prefix}, cli.Env{Stdout: w, Stderr: w, Getenv: func(string) string { return "" }})
		w.Close()
	}()
	lines := bufio.NewScanner(r)
	expect = func(text string) {
		t.Helper()
		require.True(t, lines.Scan())
		require.Contains(t, lines.Text(), text)
	}
	expect("watching")
	return expect, func() {
		cancel()
		assert.False(t, lines.Scan())
		assert.Zero(t, <-code)
	}
}

// exportOf returns an export, as if written by hand, in which each key has the value "v".
func exportOf(cover string, keys ...string) string {
	text := `{"metacache_export":1,"origin":"store","revision":1,"cover":[` + cover + "]}\n"
	for _, key := range keys {
		text += fmt.Sprintf("{\"key\":%q,\"value\":\"v\"}\n", key)
	}
	return text + fmt.Sprintf("{\"end\":true,\"keys\":%d}\n", len(keys))
}

func TestLsOfAStoreHasSizesOnlyOnRequest(t *testing.T) {
	t.Parallel()
	s, sh := openSite(t, postgresURL(t)), shell{t: t}
	s.put("k", "four")
	assert.JSONEq(t, `{"key":"k"}`, sh.run(0, "ls", s.url).stdout)
	assert.Contains(t, sh.run(0, "ls", "-l", s.url).stdout, `"size":4`)
}

func TestAnAddressWithoutASchemeIsExplained(t *testing.T) {
	t.Parallel()
	shell{t: t}.run(2, "ls", deadAddress(t)).says("A store begins with etcd://")
}
