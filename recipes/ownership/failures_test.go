package ownership_test

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// awaitDeletion waits until r shows that key is absent.
func awaitDeletion(t *testing.T, c *cache.Cache, r *registry, key string) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, c.Sync(ctx))
	for _, err := range r.Owners().Watch(ctx) {
		require.NoError(t, err)
		if errOf(r.Owners().Peek(key)) != nil {
			return
		}
	}
}

// puts tells an acquisition from the deletions that a registry makes in the background.
func puts(call storetest.Call) bool { return len(call.Txn.Puts) > 0 }

// delayCreate makes an acquisition fail with an unknown outcome, and returns its create.
func delayCreate(t *testing.T, b *testbed.Bed, r *registry, key string) (late store.Txn) {
	b.Store.Hold(storetest.BeforeCommit, func(call storetest.Call) bool { late = call.Txn; return puts(call) }).Fail(store.ErrUnknownOutcome)
	require.ErrorIs(t, errOf(r.TryAcquire(t.Context(), key, "late")), cache.ErrUnknownOutcome)
	return late
}

func TestAKeyThatNobodyWantsIsDeleted(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, r := join(t, b.Store)
		bystander := must(r.TryAcquire(t.Context(), "other", ""))
		b.Store.Drop(storetest.AfterCommit, nil)
		require.ErrorIs(t, errOf(r.TryAcquire(t.Context(), "lost reply", "")), cache.ErrUnknownOutcome)
		awaitDeletion(t, c, r, "lost reply")

		late := delayCreate(t, b, r, "k")
		require.NoError(t, must(r.TryAcquire(t.Context(), "k", "")).Release(t.Context()))
		b.Store.Drop(storetest.BeforeCommit, nil) // the first try to delete it
		b.Commit(late)
		awaitDeletion(t, c, r, "k")
		require.NoError(t, bystander.Err())
		require.Len(t, b.Dump("o/"), 1)
	})
}

func TestAKeyIsTakenAgainAfterAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, r := join(t, b.Store)
		late := delayCreate(t, b, r, "k")
		create := b.Store.Hold(storetest.BeforeCommit, puts)
		again := testbed.Go(func() (*claim, error) { return r.TryAcquire(t.Context(), "k", "new") })
		<-create.Reached()
		landed := b.Commit(late)
		create.Release()
		cl := must(again())
		require.Greater(t, cl.Token(), landed)
		require.Equal(t, "new", string(b.Dump("o/")["o/k"].Value))
		require.NoError(t, write(t, c, cl))

		b.Store.Drop(storetest.AfterCommit, nil)
		require.NoError(t, write(t, c, must(r.Acquire(t.Context(), "waited for", ""))))
	})
}

func TestARestartTakesOverItsOwnKeysAndNoOthers(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, hour := t.Context(), ownership.WithTTL(time.Hour)
		file := ownership.WithSessionFile(filepath.Join(t.TempDir(), "sessions"))
		// A crash leaves the lease, as a cache does that closes while it is cut off.
		runAndCrash := func(key string) *claim {
			link := storetest.Wrap(b.Direct)
			c, r := join(t, link, hour, file)
			cl := must(r.TryAcquire(ctx, key, "me"))
			link.Cut()
			require.Error(t, c.Close())
			return cl
		}
		old := runAndCrash("k")
		runAndCrash("second")
		_, twin := join(t, b.Direct, hour)
		require.ErrorIs(t, errOf(twin.TryAcquire(ctx, "k", "me")), ownership.ErrOwned)
		must(twin.TryAcquire(ctx, "twin's", "me"))

		c, r := join(t, b.Store, hour, file)
		require.Greater(t, must(r.TryAcquire(ctx, "k", "me")).Token(), old.Token())
		require.ErrorIs(t, write(t, c, old), ownership.ErrLost)
		require.ErrorIs(t, errOf(r.TryAcquire(ctx, "twin's", "me")), ownership.ErrOwned)

		// Another gets in just before the old key is deleted.
		deleting := b.Store.Hold(storetest.BeforeCommit, func(call storetest.Call) bool { return len(call.Txn.Deletes) > 0 })
		taking := testbed.Go(func() (*claim, error) { return r.TryAcquire(ctx, "second", "me") })
		<-deleting.Reached()
		b.Delete("o/second")
		won := must(twin.TryAcquire(ctx, "second", "me"))
		deleting.Release()
		require.ErrorIs(t, errOf(taking()), ownership.ErrOwned)
		require.Equal(t, won.Token(), b.Dump("o/")["o/second"].Created)
	})
}

