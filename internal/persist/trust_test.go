package persist_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/persist"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// The checkpoint is of cluster A at revision 5, and has a key that was created at 3.
func TestJudge(t *testing.T) {
	type answers map[store.Revision]store.Revision // the key's Created, by revision; the others are compacted
	for name, c := range map[string]struct {
		cluster  string
		revision store.Revision
		answers  answers
		verdict  string
	}{
		"the same history":          {"A", 9, answers{5: 3}, ""},
		"a store with no identity":  {"", 9, answers{5: 3}, ""},
		"compacted since":           {"A", 9, answers{9: 3}, ""},
		"another cluster":           {"B", 9, answers{5: 3}, "cluster B"},
		"behind the checkpoint":     {"A", 4, answers{4: 3}, "the store only 4"},
		"emptied, and ahead":        {"A", 9, answers{5: 0}, `does not have "k"`},
		"another key of that name":  {"A", 9, answers{5: 4}, `does not have "k"`},
		"emptied and compacted too": {"A", 9, answers{9: 0}, "none of its keys"},
	} {
		read := func(req store.ReadRequest, take func(store.Page) error) error {
			created, kept := c.answers[req.Revision]
			if !kept {
				return store.ErrCompacted
			}
			if created == 0 {
				return take(store.Page{})
			}
			return take(store.Page{KVs: []store.KeyValue{{Key: "k", Created: created}}})
		}
		verdict, err := persist.Judge(read, saved, samples, state.Target{Point: state.Point{Revision: c.revision}, Cluster: c.cluster})
		require.NoError(t, err, name)
		if c.verdict == "" {
			require.NoError(t, verdict, name)
		} else {
			require.ErrorContains(t, verdict, c.verdict, name)
		}
	}
}

var (
	saved   = follow.Saved{Cluster: "A", Revision: 5}
	samples = slices.Values([][]store.KeyValue{{{Key: "k", Created: 3}}})
)

func TestAnOutageIsNoVerdict(t *testing.T) {
	read := func(store.ReadRequest, func(store.Page) error) error { return store.ErrUnavailable }
	verdict, err := persist.Judge(read, saved, samples, state.Target{Point: state.Point{Revision: 9}})
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.NoError(t, verdict)
}
