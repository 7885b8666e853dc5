package tree

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

func contents(t *Tree) map[string]*Node { return maps.Collect(t.In(store.Range{Prefix: true})) }

// A simulated server runs random transactions between a read's request and its reply.
// Every revision that the history will serve must be the server's state at that zxid.
func TestEveryCutIsAStateThatTheServerHad(t *testing.T) {
	var served, holes int
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		var tracker Tracker
		var h History
		states := []map[string]*Node{nil, {}} // by zxid
		require.NoError(t, h.Replace(tracker.Mark(1)[0]))
		write := func() {
			zxid, next := int64(len(states)), maps.Clone(states[len(states)-1])
			for range r.IntN(4) {
				path := strconv.Itoa(r.IntN(2 + int(seed%20)))
				switch old := next[path]; {
				case old == nil:
					next[path] = &Node{Data: []byte{}, Czxid: zxid, Mzxid: zxid}
					tracker.Changed(path, true)
				case r.IntN(3) == 0:
					delete(next, path)
					tracker.Became(path, nil)
				default:
					next[path] = &Node{Data: []byte{}, Czxid: old.Czxid, Mzxid: zxid, Version: old.Version + 1}
					tracker.Changed(path, false)
				}
			}
			states = append(states, next)
		}
		for round := range 61 {
			paths := slices.Sorted(tracker.Unknown())
			if round < 60 {
				paths = paths[:len(paths)-r.IntN(len(paths)/2+1)]
				for range r.IntN(3) {
					write()
				}
			}
			for _, path := range paths {
				tracker.Learn(path, states[len(states)-1][path])
			}
			for _, cut := range tracker.Mark(int64(len(states) - 1)) {
				h.Apply(cut)
			}
		}
		require.EqualValues(t, len(states)-1, h.Head(), "seed %d: a quiet tree gives a cut at once", seed)
		for zxid := int64(1); zxid <= h.Head(); zxid++ {
			if build, err := h.At(zxid); err != nil {
				require.ErrorIs(t, err, store.ErrCompacted)
				holes++
			} else if served++; !maps.Equal(states[zxid], contents(build())) {
				t.Fatalf("seed %d: the tree at zxid %d is wrong", seed, zxid)
			}
		}
	}
	require.Greater(t, served, 1000)
	require.Greater(t, holes, 1000)
}

func TestAStuckTrackerDoesNotGrow(t *testing.T) {
	var tracker Tracker
	for zxid := range int64(1000) {
		tracker.Changed("busy", false)
		tracker.Became("other", nil)
		require.Empty(t, tracker.Mark(zxid))
	}
	require.Len(t, tracker.marks, 1)
	require.Len(t, tracker.marks[0].changes, 2)
}

func cutOf(zxid int64, nodes map[string]*Node) Cut {
	var tracker Tracker
	for path, n := range nodes {
		tracker.Became(path, n)
	}
	return tracker.Mark(zxid)[0]
}

func TestWhatProvesARestore(t *testing.T) {
	node := func(data string, czxid, mzxid int64) *Node {
		return &Node{Data: []byte(data), Czxid: czxid, Mzxid: mzxid}
	}
	for name, tc := range map[string]struct {
		cut      Cut
		restored bool
	}{
		"no change":               {cutOf(10, map[string]*Node{"a": node("1", 2, 5)}), false},
		"a new version":           {cutOf(20, map[string]*Node{"a": node("2", 2, 11)}), false},
		"a new incarnation":       {cutOf(20, map[string]*Node{"a": node("1", 11, 11)}), false},
		"a deletion":              {cutOf(20, nil), false},
		"a lower zxid":            {cutOf(9, map[string]*Node{"a": node("1", 2, 5)}), true},
		"a deletion with no zxid": {cutOf(10, nil), true},
		"an older version":        {cutOf(20, map[string]*Node{"a": node("1", 2, 4)}), true},
		"other bytes":             {cutOf(20, map[string]*Node{"a": node("2", 2, 5)}), true},
		"a creation in the past":  {cutOf(20, map[string]*Node{"b": node("1", 7, 15)}), true},
	} {
		var h History
		require.NoError(t, h.Replace(cutOf(10, map[string]*Node{"a": node("1", 2, 5)})))
		require.Equal(t, tc.restored, h.Replace(tc.cut) != nil, name)
		require.Equal(t, tc.cut.Zxid, h.Head())
	}
}

func TestHistoryIsBounded(t *testing.T) {
	var h History
	require.NoError(t, h.Replace(cutOf(1, nil)))
	data := make([]byte, 1<<20)
	for zxid := int64(2); zxid <= 100; zxid++ {
		h.Apply(cutOf(zxid, map[string]*Node{"a": {Data: data, Czxid: 2, Mzxid: zxid}}))
	}
	require.LessOrEqual(t, h.bytes, maxBytes)
	_, err := h.Next(60, "")
	require.ErrorIs(t, err, store.ErrCompacted)
	step, err := h.Next(70, "")
	require.NoError(t, err)
	require.EqualValues(t, 71, step.Zxid())
}

func TestWhatAParentProves(t *testing.T) {
	key := func(zxid int64) *Node { return &Node{Data: []byte{}, Czxid: zxid, Mzxid: zxid} }
	root := func(ctime, pzxid int64, creations int32) *Node {
		return &Node{Czxid: 2, Directory: &Directory{Ctime: ctime, Pzxid: pzxid, TwiceCreations: 2 * creations}}
	}
	for name, tc := range map[string]struct {
		nodes map[string]*Node
		want  error
	}{
		"a deletion":                           {map[string]*Node{"/r": root(1, 15, 1)}, nil},
		"a deletion and a creation":            {map[string]*Node{"/r": root(1, 15, 2), "/r/b": key(15)}, nil},
		"a deletion after the parent was read": {map[string]*Node{"/r": root(1, 5, 1), "/r/a": nil}, nil},
		"a creation after the parent was read": {map[string]*Node{"/r": root(1, 15, 1), "/r/b": key(16)}, nil},
		"a lost creation":                      {map[string]*Node{"/r": root(1, 2, 0)}, store.ErrRestored},
		"a lost creation, and a new one":       {map[string]*Node{"/r": root(1, 15, 1), "/r/b": key(15)}, store.ErrRestored},
		"a twin ensemble":                      {map[string]*Node{"/r": root(7, 15, 1)}, store.ErrRestored},
		"no root":                              {nil, store.ErrRestored},
	} {
		h := History{Root: "/r", Stamps: "/r.metacache"}
		require.NoError(t, h.Replace(cutOf(3, map[string]*Node{"/r": root(1, 2, 0)})))
		h.Apply(cutOf(10, map[string]*Node{"/r/a": key(5)}))
		require.ErrorIs(t, h.Replace(cutOf(20, tc.nodes)), tc.want, name)
	}
}

func TestTheRootOfAllIsKnownByItsOldestNode(t *testing.T) {
	h := History{Root: "/", Stamps: "/.metacache"}
	top := &Node{Directory: &Directory{Pzxid: 15, TwiceCreations: 100}}
	require.NoError(t, h.Replace(cutOf(10, map[string]*Node{"/": {}, "/ours": {Czxid: 2}})))
	ours := h.Identity()
	require.ErrorIs(t, h.Replace(cutOf(20, map[string]*Node{"/": top, "/theirs": {Czxid: 15}})), store.ErrRestored)
	require.NotEqual(t, ours, h.Identity())
}
