package history_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

func TestTruthKeepsTheNetChangeOfARevision(t *testing.T) {
	old, again, gone := change{2, x2}, change{3, y3}, change{rev: 3}
	for name, tc := range map[string]struct{ events, want []change }{
		"delete, put":         {[]change{old, gone, again}, []change{old, again}},
		"put, delete":         {[]change{old, {3, x3}, gone}, []change{old, gone}},
		"delete, put, delete": {[]change{old, gone, again, gone}, []change{old, gone}},
		"create, delete":      {[]change{again, gone}, []change{}},
	} {
		h := newChecker().truth
		for _, ev := range tc.events {
			h.add("x", ev)
		}
		require.Equal(t, tc.want, h.changes["x"], name)
		require.Equal(t, name == "delete, put", h.recreatesAt(3), name)
	}
}

func TestPrepareFoldsATransaction(t *testing.T) {
	a, b, c, n := "b6/1", "b7/0", "b7/1", 0
	ops := []op{putKeeping(c, true, false), branch(false, []op{put("a0")}, []op{deleteFrom(b)}), putKeeping(b, true, true), putKeeping(a, false, true)}
	require.Equal(t, []part{
		{key: c, require: present},
		{key: b, value: "1", recreates: true},
		{key: a, require: present, value: "2", keepsSession: true},
	}, prepare(ops, nil, func() string { n++; return fmt.Sprint(n) }))
}

// oddSample returns a sound round. A session puts x and y at revision 2. At 3 a
// transaction keeps x's value and session, and deletes an absent z. At 4 one
// deletes x and y, and puts them again under the session, which ends at 5.
func oddSample(t *testing.T) (*checker, *record) {
	const id = 7
	first, kept, again := version{"1", 2, 2, id}, version{"1", 2, 3, id}, version{"2", 4, 4, id}
	c := newChecker()
	c.drawIn = t.TempDir()
	c.truth = truth{5, map[string][]change{
		"x": {{2, first}, {3, kept}, {4, again}, {rev: 5}},
		"y": {{2, first}, {4, again}, {rev: 5}},
	}}
	commit := func(rev revision, parts ...part) write {
		return write{span: second(rev), parts: parts, rev: rev, known: rev - 1}
	}
	events := func() []delivery {
		return []delivery{
			{cache.Created, "x", version{}, first, 2, true, 5},
			{cache.Updated, "x", first, kept, 3, true, 5},
			{cache.Deleted, "x", kept, version{}, 4, false, 5},
			{cache.Created, "x", version{}, again, 4, true, 5},
		}
	}
	return c, &record{
		writes: []write{
			commit(2, part{key: "x", value: "1", session: id}, part{key: "y", value: "1", session: id}),
			commit(3, part{key: "x", require: present, keepsValue: true, keepsSession: true}, part{key: "z"}),
			commit(4, part{key: "x", value: "2", session: id, recreates: true}, part{key: "y", value: "2", session: id, recreates: true}),
		},
		tenures: []tenure{{id: id, alive: 4, closed: 5}},
		feeds:   []feed{{"mirror", []string{"x"}, true, events(), false}, {"map", []string{"x"}, false, events(), false}},
	}
}

func TestCheckerJudgesOddWritesAndSessions(t *testing.T) {
	asUpdate := func(f *feed) {
		f.deliveries[2].kind, f.deliveries[2].new, f.deliveries[2].last = cache.Updated, f.deliveries[3].new, true
		f.deliveries = f.deliveries[:3]
	}
	skipDeletion := func(f *feed) { f.deliveries = append(f.deliveries[:2], f.deliveries[3]) }
	conflict := func(r *record, guard revision) {
		parts := []part{{key: "x", require: condition{equals, "1"}, value: "9"}}
		r.writes = append(r.writes, write{span: second(3), parts: parts, outcome: lost, guard: guard, known: 3, after: 3})
	}
	scan := func(r *record, at revision) {
		saw := []sighting{{"y", version{"2", 4, 4, 7}, ""}}
		r.reads = []read{{kind: "Scan", span: second(6), before: 4, after: 4, saw: saw, linearizable: true}}
		r.reads = append(r.reads, read{kind: "Scan", span: second(at), before: 5, after: 5, saw: []sighting{{key: "y"}}, linearizable: true})
	}
	for _, tc := range []struct {
		name, promise string
		edit          func(*truth, *record)
	}{
		{"a sound history", "", func(*truth, *record) {}},
		{"a put that did not bind", "P7", func(_ *truth, r *record) { r.writes[0].parts[1].session = 8 }},
		{"a put that did not unbind", "P7", func(_ *truth, r *record) { r.writes[1].parts[0].keepsSession = false }},
		{"an incarnation that was not kept", "P7", func(_ *truth, r *record) { r.writes[2].parts[0].recreates = false }},
		{"a range that missed a key", "P7", func(h *truth, r *record) {
			h.changes["z"] = []change{{2, x2}}
			r.writes[0].parts = append(r.writes[0].parts, part{key: "z", value: "1"})
		}},
		{"a range that took another key", "P7", func(h *truth, r *record) {
			h.changes["w"] = []change{{2, x2}, {rev: 3}}
			r.writes[0].parts = append(r.writes[0].parts, part{key: "w", value: "1"})
		}},
		{"a guard that missed a kept value", "P7", func(_ *truth, r *record) { r.writes[2].guard = 2 }},
		{"a conflict with a kept value", "", func(_ *truth, r *record) { conflict(r, 2) }},
		{"a conflict with nothing", "P2", func(_ *truth, r *record) {
			conflict(r, 3)
			r.writes[3].end = second(4).end // so that porcupine has no objection
		}},
		{"an end before the owner was told", "P7", func(_ *truth, r *record) { r.tenures[0].alive = 5 }},
		{"an end that left a key", "P7", func(h *truth, r *record) { h.changes["y"], r.tenures[0].closed = h.changes["y"][:2], 0 }},
		{"an end that took a durable key", "P7", func(h *truth, r *record) {
			h.changes["w"] = []change{{2, x2}, {rev: 5}}
			r.writes[0].parts = append(r.writes[0].parts, part{key: "w", value: "1"})
		}},
		{"a Close that returns early", "sessions", func(_ *truth, r *record) { r.tenures[0].closed = 4 }},
		{"a scan before a late end", "", func(_ *truth, r *record) { scan(r, 7) }},
		{"a stale scan after an end", "linearizability", func(_ *truth, r *record) { scan(r, 5) }},
		{"a mirror's re-creation as an update", "P10", func(_ *truth, r *record) { asUpdate(&r.feeds[0]) }},
		{"a map's re-creation as an update", "P10", func(_ *truth, r *record) { asUpdate(&r.feeds[1]) }},
		{"a mirror's re-creation without its deletion", "P10", func(_ *truth, r *record) { skipDeletion(&r.feeds[0]) }},
		{"a re-creation of a key that a map lacks", "", func(_ *truth, r *record) { skipDeletion(&r.feeds[1]) }},
		{"an event for a key that never was", "P10", func(_ *truth, r *record) {
			r.feeds[1].keys = []string{"x", "z"}
			r.feeds[1].deliveries = append(r.feeds[1].deliveries, delivery{kind: cache.Deleted, key: "z", rev: 4, last: true, readable: 5})
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, r := oddSample(t)
			tc.edit(&c.truth, r)
			if found := c.check(r); tc.promise == "" {
				require.Empty(t, found)
			} else {
				requireOnly(t, tc.promise, found)
			}
		})
	}
}
