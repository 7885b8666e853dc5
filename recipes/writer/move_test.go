package writer_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/writer"
)

// eachTarget runs fn for copies that begin at each revision, from below the source's to above it.
func eachTarget(t *testing.T, from *testbed.Bed, fn func(replica)) {
	for writes := range from.Revision() + 2 {
		to := testbed.Memory(t)
		for range writes {
			to.Put("other", "")
		}
		from.CopyTo(to, 1)
		fn(newReplica(t, to.Store))
	}
}

func TestWritersCarryOnAfterAMove(t *testing.T) {
	ctx, from := t.Context(), testbed.Memory(t)
	from.Raise(10)
	r := newReplica(t, from.Store)
	old := must(r.Register(ctx, "w"))
	require.NoError(t, r.send(old))
	idle := must(r.Register(ctx, "w")) // it sends nothing before the move
	eachTarget(t, from, func(r replica) {
		require.ErrorIs(t, r.send(old), writer.ErrDuplicate)
		require.ErrorIs(t, r.send(old.Next()), writer.ErrFenced)
		require.NoError(t, r.send(idle))

		renewed := must(r.Register(ctx, "w"))
		require.Greater(t, renewed.Epoch, idle.Epoch)
		require.ErrorIs(t, r.send(idle), writer.ErrDuplicate)
		require.ErrorIs(t, r.send(idle.Next()), writer.ErrFenced)
		require.NoError(t, r.send(renewed))
		require.Equal(t, 3, r.count())
	})
}

// Release 57063fc stored no epoch until an instance's first batch.
func TestAMoveRevivesNoInstanceOfTheLastRelease(t *testing.T) {
	from := testbed.Memory(t)
	from.Raise(10)
	old := writer.Batch{Writer: "w", Epoch: 8, Sequence: 4}
	rev := from.Put("writers/w", fmt.Sprintf(`{"format":1,"epoch":0,"next":5,"prior":%d,"first":5,"active":"2026-01-02T03:04:05Z","expired":false}`, old.Epoch))
	eachTarget(t, from, func(r replica) {
		require.ErrorIs(t, r.send(old), writer.ErrDuplicate)
		require.Error(t, r.send(old.Next()))
		renewed := must(r.Register(t.Context(), "w"))
		require.EqualValues(t, 5, renewed.Sequence)
		require.NoError(t, r.send(renewed))
		require.Equal(t, 1, r.count())
	})
	require.NoError(t, newReplica(t, from.Store).send(writer.Batch{Writer: "w", Epoch: int64(rev), Sequence: 5}))
}

func TestAStoreRebuiltFromOldDataSkipsNoBatch(t *testing.T) {
	ctx, from, old := t.Context(), testbed.Memory(t), testbed.Memory(t)
	r := newReplica(t, from.Store)
	first := must(r.Register(ctx, "w"))
	require.NoError(t, r.send(first))
	from.CopyTo(old, 1)
	require.NoError(t, r.send(first.Next()))
	lost, unknown := must(r.Register(ctx, "w")), must(r.Register(ctx, "late"))
	eachTarget(t, old, func(r replica) {
		require.ErrorIs(t, r.send(first.Next().Next()), writer.ErrGap)
		require.ErrorIs(t, r.send(lost), writer.ErrExpired)
		require.NoError(t, r.send(must(r.Register(ctx, "w"))))
		require.ErrorIs(t, r.send(lost), writer.ErrFenced)
		must(r.Register(ctx, "late"))
		require.ErrorIs(t, r.send(unknown), writer.ErrFenced)
	})
}

func TestACheckpointHasTheWriters(t *testing.T) {
	ctx, b, dir := t.Context(), testbed.Memory(t), t.TempDir()
	c := must(cache.Open(ctx, b.Store, "", cache.WithCheckpoint(dir)))
	must(must(writer.New(c, "writers/")).Register(ctx, "w"))
	require.NoError(t, c.Close())

	b.Cut()
	c = must(cache.Open(ctx, b.Store, "", cache.WithCheckpoint(dir), cache.WithOfflineStart(0)))
	defer c.Close()
	saved := must(must(cache.NewMirror(ctx, c, "writers/", cache.Bytes())).Peek("w"))
	require.Equal(t, b.Dump("")["writers/w"].Value, saved.Value())
}

// In a bubble the clock stands still, and the record may be from a clock that was ahead.
func TestALostInstanceSharesNoEpochWithALaterOne(t *testing.T) {
	for _, record := range []string{"", `{"format":1,"epoch":8000000000000000}`} {
		synctest.Test(t, func(t *testing.T) {
			ctx, from, rebuilt := t.Context(), testbed.Memory(t), testbed.Memory(t)
			if record != "" {
				from.Put("writers/w", record)
			}
			rebuilt.Raise(10)
			from.CopyTo(rebuilt, 1)
			lost := must(newReplica(t, from.Store).Register(ctx, "w"))
			r := newReplica(t, rebuilt.Store)
			renewed := must(r.Register(ctx, "w"))
			require.Error(t, r.send(lost))
			require.NoError(t, r.send(renewed))
		})
	}
}

// ErrExpired would tell it to register again, and so to fence its successor.
func TestAnInstanceThatTheLastReleaseReplacedIsFenced(t *testing.T) {
	b := testbed.Memory(t)
	r := newReplica(t, b.Store)
	old := must(r.Register(t.Context(), "w"))
	require.NoError(t, r.send(old))
	b.Put("writers/w", fmt.Sprintf(`{"format":1,"epoch":0,"next":1,"prior":%d,"first":1}`, old.Epoch))
	require.ErrorIs(t, r.send(old), writer.ErrDuplicate)
	require.ErrorIs(t, r.send(old.Next()), writer.ErrFenced)
}
