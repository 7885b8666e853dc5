package election_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestElectionsShareASession(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, _ := join(t, b.Store)
		require.ErrorContains(t, errOf(election.Open(ctx, c, "e/", election.WithSession(nil))), "nil")
		s := must(c.NewSession(ctx, time.Hour))
		var terms []*election.Term
		for i := range 3 {
			terms = append(terms, must(election.Lock(ctx, c, fmt.Sprint("locks/", i, "/"), election.WithSession(s))))
		}
		require.NoError(t, terms[0].Resign())
		require.NoError(t, terms[0].Resign())
		require.ErrorContains(t, errOf(election.Open(ctx, c, "e/", election.WithSession(s), election.WithTTL(time.Hour))), "WithTTL cannot")
		e := must(election.Open(ctx, c, "e/", election.WithSession(s)))
		must(e.Campaign(ctx, "leader"))
		_, waiting := enter(ctx, b, e, "waiting")
		require.NoError(t, e.Close())
		require.ErrorIs(t, errOf(waiting()), cache.ErrClosed)

		b.Store.Cut()
		require.ErrorIs(t, terms[1].Resign(), cache.ErrUnavailable)
		b.Store.Heal()
		require.NoError(t, must(election.Lock(ctx, c, "locks/1/", election.WithSession(s))).Resign())
		require.Len(t, b.Dump("locks/"), 1)
		require.NoError(t, terms[2].Err())
		require.Equal(t, 1, b.Store.Count(storetest.BeforeLease))

		require.NoError(t, s.Close())
		require.ErrorIs(t, terms[2].Err(), election.ErrDeposed)
		require.NoError(t, terms[2].Resign())
		require.ErrorIs(t, errOf(election.Lock(ctx, c, "locks/0/", election.WithSession(s))), cache.ErrClosed)
	})
}

func TestACandidateThatLandsLateOnASharedSessionIsDeleted(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		c := must(cache.Open(ctx, b.Store, ""))
		defer c.Close()
		shared := election.WithSession(must(c.NewSession(ctx, time.Hour)))
		b.Store.Drop(storetest.AfterCommit, nil)
		require.ErrorIs(t, errOf(election.Lock(ctx, c, "e/", shared)), cache.ErrUnknownOutcome)
		require.Empty(t, b.Dump(""))

		var late store.Txn
		b.Store.Hold(storetest.BeforeCommit, func(call storetest.Call) bool { late = call.Txn; return true }).Fail(store.ErrUnknownOutcome)
		require.ErrorIs(t, errOf(election.Lock(ctx, c, "e/", shared)), cache.ErrUnknownOutcome)
		b.Store.Drop(storetest.BeforeCommit, nil) // the first try to delete it
		b.Commit(late)
		_, rival := join(t, b.Direct)
		require.NoError(t, must(rival.Campaign(ctx, "next")).Resign())
	})
}

func TestAPlaceOnASharedSessionIsGivenUpOnceAndLeavesNothingOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), testbed.Memory(t)
		c := must(cache.Open(ctx, b.Store, ""))
		defer c.Close()
		shared := election.WithSession(must(c.NewSession(ctx, time.Hour)))
		b.Store.Delay(storetest.BeforeCommit, time.Millisecond) // so that attempts to leave overlap
		const locks = 20
		for i := range locks {
			prefix := fmt.Sprint("locks/", i, "/")
			require.NoError(t, must(election.Lock(ctx, c, prefix, shared)).Resign())
			synctest.Wait()
			b.Store.Drop(storetest.AfterCommit, nil)
			require.ErrorIs(t, errOf(election.Lock(ctx, c, prefix, shared)), cache.ErrUnknownOutcome)
			time.Sleep(time.Second)
		}
		require.Empty(t, b.Dump(""))
		require.Zero(t, len(c.Stats().Collections), "mirrors that wait for a key that was deleted")
		require.Equal(t, 4*locks, b.Store.Count(storetest.BeforeCommit), "one create and one delete for each campaign")
	})
}

func TestCandidatesThatNeverLandOnASharedSessionCostNoGoroutineEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), testbed.Memory(t)
		c := must(cache.Open(ctx, b.Store, ""))
		defer c.Close()
		s := must(c.NewSession(ctx, time.Hour))
		const campaigns = 200
		before := runtime.NumGoroutine()
		for range campaigns {
			b.Store.Hold(storetest.BeforeCommit, nil).Fail(store.ErrUnknownOutcome)
			require.ErrorIs(t, errOf(election.Lock(ctx, c, "e/", election.WithSession(s))), cache.ErrUnknownOutcome)
			synctest.Wait()
		}
		require.Less(t, runtime.NumGoroutine()-before, campaigns/4)
		require.NoError(t, s.Close())
		synctest.Wait()
		require.Empty(t, c.Stats().Collections)
	})
}

func TestPeekLeaderAnswersWhileTheCacheIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		_, leader := join(t, b.Direct)
		term := must(leader.Campaign(t.Context(), "one"))
		_, e := join(t, b.Store)
		b.Store.Cut()
		time.Sleep(time.Minute)
		require.ErrorIs(t, errOf(e.Leader()), cache.ErrStale)
		require.Equal(t, election.Leader{Name: "one", Token: term.Token()}, must(e.PeekLeader()))
		require.NoError(t, e.Close())
		require.ErrorIs(t, errOf(e.PeekLeader()), cache.ErrClosed)
	})
}

func TestResigningAgainFromOnEndDoesNotDelayClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), testbed.Memory(t)
		c, _ := join(t, b.Store)
		s := must(c.NewSession(ctx, time.Hour))
		term := must(election.Lock(ctx, c, "lock/", election.WithSession(s)))
		require.NoError(t, term.Resign())
		resigned := make(chan error, 1)
		s.OnEnd(func() { resigned <- term.Resign() })
		require.NoError(t, errors.Join(s.Close(), <-resigned))
	})
}

func TestResigningFromOnEndDoesNotHangClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), testbed.Memory(t)
		c, _ := join(t, b.Store)
		s := must(c.NewSession(ctx, time.Hour))
		term := must(election.Lock(ctx, c, "lock/", election.WithSession(s)))
		resigned := make(chan error, 1)
		s.OnEnd(func() { resigned <- term.Resign() })
		require.ErrorContains(t, errors.Join(s.Close(), <-resigned), "OnEnd")
		require.NoError(t, s.Close())
		require.Empty(t, b.Dump("lock/"))
	})
}
