package cmdlog

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testbed"
)

// busyLog returns a store whose log has a snapshot, later commands, and effects of which
// "+app/c" and "+app/d" are pending. The first effect of c's command is done.
func busyLog(t *testing.T) (*testbed.Bed, streams) {
	b := testbed.Memory(t)
	b.Raise(50)
	l := open(t, b.Store, WithSnapshotEvery(3))
	awaitSnapshot(t, l, add(t, l, "create a", "register x", "register y"))
	add(t, l, "do +app/b +app/c", "create d")
	ctx, stop := context.WithCancel(bounded(t))
	err := l.Execute(ctx, lead(t, l), func(_ context.Context, _, effect string) error {
		if effect == "+app/c" {
			stop()
		}
		return ctx.Err()
	})
	require.ErrorIs(t, err, context.Canceled)
	return b, stateOf(t, l)
}

func TestALogCarriesOnAfterMoves(t *testing.T) {
	for _, perTxn := range []int{1, 100} {
		b, state := busyLog(t)
		for range 2 {
			to := testbed.Memory(t)
			b.CopyTo(to, perTxn, "test/election/")
			b = to
		}
		l := open(t, b.Store)
		require.Equal(t, state, stateOf(t, l))
		add(t, l, "purge a")
		var done []string
		settle(t, l, func(_ context.Context, _, effect string) error {
			done = append(done, effect)
			return nil
		})
		require.Equal(t, []string{"+app/c", "+app/d", "-app/a"}, done)
	}
}

// A copy goes in key order, so the effects arrive before their commands and their progress.
func TestAnUnfinishedCopyOfALogIsUnreadable(t *testing.T) {
	from, _ := busyLog(t)
	keys := []string{root + headKey, root + logPrefix, root + partsPrefix, root + progressKey, root + snapshotKey}
	for i := range keys {
		to := testbed.Memory(t)
		from.CopyTo(to, 1, append(keys[i:], "test/election/")...)
		l := open(t, to.Store)
		_, err := l.Append(bounded(t), "create e")
		require.ErrorIs(t, err, ErrUnreadable, "without %s", keys[i])
		err = l.Execute(bounded(t), lead(t, l), func(_ context.Context, _, effect string) error {
			t.Errorf("performed %s without %s", effect, keys[i])
			return nil
		})
		require.ErrorIs(t, err, ErrUnreadable)
	}
}
