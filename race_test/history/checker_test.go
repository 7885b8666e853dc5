package history_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

var x2, x3, y3, x5 = version{"1", 2, 2, 0}, version{"2", 2, 3, 0}, version{"2", 3, 3, 0}, version{"3", 5, 5, 0}

// sample returns a sound round, a second to each revision: x is created, written
// together with y, deleted, and created again. Its one read is at revision 2.
func sample(t *testing.T) (*checker, *record) {
	c := newChecker()
	c.drawIn = t.TempDir()
	c.truth = truth{5, map[string][]change{"x": {{2, x2}, {3, x3}, {4, version{}}, {5, x5}}, "y": {{3, y3}}}}
	commit := func(rev revision, parts ...part) write {
		return write{span: second(rev), parts: parts, rev: rev, known: rev - 1, after: rev}
	}
	events := func() []delivery {
		return []delivery{
			{kind: cache.Synced, rev: 1, last: true, readable: 5},
			{cache.Created, "x", version{}, x2, 2, true, 5},
			{cache.Updated, "x", x2, x3, 3, false, 5},
			{cache.Created, "y", version{}, y3, 3, true, 5},
			{cache.Deleted, "x", x3, version{}, 4, true, 5},
			{cache.Created, "x", version{}, x5, 5, true, 5},
		}
	}
	return c, &record{
		writes: []write{
			commit(2, part{key: "x", require: absent, value: "1"}),
			commit(3, part{key: "x", require: condition{equals, "1"}, value: "2"}, part{key: "y", require: absent, value: "2"}),
			commit(4, part{key: "x", require: present}),
			commit(5, part{key: "x", value: "3"}),
		},
		reads: []read{{span: second(2), before: 2, after: 2, saw: []sighting{{"x", x2, ""}}, bounded: true}},
		feeds: []feed{{"mirror", []string{"x", "y"}, true, events(), false}, {"map", []string{"x", "y"}, false, events(), false}},
	}
}

func second(n revision) span {
	return span{time.Duration(n) * time.Second, time.Duration(n)*time.Second + time.Millisecond}
}

func TestCheckerJudges(t *testing.T) {
	drop := func(f *feed, i, j int) { f.deliveries = append(f.deliveries[:i], f.deliveries[j:]...) }
	for _, tc := range []struct {
		name, promise string
		edit          func(*record)
	}{
		{"a sound history", "", func(*record) {}},
		{"an old value", "P1", func(r *record) { r.reads[0].before, r.reads[0].after = 3, 3 }},
		{"a deleted key", "P1", func(r *record) { r.reads[0] = read{before: 4, after: 4, saw: []sighting{{"x", x3, ""}}} }},
		{"a false absence", "P1", func(r *record) { r.reads[0].saw[0].version = version{} }},
		{"a sound index", "", func(r *record) { r.reads[0].saw = []sighting{{"x", x2, "odd"}, {key: "x", term: "even"}} }},
		{"a key that an index misses", "P1", func(r *record) { r.reads[0].saw = []sighting{{key: "x", term: "odd"}} }},
		{"a key under a wrong term", "P1", func(r *record) { r.reads[0].saw[0].term = "even" }},
		{"an index behind its mirror", "P3", func(r *record) {
			r.reads[0].after, r.reads[0].saw = 3, []sighting{{"x", x3, ""}, {"x", x2, "odd"}}
		}},
		{"a wrong session", "P1", func(r *record) { r.reads[0].saw[0].session = 7 }},
		{"a write that returns early", "P2", func(r *record) { r.writes[3].after = 4 }},
		{"a read behind a write", "P2", func(r *record) { r.reads[0].owed.written = 3 }},
		{"a hidden winner", "P2", func(r *record) {
			r.writes = append(r.writes, write{span: second(6), parts: []part{{key: "x", require: absent, value: "4"}}, outcome: lost, known: 5, after: 4})
		}},
		{"half a transaction", "P3", func(r *record) { r.reads[0].after, r.reads[0].saw = 3, []sighting{{"x", x2, ""}, {"y", y3, ""}} }},
		{"a step back", "P3", func(r *record) { r.reads[0].owed.shown = 3 }},
		{"a read behind a Sync", "P4", func(r *record) { r.reads[0].owed.synced = 3 }},
		{"a stale answer", "P5", func(r *record) { r.reads[0].span = second(4) }},
		{"a stale answer after a pause", "", func(r *record) { r.reads[0].span, r.pause = second(4), time.Second }},
		{"a failure that wrote", "P7", func(r *record) { r.writes[3].outcome, r.writes[3].rev = failed, 0 }},
		{"a success that did not write", "P7", func(r *record) {
			r.writes = append(r.writes, write{span: second(6), parts: []part{{key: "y", value: "4"}}, rev: 5})
		}},
		{"an unknown outcome that wrote once", "", func(r *record) { r.writes[2].outcome, r.writes[2].rev = unknown, 0 }},
		{"a mirror's lost event", "P10", func(r *record) { drop(&r.feeds[0], 2, 3) }},
		{"a map's silent gap", "P10", func(r *record) { drop(&r.feeds[1], 2, 4) }},
		{"an event before it is readable", "P10", func(r *record) { r.feeds[0].deliveries[5].readable = 4 }},
		{"a re-creation as an update", "P10", func(r *record) {
			r.feeds[0].deliveries[5] = delivery{cache.Updated, "x", x3, x5, 5, true, 5}
			drop(&r.feeds[0], 4, 5)
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, r := sample(t)
			tc.edit(r)
			found := c.check(r)
			if tc.promise == "" {
				require.Empty(t, found)
			} else {
				requireOnly(t, tc.promise, found)
			}
		})
	}
}

func TestCheckerCountsAnUnknownOutcomeOnce(t *testing.T) {
	c, r := sample(t)
	r.writes = append(r.writes, write{span: second(6), parts: []part{{key: "y", value: "4"}}, outcome: unknown})
	require.Empty(t, c.check(r))
	land := func() []violation {
		c.truth.head++
		c.truth.changes["y"] = append(c.truth.changes["y"], change{c.truth.head, version{"4", 3, c.truth.head, 0}})
		return c.check(&record{})
	}
	require.Empty(t, land(), "it may land in a later round")
	requireOnly(t, "P7", land())
}

func TestCheckerLeavesATransactionItsDeletion(t *testing.T) {
	c, r := sample(t)
	c.truth.head = 6
	c.truth.changes["x"] = append(c.truth.changes["x"], change{6, version{"4", 5, 6, 0}})
	c.truth.changes["y"] = append(c.truth.changes["y"], change{rev: 6})
	r.writes = append(r.writes,
		write{span: second(6), parts: []part{{key: "y", require: present}}, outcome: unknown},
		write{span: second(7), parts: []part{{key: "x", value: "4"}, {key: "y", require: present}}, outcome: unknown})
	require.Empty(t, c.check(r))
}

func TestCheckerDrawsWhatIsNotLinearizable(t *testing.T) {
	c, r := sample(t)
	r.reads[0].span, r.reads[0].bounded, r.reads[0].linearizable = second(6), false, true
	requireOnly(t, "linearizability", c.check(r))
	drawings, err := filepath.Glob(filepath.Join(c.drawIn, "*.html"))
	require.NoError(t, err)
	require.Len(t, drawings, 1)
}

func requireOnly(t *testing.T, promise string, found []violation) {
	t.Helper()
	require.NotEmpty(t, found)
	for _, v := range found {
		require.Equal(t, promise, v.promise, v.detail)
	}
}
