package cmdlog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// naive is the design that F5 describes. It runs each command against the world
// as it replays it, and numbers queries by counting those that it has run.
type naive struct {
	skipEffects bool // the obvious mend for a, b and c
}

func (n naive) replay(w *world, cmds ...string) error {
	queries := 0
	for _, cmd := range cmds {
		words := strings.Fields(cmd)
		topic := "app/" + words[1]
		var effects []string
		switch words[0] {
		case "create":
			if source := words[len(words)-1]; len(words) > 2 && !w.topics["app/"+source] {
				return fmt.Errorf("topic %s is missing", source)
			}
			effects = []string{"+" + topic}
		case "query":
			queries++
			effects = []string{fmt.Sprintf("+%s-%d", topic, queries)}
		case "purge":
			effects = []string{"-" + topic}
		case "do":
			effects = words[1:]
		}
		for _, effect := range effects {
			if !n.skipEffects {
				_ = w.perform(context.Background(), "", effect)
			}
		}
	}
	return nil
}

// run appends cmds and carries out their effects, on a server that then stops.
func run(t *testing.T, b *testbed.Bed, w *world, cmds ...string) {
	l := open(t, b.Store)
	add(t, l, cmds...)
	settle(t, l, w.perform)
	require.NoError(t, l.Close())
}

// restart runs a new server until it has worked through the whole log.
func restart(t *testing.T, b *testbed.Bed, w *world) streams {
	l := open(t, b.Store)
	add(t, l, "do -app/marker")
	settle(t, l, w.perform)
	return stateOf(t, l)
}

func TestF5a_ARestartDoesNotCreateADroppedTopicAgain(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, cmds := newWorld(), []string{"create foo", "drop foo"}
		run(t, b, w, cmds...)
		require.Contains(t, w.topics, "app/foo")
		delete(w.topics, "app/foo")

		require.Empty(t, restart(t, b, w))
		require.Empty(t, w.topics)

		require.NoError(t, naive{}.replay(w, cmds...))
		require.Contains(t, w.topics, "app/foo", "the naive replay must fail")
	})
}

func TestF5b_ARestartDoesNotDeleteANewTopic(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, cmds := newWorld(), []string{"create foo", "purge foo"}
		run(t, b, w, cmds...)
		require.Empty(t, w.topics)
		w.topics["app/foo"] = true

		require.Empty(t, restart(t, b, w))
		require.Contains(t, w.topics, "app/foo")

		require.NoError(t, naive{}.replay(w, cmds...))
		require.Empty(t, w.topics, "the naive replay must fail")
	})
}

func TestF5c_ReplayDoesNotNeedADeletedTopic(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, cmds := newWorld(), []string{"register foo", "create bar from foo", "query q", "drop q", "purge foo"}
		w.topics["app/foo"] = true
		run(t, b, w, cmds...)
		require.NotContains(t, w.topics, "app/foo")

		require.Equal(t, []string{"bar"}, slices.Collect(maps.Keys(restart(t, b, w))))

		require.EqualError(t, naive{}.replay(w, cmds...), "topic foo is missing", "the naive replay must fail")
	})
}

func TestF5d_AnEffectSurvivesItsServer(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, l := newWorld(), open(t, b.Store, WithSnapshotEvery(1))
		id := add(t, l, "do +app/a +app/b +app/c")
		awaitSnapshot(t, l, id)
		require.Empty(t, b.Dump(root+logPrefix))

		ctx, crash := context.WithCancel(bounded(t))
		defer crash()
		var interrupted string
		require.ErrorIs(t, l.Execute(ctx, lead(t, l), func(ctx context.Context, key, effect string) error {
			if effect == "+app/a" {
				return w.perform(ctx, key, effect)
			}
			interrupted = key
			crash()
			return ctx.Err()
		}), context.Canceled)

		next := open(t, b.Store)
		require.Equal(t, 2, pending(t, next))
		settle(t, next, w.perform)
		require.Equal(t, []string{"+app/a", "+app/b", "+app/c"}, w.effects)
		require.Equal(t, []string{id.String() + "-0", interrupted, id.String() + "-2"}, w.keys)
		require.NotContains(t, b.Dump(root), root+progressKey)

		w = newWorld()
		require.NoError(t, naive{skipEffects: true}.replay(w, "do +app/a +app/b +app/c"))
		require.Empty(t, w.topics, "the naive replay must fail")
	})
}

