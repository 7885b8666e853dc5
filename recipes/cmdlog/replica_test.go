package cmdlog

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/apipb"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheproto"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// machineOf returns a machine that has no effects.
func machineOf[S, C any](state cache.Codec[S], command cache.Codec[C], apply func(S, C) (S, error)) Machine[S, C, string] {
	return Machine[S, C, string]{
		Apply: func(s S, _ ID, cmd C) (S, []string, error) {
			s, err := apply(s, cmd)
			return s, nil, err
		},
		State: state, Command: command, Effect: cache.String(), Namespace: "app/", Resource: strings.Clone,
	}
}

func openCache(t testing.TB, st store.Store) *cache.Cache {
	c, err := cache.Open(t.Context(), st, "test/")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func openAt[S, C any](t testing.TB, c *cache.Cache, prefix string, m Machine[S, C, string], opts ...Option) *Log[S, C, string] {
	l, err := Open(t.Context(), c, prefix, m, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// agree appends cmds to a new log, and returns the appender's last state. It
// requires the same state of replicas that replay 1, 2 and 3 commands at a time,
// and of one that opens after the last, from a snapshot if there is one.
func agree[S, C any](t *testing.T, c *cache.Cache, name string, m Machine[S, C, string], snapshotEvery int, cmds ...C) (want S) {
	t.Helper()
	prefix := fmt.Sprintf("%s-%d/", name, snapshotEvery)
	appender := openAt(t, c, prefix, m, WithSnapshotEvery(snapshotEvery))
	replicas := []*Log[S, C, string]{openAt(t, c, prefix, m), openAt(t, c, prefix, m), openAt(t, c, prefix, m)}
	requireAgrees := func(l *Log[S, C, string], who string) {
		got, err := l.State()
		require.NoError(t, err, who)
		require.Equal(t, want, got, "%s of %s", who, prefix)
	}
	for i, cmd := range cmds {
		_, err := appender.Append(bounded(t), cmd)
		require.NoError(t, ignore(err, errRejected))
		want, err = appender.State()
		require.NoError(t, err)
		for j, l := range replicas { // a log replays only when it is asked
			if batch := j + 1; (i+1)%batch == 0 {
				requireAgrees(l, fmt.Sprintf("batches of %d, after command %d", batch, i+1))
			}
		}
	}
	require.NoError(t, appender.Close()) // waits for its snapshot
	requireAgrees(openAt(t, c, prefix, m), "a new replica")
	return want
}

// A catalog has room for each thing that JSON does not keep.
type catalog struct {
	Tables map[string]map[string]int
	Number any
	Empty  []int `json:",omitempty"`
	Seen   []string
	hidden int
}

// An edit is a command for a catalog.
type edit struct {
	Verb, A, B string
	Columns    map[string]int
	hidden     int
}

func catalogMachine() Machine[catalog, edit, string] {
	return machineOf(cache.JSON[catalog](), cache.JSON[edit](), func(s catalog, e edit) (catalog, error) {
		if s.Tables == nil {
			s.Tables = map[string]map[string]int{"a": {}, "b": {}, "c": {}}
		}
		switch e.Verb {
		case "share":
			s.Tables[e.B] = s.Tables[e.A]
		case "adopt":
			s.Tables[e.A], s.Tables[e.B] = e.Columns, e.Columns
		case "bump":
			s.Tables[e.A]["n"]++
		case "stash":
			s.Number, s.Empty, s.hidden = 1, []int{}, 1
		case "look":
			s.Seen = append(s.Seen, fmt.Sprintf("%T %t %d %d", s.Number, s.Empty == nil, s.hidden, e.hidden))
		case "fail":
			s.Tables[e.A]["n"] = -100
			return s, errRejected
		}
		return s, nil
	})
}

func TestC7_ReplicasHaveTheAppendersState(t *testing.T) {
	type tables = map[string]map[string]int
	bump, columns := edit{Verb: "bump", A: "b"}, map[string]int{"n": 5}
	each(t, func(t *testing.T, b *testbed.Bed) {
		c := openCache(t, b.Store)
		for name, tc := range map[string]struct {
			cmds []edit
			want catalog
		}{
			"shared within the state": {
				[]edit{{Verb: "share", A: "a", B: "b"}, bump, bump},
				catalog{Tables: tables{"a": {}, "b": {"n": 2}, "c": {}}},
			},
			"shared with a command": {
				[]edit{{Verb: "adopt", A: "a", B: "b", Columns: columns}, bump, bump},
				catalog{Tables: tables{"a": {"n": 5}, "b": {"n": 7}, "c": {}}},
			},
			"dropped by the codecs": {
				[]edit{{Verb: "stash"}, {Verb: "look", hidden: 1}, {Verb: "stash"}},
				catalog{Tables: tables{"a": {}, "b": {}, "c": {}}, Number: json.Number("1"), Seen: []string{"json.Number true 0 0"}},
			},
			"changed and then rejected": {
				[]edit{{Verb: "share", A: "a", B: "b"}, {Verb: "fail", A: "a"}, bump},
				catalog{Tables: tables{"a": {}, "b": {"n": 1}, "c": {}}},
			},
		} {
			t.Run(name, func(t *testing.T) {
				for _, snapshotEvery := range []int{2, 1000} {
					require.Equal(t, tc.want, agree(t, c, name, catalogMachine(), snapshotEvery, tc.cmds...))
				}
			})
		}
		require.Equal(t, map[string]int{"n": 5}, columns, "the caller's command was changed")
	})
}

func TestC7_RandomLogsAgree(t *testing.T) {
	t.Parallel()
	verbs, names := []string{"share", "adopt", "bump", "bump", "stash", "look", "fail"}, []string{"a", "b", "c"}
	for seed := range uint64(10) {
		r, cmds := rand.New(rand.NewPCG(seed, 0)), make([]edit, 12)
		for i := range cmds {
			cmds[i] = edit{verbs[r.IntN(len(verbs))], names[r.IntN(3)], names[r.IntN(3)], map[string]int{"n": i}, i}
		}
		agree(t, openCache(t, testbed.Memory(t).Store), fmt.Sprint("seed ", seed), catalogMachine(), 1+r.IntN(15), cmds...)
	}
}

// trailCodec appends the length of prev to a state, so the result shows how often
// the state was encoded, and from what.
type trailCodec struct{ cache.Codec[string] }

func (trailCodec) Encode(_, v string, prev []byte) ([]byte, error) {
	return fmt.Append(nil, v, len(prev)), nil
}

func TestC7_EveryReplicaMakesTheSameCallsOfTheCodec(t *testing.T) {
	c := openCache(t, testbed.Memory(t).Store)
	m := machineOf(trailCodec{cache.String()}, cache.String(), func(s, cmd string) (string, error) { return s + cmd, nil })
	for _, snapshotEvery := range []int{2, 1000} {
		require.Equal(t, "a0b2c4", agree(t, c, "trail", m, snapshotEvery, "a", "b", "c"))
	}
}

func TestC7_AnEmptyStateIsTheSameFromASnapshot(t *testing.T) {
	m := machineOf(cache.Bytes(), cache.String(), func([]byte, string) ([]byte, error) { return []byte{}, nil })
	require.Empty(t, agree(t, openCache(t, testbed.Memory(t).Store), "empty", m, 1, "clear"))
}

func TestC7_ReplayStopsAtAStateThatCannotBeReadBack(t *testing.T) {
	c := openCache(t, testbed.Memory(t).Store)
	m := machineOf(cache.String(), cache.String(), func(_, cmd string) (string, error) { return cmd, nil })
	agree(t, c, "log", m, 1000, "first", "query", "last")
	m.State = olderCodec{cache.String()}
	s, err := openAt(t, c, "log-1000/", m).State()
	require.ErrorIs(t, err, ErrUnreadable)
	require.Equal(t, "first", s)
}

func TestR12_ARetiredFieldOfTheStateStopsNoCommand(t *testing.T) {
	type before struct{ Host, Lane string }
	type after struct{ Host string }
	c := openCache(t, testbed.Memory(t).Store)
	older := machineOf(cache.JSON[[]before](), cache.String(), func(_ []before, host string) ([]before, error) {
		return []before{{"fixed", "spare"}, {host, "live"}}, nil
	})
	agree(t, c, "log", older, 2, "a", "b", "c") // a snapshot, and one command after it

	newer := machineOf(cache.JSON[[]after](), cache.String(), func(_ []after, host string) ([]after, error) {
		return []after{{"fixed"}, {host}}, nil
	})
	state, err := openAt(t, c, "log-2/", newer).State()
	require.NoError(t, err)
	require.Equal(t, []after{{"fixed"}, {"c"}}, state)
	require.Equal(t, []after{{"fixed"}, {"d"}}, agree(t, c, "log", newer, 2, "d"))

	snapshot, err := openAt(t, c, "log-2/", older).State()
	require.NoError(t, err)
	require.Equal(t, []before{{"fixed", "spare"}, {"d", ""}}, snapshot, "only the replaced element loses the field")
}

func TestR12_ARetiredFieldOfAProtobufStateStopsNoCommand(t *testing.T) {
	m := machineOf(cacheproto.Codec[*apipb.Api](), cache.String(), func(_ *apipb.Api, name string) (*apipb.Api, error) {
		method := &apipb.Method{Name: name}
		if name == "old" {
			method.ProtoReflect().SetUnknown([]byte{15 << 3, 1}) // field 15 is 1
		}
		return &apipb.Api{Methods: []*apipb.Method{method}}, nil
	})
	l := openAt(t, openCache(t, testbed.Memory(t).Store), "log/", m)
	for _, name := range []string{"old", "new"} {
		_, err := l.Append(bounded(t), name)
		require.NoError(t, err)
	}
	state, err := l.State()
	require.NoError(t, err)
	require.Equal(t, "new", state.Methods[0].Name)
	require.Empty(t, state.Methods[0].ProtoReflect().GetUnknown())
}
