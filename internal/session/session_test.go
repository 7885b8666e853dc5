package session_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

const ttl = 10 * time.Second

// A bed is a set of sessions on a memory store, and their follower.
type bed struct {
	session.Set
	t       *testing.T
	direct  *memory.Store
	store   *storetest.Faulty
	life    context.Context
	stop    context.CancelFunc
	refusal error
	head    state.Head
}

// onBed runs test in a bubble of testing/synctest, whose clock the sleeps below advance.
func onBed(t *testing.T, test func(*testing.T, *bed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := &bed{t: t, direct: memory.New()}
		b.store = storetest.Wrap(b.direct)
		b.life, b.stop = context.WithCancel(context.Background())
		defer b.Close()
		defer b.stop()
		test(t, b)
	})
}

func (b *bed) CurrentEpoch(context.Context) (state.Epoch, error) { return b.head.Epoch, b.refusal }
func (b *bed) Head() *state.Head                                 { return &b.head }
func (b *bed) Sync(context.Context) error                        { return nil }
func (b *bed) Life() context.Context                             { return b.life }

func (b *bed) BindWrite(ctx context.Context, _ state.Epoch) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}

func (b *bed) start() (*session.Session, error) {
	return b.Start(b.t.Context(), session.Config{Store: b.store, Follower: b, Log: slog.New(slog.DiscardHandler)}, ttl)
}

// withKey returns a new session that has a key.
func (b *bed) withKey(key string) *session.Session {
	s, err := b.start()
	require.NoError(b.t, err)
	b.put(key, s)
	return s
}

// put binds a key to s, by a commit that the follower has not reached.
func (b *bed) put(key string, s *session.Session) store.Revision {
	txn := store.Txn{Puts: []store.Put{{Key: key, Lease: s.ID()}}}
	done := b.Writing(txn)
	res, err := b.direct.Commit(b.t.Context(), txn)
	require.NoError(b.t, err)
	done(res, nil)
	return res.Revision
}

// delete deletes a key as another client would.
func (b *bed) delete(key string) store.Revision {
	res, err := b.direct.Commit(b.t.Context(), store.Txn{Deletes: []store.Range{{Key: key}}})
	require.NoError(b.t, err)
	return res.Revision
}

// batch returns a batch of one event.
func batch(kv store.KeyValue, deleted bool) store.Batch {
	return store.Batch{Revision: kv.Modified, Events: []store.Event{{KeyValue: kv, Deleted: deleted}}}
}

func (b *bed) has(key string) bool {
	synctest.Wait()
	_, err := b.direct.Commit(b.t.Context(), store.Txn{Guards: []store.Guard{{Key: key, Condition: store.Present}}})
	return err == nil
}

func TestASessionLastsUntilItIsClosed(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s := b.withKey("k")
		time.Sleep(100 * ttl)
		require.NoError(t, b.Check(s))
		require.ErrorContains(t, new(session.Set).Check(s), "another cache")
		require.True(t, b.has("k"))
		require.NoError(t, s.Close())
		require.ErrorIs(t, b.Check(s), store.ErrClosed)
		require.False(t, b.has("k"))
		live, lost := b.Counts()
		require.Zero(t, live)
		require.Zero(t, lost)
	})
}

func TestAnOwnerThatIsCutOffLearnsBeforeItsKeysGo(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s, began := b.withKey("k"), time.Now()
		b.store.Cut()
		<-s.Context().Done()
		require.Equal(t, ttl*9/10, time.Since(began))
		require.ErrorIs(t, s.Err(), session.ErrLost)
		require.True(t, b.has("k"))
	})
}

func TestTheKeysStayUntilTheOwnerHasStopped(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s, stopped := b.withKey("k"), make(chan struct{})
		s.OnEnd(func() { <-stopped })
		require.True(t, s.OnEnd(func() { t.Error("a withdrawn function ran") })())
		require.ErrorContains(t, s.Close(), "OnEnd has not returned")
		require.True(t, b.has("k"))
		close(stopped)
		require.False(t, b.has("k"))
	})
}

func TestARevocationIsRepeatedUntilTheStoreAnswers(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s := b.withKey("k")
		b.store.Cut()
		require.ErrorIs(t, s.Close(), store.ErrUnavailable)
		time.Sleep(ttl / 5)
		require.True(t, b.has("k"))
		b.store.Heal()
		time.Sleep(ttl / 5)
		require.False(t, b.has("k"))
	})
}

func TestClosingTheSetNamesTheKeysThatMayBeLeft(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.withKey("a")
		b.withKey("b")
		b.store.Cut()
		b.stop()
		require.ErrorContains(t, b.Close(), "the keys of 2 sessions")
	})
}

func TestAKeyThatVanishedUnseenEndsOnlyItsSession(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		unseen, seen, kept := b.withKey("unseen"), b.withKey("seen"), b.withKey("kept")
		require.NoError(t, b.Verify(t.Context(), b.store, state.Point{Revision: b.put("last", kept)}))
		b.Apply(batch(store.KeyValue{Key: "seen", Modified: b.delete("seen")}, true))
		require.NoError(t, b.Verify(t.Context(), b.store, state.Point{Revision: b.delete("unseen")}))
		require.ErrorIs(t, unseen.Err(), session.ErrLost)
		require.NoError(t, errors.Join(seen.Err(), kept.Err()))
	})
}

// As on ZooKeeper, or after a restore that lost only commits which the watch had not reached.
func TestASessionClosesThoughItsKeyCameAndWentUnseen(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s := b.withKey("k")
		_, err := b.direct.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: s.ID()})
		require.NoError(t, err)
		require.NoError(t, s.Close())
	})
}

func TestADenialIsNotBelievedWhileTheFollowerShowsAKey(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s := b.withKey("k")
		b.Apply(batch(store.KeyValue{Key: "k", Lease: s.ID(), Modified: 2}, false))
		// The cache's own news does not change what the follower shows.
		b.Writing(store.Txn{Deletes: []store.Range{{Key: "k"}}})(store.Result{}, store.ErrUnknownOutcome)
		_, err := b.direct.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: s.ID()})
		require.NoError(t, err)
		require.ErrorContains(t, s.Close(), "may still exist")
		// What the follower finds after a gap counts, whatever its revision.
		require.NoError(t, b.Verify(t.Context(), memory.New(), state.Point{}))
		require.NoError(t, s.Close())
	})
}

func TestARestoreEndsTheSessionsFromBeforeIt(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		s := b.withKey("k")
		b.LoseBefore(1)
		require.ErrorIs(t, s.Err(), store.ErrRestored)
		_, err := b.start() // the follower still gives the old epoch
		require.ErrorIs(t, err, store.ErrRestored)
	})
}

func TestNoLeaseIsAskedOfARefusedStore(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.refusal = errors.New("not ours")
		_, err := b.start()
		require.ErrorIs(t, err, b.refusal)
		require.Zero(t, b.store.Count(storetest.BeforeLease))
	})
}
