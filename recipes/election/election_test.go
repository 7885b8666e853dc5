package election_test

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/recipes/election"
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

func join(t *testing.T, st store.Store, opts ...election.Option) (*cache.Cache, *election.Election) {
	c := must(cache.Open(t.Context(), st, ""))
	t.Cleanup(func() { c.Close() })
	return c, must(election.Open(t.Context(), c, "e/", opts...))
}

// enter starts a campaign, and returns its lease once it is in the queue.
func enter(ctx context.Context, b *testbed.Bed, e *election.Election, name string) (store.LeaseID, func() (*election.Term, error)) {
	var lease store.LeaseID
	gate := b.Store.Hold(storetest.AfterCommit, func(call storetest.Call) bool { lease = call.Txn.Puts[0].Lease; return true })
	won := testbed.Go(func() (*election.Term, error) { return e.Campaign(ctx, name) })
	<-gate.Reached()
	gate.Release()
	return lease, won
}

func TestCandidatesWinInArrivalOrder(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, e := join(t, b.Store)
		_, follower := join(t, b.Direct)
		require.ErrorIs(t, errOf(follower.Leader()), election.ErrNoLeader)
		next, stop := iter.Pull2(follower.Watch(t.Context()))
		defer stop()
		leader := func() election.Leader { l, err, _ := next(); return must(l, err) }
		require.Zero(t, leader())

		var queue []func() (*election.Term, error)
		for i := range 6 {
			_, won := enter(t.Context(), b, e, fmt.Sprint("../b ", i))
			queue = append(queue, won)
		}
		var token cache.Revision
		for i, won := range queue {
			want := leader()
			require.Equal(t, fmt.Sprint("../b ", i), want.Name)
			term := must(won())
			require.Equal(t, want.Token, term.Token())
			require.Equal(t, want, must(e.Leader()))
			require.Greater(t, term.Token(), token)
			token = term.Token()
			require.NoError(t, term.Err())
			require.NoError(t, term.Resign())
			require.NoError(t, term.Resign())
			require.ErrorIs(t, term.Err(), election.ErrDeposed)
		}
		require.Zero(t, leader())
	})
}

func TestC1_ARevokedCandidateDoesNotWinAndADeposedLeaderCannotWrite(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, e := join(t, b.Store, election.WithTTL(time.Hour))
		data := must(cache.NewMap(c, "data/", cache.String()))
		revoke := func(lease store.LeaseID) { must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: lease})) }
		first := must(e.Campaign(ctx, "first"))
		revoked, second := enter(ctx, b, e, "second")
		lease, third := enter(ctx, b, e, "third")
		revoke(revoked)
		require.NoError(t, first.Resign())
		term := must(third())
		require.ErrorIs(t, errOf(second()), cache.ErrSessionLost)
		must(data.Put(ctx, "k", "third", term.Guard()))

		// The write is on its way when its leader is deposed.
		gate := b.Store.Hold(storetest.BeforeCommit, nil)
		late := testbed.Go(func() (*cache.Entry[string], error) { return data.Put(ctx, "k", "late", term.Guard()) })
		<-gate.Reached()
		revoke(lease)
		gate.Release()
		require.ErrorIs(t, errOf(late()), election.ErrDeposed)
		require.ErrorIs(t, errOf(data.Put(ctx, "k", "first", first.Guard())), election.ErrDeposed)
		require.Equal(t, "third", must(data.Refresh(ctx, "k")).Value())
		<-term.Context().Done()
	})
}

func TestACutOffLeaderStopsBeforeAnotherWins(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, e := join(t, b.Store, election.WithTTL(2*time.Second))
		_, rival := join(t, b.Direct)
		old := must(e.Campaign(t.Context(), "old"))
		b.Cut()
		term := must(rival.Campaign(t.Context(), "new"))
		require.Error(t, old.Context().Err())
		require.ErrorIs(t, old.Err(), cache.ErrSessionLost)
		b.Heal()
		require.NoError(t, old.Resign())
		require.NoError(t, term.Resign())
	})
}

func TestAFailedCampaignLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c, e := join(t, b.Store)
		b.Store.Drop(storetest.AfterCommit, nil)
		require.ErrorIs(t, errOf(e.Campaign(t.Context(), "lost reply")), cache.ErrUnknownOutcome)
		require.Empty(t, b.Dump(""))

		b.Put("e/newer", `{"format":2}`) // it keeps its place
		require.NoError(t, c.Sync(t.Context()))
		require.ErrorContains(t, errOf(e.Leader()), "format 2")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, errOf(e.Campaign(ctx, "impatient")), context.DeadlineExceeded)
		b.Delete("e/newer")

		term := must(e.Campaign(t.Context(), "closed"))
		require.NoError(t, e.Close())
		<-term.Context().Done()
		require.NoError(t, term.Resign())
		require.Empty(t, b.Dump(""))
		require.ErrorContains(t, errOf(election.Open(t.Context(), c, "e")), `end in "/"`)
		require.ErrorContains(t, errOf(election.Lock(t.Context(), c, "e/", election.WithTTL(0))), "positive")
	})
}

func TestALockHasOneHolder(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, _ := join(t, b.Store)
		nested := must(election.Lock(t.Context(), c, "lock/inner/"))
		count := must(cache.NewMap(c, "", cache.JSON[int]()))
		b.Put("n", "0")
		var wg sync.WaitGroup
		for range 12 {
			wg.Go(func() {
				lock := must(election.Lock(t.Context(), c, "lock/"))
				must(count.Put(t.Context(), "n", must(count.Get(t.Context(), "n")).Value()+1))
				assert.NoError(t, lock.Resign())
			})
		}
		wg.Wait()
		require.NoError(t, nested.Resign())
		require.Equal(t, 12, must(count.Get(t.Context(), "n")).Value())
		require.Len(t, c.Stats().Collections, 2)
	})
}
