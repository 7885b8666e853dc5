package writer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/recipes/writer"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

type replica struct {
	*writer.Registry
	c    *cache.Cache
	rows *cache.Map[int]
}

func newReplica(t *testing.T, st store.Store) replica {
	c := must(cache.Open(t.Context(), st, ""))
	t.Cleanup(func() { c.Close() })
	return replica{must(writer.New(c, "writers/")), c, must(cache.NewMap(c, "rows/", cache.JSON[int]()))}
}

func (r replica) increment(tx *cache.Tx) error {
	return r.rows.In(tx).Upsert("n", func(n int, _ bool) (int, error) { return n + 1, nil })
}

func (r replica) deleteAbsentRow(tx *cache.Tx) error {
	if err := r.rows.In(tx).Delete("absent"); !errors.Is(err, cache.ErrNotFound) {
		return fmt.Errorf("the row is not absent: %w", err)
	}
	return nil
}

func (r replica) send(b writer.Batch, guards ...cache.Guard) error {
	return errOf(r.Apply(context.Background(), b, r.increment, guards...))
}

func (r replica) count() int { return must(r.rows.Refresh(context.Background(), "n")).Value() }

// A naive replica logs the sequence number only along with a change.
func TestF3_NaiveWriterBreaksOnAnEmptyBatch(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		apply := func(r replica, seq int, change func(*cache.Tx) error) error {
			return errOf(r.c.Txn(t.Context(), func(tx *cache.Tx) error {
				if err := change(tx); errors.Is(err, cache.ErrNotFound) {
					return nil
				}
				return r.rows.In(tx).Upsert("next", func(next int, _ bool) (int, error) {
					return next + 1, map[bool]error{true: writer.ErrGap}[seq != next]
				})
			}))
		}
		leader, successor := newReplica(t, b.Store), newReplica(t, b.Store)
		require.NoError(t, apply(leader, 0, func(tx *cache.Tx) error { return leader.rows.In(tx).Delete("absent") }))
		require.ErrorIs(t, apply(successor, 1, successor.increment), writer.ErrGap)
	})
}

func TestF3_AnEmptyBatchAdvancesTheSequenceEverywhere(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		leader, follower := newReplica(t, b.Store), newReplica(t, b.Store)
		batch := must(leader.Register(ctx, "../a writer/写"))
		require.Zero(t, batch.Sequence)
		must(leader.Apply(ctx, batch, leader.deleteAbsentRow))
		require.ErrorIs(t, follower.send(batch), writer.ErrDuplicate)
		require.NoError(t, follower.send(batch.Next()))
		must(follower.Apply(ctx, batch.Next().Next(), nil))
		require.EqualValues(t, 3, must(newReplica(t, b.Store).Register(ctx, batch.Writer)).Sequence)
		require.Equal(t, 1, leader.count())
	})
}

func TestGapsFailuresAndOldInstancesApplyNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, r, refused := t.Context(), newReplica(t, b.Store), errors.New("refused")
		require.ErrorIs(t, r.send(writer.Batch{Writer: "w"}), writer.ErrExpired)
		old := must(r.Register(ctx, "w"))
		require.ErrorIs(t, r.send(old.Next()), writer.ErrGap)
		require.ErrorIs(t, r.send(old, r.rows.IfPresent("none")), cache.ErrConflict)
		require.ErrorIs(t, errOf(r.Apply(ctx, old, func(*cache.Tx) error { return refused })), refused)
		require.NoError(t, r.send(old))

		// The old instance's next batch is on its way when a new one takes over.
		gate := b.Store.Hold(storetest.BeforeCommit, nil)
		late := testbed.Go(func() (bool, error) { return true, r.send(old.Next()) })
		<-gate.Reached()
		must(r.Register(ctx, "w")) // as if its reply were lost
		renewed := must(r.Register(ctx, "w"))
		require.NoError(t, r.send(renewed))
		gate.Release()
		require.ErrorIs(t, errOf(late()), writer.ErrFenced)
		require.ErrorIs(t, r.send(old), writer.ErrDuplicate)
		require.Equal(t, 2, r.count())
	})
}

func TestResendingSettlesAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		r, other := newReplica(t, b.Store), newReplica(t, b.Direct)
		batch := must(r.Register(t.Context(), "w"))
		b.Store.Drop(storetest.AfterCommit, nil)
		require.ErrorIs(t, r.send(batch), cache.ErrUnknownOutcome)
		require.ErrorIs(t, other.send(batch), writer.ErrDuplicate)

		// The first try arrives after the second, whose write breaks its guard.
		batch = batch.Next()
		require.NoError(t, r.c.Sync(t.Context()))
		guard := cache.IfUnchanged(must(r.rows.Get(t.Context(), "n")))
		gate := b.Store.Hold(storetest.BeforeCommit, nil)
		first := testbed.Go(func() (bool, error) { return true, r.send(batch, guard) })
		<-gate.Reached()
		require.NoError(t, other.send(batch, guard))
		gate.Release()
		require.ErrorIs(t, errOf(first()), writer.ErrDuplicate)
		require.Equal(t, 2, r.count())
	})
}

func TestC2_EveryReplicaAgreesOnExpiry(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		replicas := []replica{newReplica(t, b.Store), newReplica(t, b.Direct)}
		all := func(batch writer.Batch, want error) {
			t.Helper()
			for _, r := range append(replicas, newReplica(t, b.Store)) {
				require.ErrorIs(t, r.send(batch), want)
			}
		}
		r := replicas[0]
		first := must(r.Register(ctx, "w"))
		require.NoError(t, r.send(first))
		require.NoError(t, replicas[1].send(first.Next()))
		require.Equal(t, 1, must(r.Expire(ctx, time.Nanosecond)))
		all(first, writer.ErrDuplicate)
		all(first.Next().Next(), writer.ErrExpired)

		back := must(r.Register(ctx, "w"))
		require.NoError(t, r.send(back))
		all(first, writer.ErrDuplicate)

		require.Equal(t, 1, must(r.Expire(ctx, time.Nanosecond)))
		require.Zero(t, must(r.Expire(ctx, time.Nanosecond)))
		require.Empty(t, b.Dump("writers/"))
		all(first, writer.ErrExpired)
		require.Zero(t, must(r.Register(ctx, "w")).Sequence)
		all(first, writer.ErrFenced)
		require.Equal(t, 3, r.count())
	})
}

func TestC2_TheClockAloneExpiresNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		r := newReplica(t, b.Store)
		batch := must(r.Register(ctx, "woken"))
		must(r.Register(ctx, "idle"))
		b.Put("writers/broken", "{")
		time.Sleep(time.Hour)
		must(r.Register(ctx, "recent"))

		gate := b.Store.Hold(storetest.BeforeCommit, nil)
		expired := testbed.Go(func() (int, error) { return r.Expire(ctx, time.Minute) })
		<-gate.Reached()
		require.NoError(t, r.send(batch))
		gate.Release()
		n, err := expired()
		require.Equal(t, 1, n)
		require.ErrorContains(t, err, `"broken"`)
		require.NoError(t, r.send(batch.Next()))
		require.ErrorContains(t, errOf(r.Expire(ctx, 0)), "positive")
	})
}
