package driver

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// sessions records what the driver tells a cache's sessions.
type sessions struct{ lost chan state.Epoch }

func (sessions) Confirm(time.Time)                                      {}
func (sessions) Apply(store.Batch)                                      {}
func (s sessions) LoseBefore(epoch state.Epoch)                         { s.lost <- epoch }
func (sessions) Verify(context.Context, store.Store, state.Point) error { return nil }

func start(t *testing.T) (*Driver, *memory.Store, sessions) {
	st, told := memory.New(), sessions{make(chan state.Epoch, 1)}
	d := New(state.New(state.Config{MaxBytes: 1}), Config{Store: st, MaxStaleness: time.Second, Log: slog.New(slog.DiscardHandler), Sessions: told})
	t.Cleanup(func() { d.Stop(); d.Join(); d.state.Release() })
	require.NoError(t, d.Start(t.Context(), nil))
	return d, st, told
}

func TestAnIdleCacheStaysFresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _, _ := start(t)
		time.Sleep(time.Minute)
		require.NoError(t, d.AwaitServing(t.Context()))
		transitions, _, _ := d.TransitionsAfter(0)
		require.Empty(t, transitions)
	})
}

func TestAWaitEndsWithItsRevisionOrItsEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, st, told := start(t)
		now := d.state.Known()
		ended := make(chan error)
		for _, ahead := range []store.Revision{1, 100} {
			go func() { ended <- d.Wait(t.Context(), state.Point{Revision: now.Revision + ahead}, ForFuture) }()
		}
		_, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "k"}}})
		require.NoError(t, err)
		require.NoError(t, <-ended)

		require.EqualValues(t, 1, d.Observe(d.state.Known(), now.Revision))
		require.True(t, EpochEnded(<-ended))
		require.EqualValues(t, 1, <-told.lost)
		epoch, err := d.CurrentEpoch(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 1, epoch)
		synctest.Wait()
		require.Equal(t, follow.Live, d.Status().Phase)
	})
}

func TestABacklogIsTakenWithinALimitAndAnUnprovenBatchAlone(t *testing.T) {
	one := []store.Event{{}}
	b := newBacklog()
	b.batches = []store.Batch{{Events: one}, {Events: one}, {Events: one}, {Unproven: true}, {Events: one}}
	b.err = store.ErrCompacted
	for _, want := range []int{2, 1, 1, 1} {
		taken, err := b.take(func() size { return size{events: 2, bytes: readAhead} })
		require.NoError(t, err)
		require.Len(t, taken, want)
	}
	_, err := b.take(nil)
	require.ErrorIs(t, err, store.ErrCompacted)
}