func TestF5e_NamesDependOnTheirOwnCommandAlone(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, l := newWorld(), open(t, b.Store, WithSnapshotEvery(2))
		awaitSnapshot(t, l, add(t, l, "query old", "drop old"))
		id := add(t, l, "query q")
		require.Equal(t, streams{"q": id}, restart(t, b, w))
		require.Contains(t, w.topics, "app/q-"+id.String())

		whole, compacted := newWorld(), newWorld()
		require.NoError(t, naive{}.replay(whole, "query old", "drop old", "query q"))
		require.NoError(t, naive{}.replay(compacted, "query q"))
		require.NotContains(t, whole.effects, compacted.effects[0], "the naive replay must fail")
	})
}

func TestF5e_OnlyTheLogsOwnResourcesAreTouched(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, l := newWorld(), open(t, b.Store)
		for _, name := range []string{"theirs", "app2/x", "app", "app/", "app//", "app/.", "app/../theirs", `app/x\..\..\theirs`} {
			_, err := l.Append(bounded(t), "do +app/ok -"+name)
			require.ErrorIs(t, err, ErrOutsideNamespace, name)
		}
		require.Empty(t, b.Dump(root))

		add(t, l, "do -app/x")
		m := machine()
		m.Namespace = "other/"
		other := openWith(t, b.Store, m)
		require.ErrorIs(t, other.Execute(bounded(t), lead(t, other), w.perform), ErrOutsideNamespace)
		require.Empty(t, w.effects)

		w.topics["theirs"] = true
		require.NoError(t, naive{}.replay(w, "do -theirs"))
		require.Empty(t, w.topics, "the naive replay must fail")
	})
}

// olderCodec does not know queries.
type olderCodec struct{ cache.Codec[string] }

func (c olderCodec) Decode(key string, data []byte) (string, error) {
	if strings.HasPrefix(string(data), "query") {
		return "", errors.New("unknown verb")
	}
	return c.Codec.Decode(key, data)
}

func TestC5_AnUnknownCommandStopsTheLog(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		newer := open(t, b.Store)
		first, unknown := add(t, newer, "create a"), add(t, newer, "query q")
		add(t, newer, "create b")

		cannotDecode, cannotApply := machine(), machine()
		cannotDecode.Command = olderCodec{cache.String()}
		cannotApply.Apply = func(s streams, id ID, cmd string) (streams, []string, error) {
			return apply(s, id, strings.Replace(cmd, "query", "unknown", 1))
		}
		w := newWorld()
		for _, m := range []Machine[streams, string, string]{cannotDecode, cannotApply} {
			older := openWith(t, b.Store, m)
			s, err := older.State()
			require.ErrorIs(t, err, ErrUnreadable)
			require.ErrorContains(t, err, unknown.sortable())
			require.Equal(t, streams{"a": first}, s)

			_, err = older.Append(bounded(t), "create c")
			require.ErrorIs(t, err, ErrUnreadable)
			require.NotErrorIs(t, err, errRejected)

			require.ErrorIs(t, older.Execute(bounded(t), lead(t, older), w.perform), ErrUnreadable)
			require.Equal(t, []string{"+app/a"}, w.effects)
		}
		require.Len(t, restart(t, b, w), 3)
		require.Len(t, w.topics, 3)
	})
}

func TestC6_AnIDIsNeverReused(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		l := open(t, b.Store, WithSnapshotEvery(2))
		first := add(t, l, "create foo")
		awaitSnapshot(t, l, add(t, l, "drop foo"))
		require.Empty(t, b.Dump(root+logPrefix))
		require.NoError(t, l.Close())

		second := add(t, open(t, b.Store), "create foo")
		require.NotEqual(t, first, second)
		require.EqualValues(t, 3, second.seq)
	})
}
