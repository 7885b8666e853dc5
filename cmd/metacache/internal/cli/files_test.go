package cli_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

func TestACheckpointIsReadWhileItsCacheRunsAndCoversOnlyItsMirrors(t *testing.T) {
	t.Parallel()
	sh, dir, lost := shell{t: t}, t.TempDir(), site{Store: memory.New(), t: t}
	lost.put("/app/t/a", "1", "/app/t/hidden", "2", "/app/unmirrored", "3")
	lost.putOnSession("/app/t/lock", "4")
	c, err := cache.Open(t.Context(), lost, "/app/", cache.WithCheckpoint(dir))
	require.NoError(t, err)
	defer c.Close()
	_, err = cache.NewMirror(t.Context(), c, "t/", cache.String(), cache.WithKeyFilter(func(key string) bool { return key != "hidden" }))
	require.NoError(t, err)
	require.NoError(t, c.Checkpoint(t.Context()))

	assert.Equal(t, "/app/t/a\n/app/t/hidden\n/app/t/lock\n", sh.run(0, "ls", "-o", "text", dir).says(`covers only the prefix "/app/t/"`).stdout)
	assert.Equal(t, "1", sh.run(0, "get", filepath.Join(dir, "checkpoint"), "/app/t/a").stdout)
	sh.run(1, "get", dir, "/app/t/absent")
	sh.run(2, "get", dir, "/app/t/hidden").says("only its name")
	sh.run(2, "get", dir, "/app/unmirrored").says("says nothing of")

	for _, source := range []string{dir, writeFile(t, sh.run(0, "export", dir).stdout)} {
		to := openSite(t, postgresURL(t))
		to.put("/app/t/hidden", "x", "/app/t/extra", "x", "/app/other", "x")
		sh.run(0, "copy", "--delete", source, to.url).says("margin of 10000")
		assert.Equal(t, map[string]string{"/app/t/a": "1", "/app/t/hidden": "x", "/app/other": "x"}, to.dump())
		sh.run(0, "diff", source, to.url).says("covers only", "only the names")
	}
}

// checkpointOf has a mirror for each element: its prefix and revision, and then its keys. Each
// has that revision as its value, but one that ends in "?" is only a name.
func checkpointOf(t *testing.T, mirrors ...string) string {
	var b strings.Builder
	w := checkpoint.NewWriter(&b)
	for _, mirror := range mirrors {
		fields := strings.Fields(mirror)
		var records []store.KeyValue
		for _, key := range fields[2:] {
			kv := store.KeyValue{Key: key, Value: []byte(fields[1]), Created: 1, Modified: 1}
			if name, ok := strings.CutSuffix(key, "?"); ok {
				kv = store.KeyValue{Key: name}
			}
			records = append(records, kv)
		}
		s := checkpoint.Section{Kind: checkpoint.Mirror, Prefix: []byte(fields[0]), Revision: store.Revision(fields[1][0] - '0')}
		require.NoError(t, w.Add(s, slices.Values(records)))
	}
	_, err := w.Finish(checkpoint.Index{Revision: 9})
	require.NoError(t, err)
	return b.String()
}

func TestTheNewestOfOverlappingMirrorsDecides(t *testing.T) {
	t.Parallel()
	sh := shell{t: t, stdin: checkpointOf(t, "/ 5 a/deleted a/x old", "/a/ 9 y? z? x", "/a/ 9 x? z? y")}
	assert.Equal(t, "/a/x\n/a/y\n/a/z\n/old\n", sh.run(0, "ls", "-o", "text", "-").says("older revisions, back to 5").stdout)
	assert.Equal(t, "9", sh.run(0, "get", "-", "/a/x").stdout)
	assert.Equal(t, "9", sh.run(0, "get", "-", "/a/y").stdout)

	for _, sh.stdin = range []string{sh.stdin, sh.run(0, "export", "-").stdout} {
		to := openSite(t, postgresURL(t))
		sh.run(0, "copy", "-", to.url).says("--include-older")
		assert.Equal(t, map[string]string{"/a/x": "9", "/a/y": "9"}, to.dump())
		sh.run(0, "copy", "--include-older", "-", to.url)
		assert.Equal(t, "5", to.dump()["/old"])
	}
}