func TestReleaseAndCloseSaySoAndKeepTryingIfTheKeyIsNotFree(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		_, r := join(t, b.Store, ownership.WithTTL(time.Hour))
		c, rival := join(t, b.Direct)
		a, z := must(r.TryAcquire(ctx, "a", "")), must(r.TryAcquire(ctx, "z", ""))
		b.Store.Cut()
		require.ErrorIs(t, a.Release(ctx), cache.ErrUnavailable)
		require.ErrorIs(t, a.Err(), ownership.ErrLost)
		b.Store.Heal()
		awaitDeletion(t, c, rival, "a")
		require.NoError(t, z.Err())

		b.Store.Cut()
		require.ErrorIs(t, r.Close(), cache.ErrUnavailable)
		require.ErrorIs(t, z.Release(ctx), cache.ErrUnavailable)
		b.Store.Heal()
		awaitDeletion(t, c, rival, "z")
		require.NoError(t, r.Close())
	})
}

func TestACutOffOwnerStopsBeforeAnotherStartsAndThenComesBack(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		_, r := join(t, b.Store)
		_, rival := join(t, b.Direct)
		old := must(r.TryAcquire(ctx, "k", ""))
		b.Store.Cut()
		back := testbed.Go(func() (*claim, error) { return r.Acquire(ctx, "k", "") })
		next := must(rival.Acquire(ctx, "k", ""))
		require.Error(t, old.Context().Err())
		b.Store.Heal()
		require.NoError(t, next.Release(ctx))
		require.Greater(t, must(back()).Token(), next.Token())
	})
}

func TestARestoreEndsEveryClaim(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, r := join(t, b.Store, ownership.WithTTL(time.Hour))
		kept := must(r.TryAcquire(ctx, "kept", ""))
		restore := b.Backup()
		gone := must(r.TryAcquire(ctx, "gone", ""))
		for range 5 {
			require.NoError(t, write(t, c, gone))
		}
		restore()
		require.NoError(t, c.Sync(ctx))
		for key, cl := range map[string]*claim{"kept": kept, "gone": gone} {
			<-cl.Context().Done()
			require.NoError(t, write(t, c, must(r.Acquire(ctx, key, ""))))
			require.ErrorIs(t, write(t, c, cl), ownership.ErrLost)
			require.NoError(t, cl.Release(ctx))
		}
		require.Len(t, b.Dump("o/"), 2)
		require.NoError(t, r.Close())
		require.Empty(t, b.Dump("o/"))
	})
}

// After a restore, the store counts the lost revisions again.
func TestReleaseLeavesAClaimThatARestoreGaveTheSameToken(t *testing.T) {
	for name, expired := range map[string]bool{"ended by the restore": false, "expired before it": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *testbed.Bed) {
				ctx := t.Context()
				c, r := join(t, b.Store)
				restore := b.Backup()
				old := must(r.TryAcquire(ctx, "k", "old"))
				require.NoError(t, write(t, c, old))
				if expired {
					b.Store.Cut()
					<-old.Context().Done()
					b.Store.Heal()
					require.NoError(t, c.Sync(ctx))
				}
				restore()
				require.NoError(t, c.Sync(ctx))
				next := must(r.Acquire(ctx, "k", "new"))
				require.Equal(t, old.Token(), next.Token())
				require.NoError(t, old.Release(ctx))
				require.NoError(t, write(t, c, next))
			})
		})
	}
}

func TestAKeyThatCameAndWentUnheardEndsItsClaimAndItsWait(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c := must(cache.Open(ctx, b.Store, "", cache.WithSubscriberBuffer(1)))
		defer c.Close()
		r, follow := ownership.OpenUnfollowed(ctx, c, "o/")
		cl := must(r.TryAcquire(ctx, "mine", ""))
		b.Put("o/theirs", "")
		waiting := testbed.Go(func() (*claim, error) { return r.Acquire(ctx, "theirs", "") })
		synctest.Wait()
		b.Delete("o/mine")
		b.Delete("o/theirs")
		synctest.Wait()
		follow()
		synctest.Wait()
		require.ErrorIs(t, cl.Err(), ownership.ErrLost)
		must(waiting())
	})
}

func TestAClaimEndsBeforeClosingTheCacheFreesItsKey(t *testing.T) {
	for round := range 200 {
		b := testbed.Memory(t)
		c, r := join(t, b.Store)
		work := must(r.TryAcquire(t.Context(), "k", "")).Context()
		b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeLease && call.Lease.Op == store.Revoke && work.Err() == nil {
				t.Errorf("round %d: the key is being freed while the claim goes on", round)
			}
			return nil
		})
		require.NoError(t, c.Close())
		require.ErrorIs(t, context.Cause(work), ownership.ErrLost)
	}
}
