package cmdlog

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func writes(call storetest.Call) bool { return len(call.Txn.Puts)+len(call.Txn.Deletes) > 0 }

func TestADeposedExecutorRecordsNothing(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		w, old, next := newWorld(), open(t, b.Store), open(t, b.Direct)
		add(t, old, "create a", "create b")
		guard := lead(t, old)
		gate := b.Store.Hold(storetest.BeforeCommit, writes)
		wait := execute(bounded(t), old, guard, w.perform)
		<-gate.Reached()
		lead(t, next)
		gate.Release()
		err := wait()
		require.ErrorIs(t, err, errDeposed)
		require.ErrorIs(t, err, cache.ErrConflict)
		require.Len(t, b.Dump(root+effectsPrefix), 2)

		settle(t, next, w.perform)
		require.Equal(t, []string{"+app/a", "+app/a", "+app/b"}, w.effects)
		require.Equal(t, w.keys[0], w.keys[1])
		require.NotEqual(t, w.keys[1], w.keys[2])
	})
}

func TestADeposedExecutorStops(t *testing.T) {
	for _, doing := range []string{"nothing", "nothing until a command comes", "an effect"} {
		t.Run(doing, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, attempts, want := open(t, testbed.Memory(t).Store), 0, 0
				if doing == "an effect" {
					add(t, l, "create a")
					want = 1
				}
				wait := execute(bounded(t), l, lead(t, l), func(ctx context.Context, _, _ string) error {
					attempts++
					<-ctx.Done()
					return ctx.Err()
				})
				synctest.Wait()
				lead(t, l)
				deposed := time.Now()
				if doing == "nothing until a command comes" {
					add(t, l, "create a")
				}
				require.ErrorIs(t, wait(), errDeposed)
				require.LessOrEqual(t, time.Since(deposed), fenceInterval)
				require.Equal(t, want, attempts)
			})
		})
	}
}

func TestALaggingExecutorDoesNotRepeatARecordedEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		w, lagging, other := newWorld(), open(t, b.Store), open(t, b.Direct)
		add(t, lagging, "do +app/a +app/b")
		guard := lagging.keys.IfPresent(headKey)
		gate := b.Store.Hold(storetest.BeforeBatch, nil)
		settle(t, other, w.perform)
		wait := execute(bounded(t), lagging, guard, w.perform)
		synctest.Wait()
		gate.Release()
		require.ErrorIs(t, wait(), context.DeadlineExceeded)
		require.Equal(t, []string{"+app/a", "+app/b"}, w.effects)
	})
}

func TestAFailedEffectIsRetriedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errBusy := errors.New("busy")
		var (
			reported []error
			times    []time.Time
		)
		w, b := newWorld(), testbed.Memory(t)
		l := open(t, b.Store, WithErrorHandler(func(err error) { reported = append(reported, err) }))
		id := add(t, l, "do +app/a +app/b +app/c")
		add(t, l, "create d")
		settle(t, l, func(ctx context.Context, key, effect string) error {
			switch effect {
			case "+app/a":
				if times = append(times, time.Now()); len(times) < 5 {
					return errBusy
				}
				b.Store.Drop(storetest.AfterCommit, writes)
			case "+app/b":
				b.Store.Drop(storetest.BeforeCommit, writes)
			}
			return w.perform(ctx, key, effect)
		})
		require.Equal(t, []string{"+app/a", "+app/b", "+app/c", "+app/d"}, w.effects)
		require.Greater(t, times[4].Sub(times[3]), times[1].Sub(times[0]))
		require.Len(t, reported, 6)
		require.ErrorIs(t, reported[0], errBusy)
		require.ErrorContains(t, reported[0], id.String())
	})
}

func TestOneLogRunsOneEffectAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, started := open(t, testbed.Memory(t).Store), make(chan string, 2)
		add(t, l, "create a")
		hang := func(ctx context.Context, key, _ string) error {
			started <- key
			<-ctx.Done()
			return ctx.Err()
		}
		guard := lead(t, l)
		first, second := execute(bounded(t), l, guard, hang), execute(bounded(t), l, guard, hang)
		synctest.Wait()
		require.Len(t, started, 1)
		require.NoError(t, l.Close())
		require.ErrorIs(t, first(), cache.ErrClosed)
		require.ErrorIs(t, second(), cache.ErrClosed)
	})
}