func TestAPrefixDoesNotHideTheAgeOfAMirror(t *testing.T) {
	t.Parallel()
	sh, to := shell{t: t, stdin: checkpointOf(t, "/a/ 5 x", "/b/ 9 y")}, openSite(t, postgresURL(t))
	to.put("/a/newer", "v")
	for _, sh.stdin = range []string{sh.stdin, sh.run(0, "export", "-").stdout, sh.run(0, "export", "-", "/a/").stdout} {
		sh.run(2, "copy", "--delete", "-", to.url, "/a/").says("nothing was written", "--include-older")
		assert.Equal(t, map[string]string{"/a/newer": "v"}, to.dump())
	}
	sh.run(0, "copy", "--include-older", "-", to.url)
	assert.Equal(t, "5", to.dump()["/a/x"])
}

func TestCheckpointsThatWereSetAsideAreOffered(t *testing.T) {
	t.Parallel()
	sh, dir, content := shell{t: t}, t.TempDir(), checkpointOf(t, "/ 9 a")
	aside := filepath.Join(dir, "checkpoint.aside.1")
	require.NoError(t, os.WriteFile(aside, []byte(content), 0o600))
	sh.run(2, "ls", dir).says(aside)
	assert.Equal(t, "9", sh.run(0, "get", aside, "/a").stdout)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), []byte(checkpointOf(t, "/ 9")), 0o600))
	assert.Empty(t, sh.run(0, "ls", dir).says(aside).stdout)
	sh.run(2, "ls", writeFile(t, content[:len(content)-1])).says("cut short")
}

func TestLinesMayBeInAnyOrderButNotRepeated(t *testing.T) {
	t.Parallel()
	sh, everything := shell{t: t}, `{"prefix":""}`
	sh.run(0, "diff", writeFile(t, exportOf(everything, "c", "a", "b")), writeFile(t, exportOf(everything, "a", "b", "c")))
	sh.run(2, "ls", writeFile(t, exportOf(everything, "b", "a", "b"))).says(`line 4: "b" is also on line 2`)
}

func TestAnExportThatIsCutShortWritesNothing(t *testing.T) {
	t.Parallel()
	text, url := exportOf(`{"prefix":""}`, "a", "b"), postgresURL(t)
	sh := shell{t: t, stdin: text[:strings.Index(text, `{"end"`)]}
	sh.run(2, "copy", "-", url).says("cut short")
	sh.run(2, "ls", url).says("has no store")
	assert.Empty(t, sh.run(2, "export", "-").stdout)
}

func TestWhatEtcdctlCoversMustBeGivenBeforeAnythingIsDeleted(t *testing.T) {
	t.Parallel()
	sh, to := shell{t: t}, openSite(t, postgresURL(t))
	to.put("/app/extra", "x", "/other", "x")
	const dump = "../jsonfile/testdata/etcdctl.json"
	for _, source := range []string{dump, writeFile(t, sh.run(0, "export", dump).stdout)} {
		sh.run(2, "copy", "--delete", source, to.url).says("give as PREFIX")
	}
	sh.run(2, "copy", "--delete", dump, to.url, "/other").says("says nothing of")
	sh.run(2, "copy", "--delete", dump, to.url, "/app/ext").says("may not have read")
	sh.run(0, "copy", "--delete", dump, to.url, "/app/")
	assert.Equal(t, map[string]string{"/app/a/x": "1", "/app/a/y": "", "/other": "x"}, to.dump())
	sh.run(0, "diff", dump, to.url).says(`it covers the prefix "/app/"`)
}
