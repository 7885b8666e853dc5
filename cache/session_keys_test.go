package cache_test

import (
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func exclaim(v string) (string, error) { return v + "!", nil }

func TestX4_ATransactionsSessionLeavesEditedKeysAsTheyAre(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		s, other := must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute))
		for _, key := range []string{"updated", "upserted", "unchanged", "put", "read and put", "named"} {
			must(m.Put(ctx, key, ""))
		}
		must(m.Put(ctx, "another's", "", cache.WithSession(other)))
		must(c.Txn(ctx, func(tx *cache.Tx) error {
			in, upsert := m.In(tx), func(v string, _ bool) (string, error) { return exclaim(v) }
			must(in.Get("read and put"))
			for _, err := range []error{
				in.Update("updated", exclaim), in.Upsert("upserted", upsert), in.Update("another's", exclaim),
				in.Update("unchanged", func(v string) (string, error) { return v, nil }),
				in.Put("put", ""), in.Put("read and put", ""), in.Create("created", ""), in.Upsert("absent", upsert),
				in.Update("created", exclaim), in.Update("named", exclaim, cache.WithSession(s)),
			} {
				require.NoError(t, err)
			}
			return nil
		}, cache.WithSession(s)))
		require.Len(t, b.Dump("/b/"), 9)
		require.NoError(t, s.Close())
		require.Equal(t, map[string]cache.SessionID{"updated": 0, "upserted": 0, "unchanged": 0, "another's": other.ID()}, owners(b))
	})
}

func owners(b *testbed.Bed) map[string]cache.SessionID {
	all := map[string]cache.SessionID{}
	for key, kv := range b.Dump("/b/") {
		all[key[len("/b/"):]] = kv.Lease
	}
	return all
}

func TestX5_APutDoesNotInheritTheSessionOfAnEarlierWrite(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		s, earlier := must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute))
		must(m.Put(ctx, "updated", ""))
		guarded := must(m.Put(ctx, "guarded", ""))
		must(m.Put(ctx, "read", "", cache.WithSession(earlier)))
		must(c.Txn(ctx, func(tx *cache.Tx) error {
			in, bound := m.In(tx), cache.WithSession(s)
			for _, err := range []error{
				in.Put("put", "", bound), in.Create("created", "", bound), in.Update("updated", exclaim, bound),
				errOf(in.Get("read")), in.Put("read", "", bound), in.Put("read back", "", bound), errOf(in.Get("read back")),
			} {
				require.NoError(t, err)
			}
			require.ErrorIs(t, in.Create("put", ""), cache.ErrExists)
			require.NoError(t, errors.Join(in.Put("guarded", "", bound), in.Put("guarded", "last", cache.IfUnchanged(guarded))))
			for _, key := range []string{"put", "created", "updated", "read", "read back"} {
				require.NoError(t, in.Put(key, "last"))
			}
			return nil
		}))
		require.Equal(t, map[string]cache.SessionID{"guarded": 0, "put": 0, "created": 0, "updated": 0, "read": earlier.ID(), "read back": s.ID()}, owners(b))
	})
}

// holdReload breaks the cache's watch, and returns the gate at which the next one waits.
func holdReload(b *testbed.Bed) *storetest.Gate {
	reopening := b.Store.Hold(storetest.BeforeWatch, nil)
	b.Store.Hold(storetest.BeforeBatch, nil).Fail(store.ErrCompacted)
	b.Put("/b/tick", "")
	<-reopening.Reached()
	return reopening
}

// missChanges runs change while the cache's watch is broken, so that the cache
// learns of it by a reload, as it does of a restore with a revision bump.
func missChanges(t *testing.T, b *testbed.Bed, c *cache.Cache, change func()) {
	t.Helper()
	reloads := c.Stats().Reloads
	reopening := holdReload(b)
	change()
	reopening.Release()
	require.NoError(t, c.Sync(t.Context()))
	require.Equal(t, reloads+1, c.Stats().Reloads)
}

func TestC10_ASessionEndsIfAKeyOfItsVanishesUnseen(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		sessions := map[string]*cache.Session{}
		for _, key := range []string{"gone", "unbound", "intact", "seen gone", "seen unbound", "own delete", "own drop/k"} {
			sessions[key] = must(c.NewSession(ctx, time.Hour))
			must(m.Create(ctx, key, "", cache.WithSession(sessions[key])))
		}
		b.Delete("/b/seen gone")
		b.Put("/b/seen unbound", "")
		require.NoError(t, c.Sync(ctx))

		var own func() (cache.Revision, error)
		missChanges(t, b, c, func() {
			b.Delete("/b/gone")
			b.Put("/b/unbound", "")
			b.Commit(store.Txn{Puts: []store.Put{{Key: "/b/intact", Value: []byte("new"), Lease: sessions["intact"].ID()}}})
			committed := b.Store.Hold(storetest.AfterCommit, nil)
			own = testbed.Go(func() (cache.Revision, error) {
				return c.Txn(ctx, func(tx *cache.Tx) error {
					if err := m.In(tx).Delete("own delete"); err != nil {
						return err
					}
					return tx.DeletePrefix("own drop/")
				})
			})
			<-committed.Reached()
			committed.Release()
		})
		must(own())
		for key, s := range sessions {
			if key == "gone" || key == "unbound" {
				require.ErrorIs(t, s.Err(), cache.ErrSessionLost, key)
				require.ErrorContains(t, s.Err(), key)
			} else {
				require.NoError(t, s.Err(), key)
			}
		}
	})
}

func TestC10_AKeyThatTheWatchNeverShowedCountsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c, m := stringMap(t, b)
		s := must(c.NewSession(ctx, time.Hour))
		missChanges(t, b, c, func() {
			require.ErrorAs(t, errOf(m.Create(ctx, "k", "", cache.WithSession(s))), new(*cache.CommittedError))
			b.Delete("/b/k")
		})
		require.ErrorIs(t, s.Err(), cache.ErrSessionLost)
	})
}

func TestC8_ClosingSaysIfKeysAreLeftAndTheCacheKeepsTrying(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		first, second := must(c.NewSession(ctx, time.Hour)), must(c.NewSession(ctx, time.Hour))
		must(m.Create(ctx, "first", "", cache.WithSession(first)))
		must(m.Create(ctx, "second", "", cache.WithSession(second)))
		next := pull(t, m.Watch(ctx))
		next(1)

		b.Store.Cut()
		require.ErrorIs(t, first.Close(), cache.ErrUnavailable)
		b.Store.Heal()
		require.Equal(t, "first", next(1)[0].Key)
		require.NoError(t, first.Close())

		b.Store.Cut()
		require.ErrorIs(t, c.Close(), cache.ErrUnavailable)
		require.ErrorContains(t, c.Close(), "1 sessions")
		require.Error(t, second.Close())
		b.Store.Heal()
		require.NoError(t, second.Close())
		require.Empty(t, owners(b))
	})
}

func TestALostSessionIsLoggedOnceAndItsOwnerHasTimeToStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		book, logging := newLogbook()
		c, m := stringMap(t, b, logging, cache.WithMaxStaleness(time.Hour))
		require.NoError(t, must(c.NewSession(ctx, time.Minute)).Close())
		s := must(c.NewSession(ctx, 100*time.Second))
		must(m.Create(ctx, "k", "", cache.WithSession(s)))
		b.Cut()
		<-s.Context().Done()
		must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Renew, ID: s.ID()})) // as a restart of etcd does
		b.Heal()
		time.Sleep(10*time.Second - time.Nanosecond)
		require.Len(t, owners(b), 1)
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		require.Empty(t, owners(b))

		require.NoError(t, s.Close())
		require.NoError(t, c.Close())
		require.Len(t, book, 1)
		r := <-book
		require.Equal(t, "session is lost", r.Message)
		attrs := map[string]slog.Value{}
		for a := range r.Attrs {
			attrs[a.Key] = a.Value
		}
		require.Contains(t, attrs["cause"].String(), "not renewed in time")
	})
}

func TestIfHeldFollowsTheSessionAndNotTheValue(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		s, other := must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute))
		for name, lose := range map[string]func(){
			"unbound":   func() { b.Put("/b/k", "") },
			"taken":     func() { must(m.Put(ctx, "k", "", cache.WithSession(other))) },
			"recreated": func() { must(m.Delete(ctx, "k")); must(m.Put(ctx, "k", "", cache.WithSession(s))) },
		} {
			held := cache.IfHeld(must(m.Put(ctx, "k", "", cache.WithSession(s))))
			must(m.Update(ctx, "k", exclaim, held))
			must(m.Create(ctx, name, "", held))
			require.ErrorIs(t, errOf(m.Create(ctx, name, "", held)), cache.ErrExists)
			lose()
			require.ErrorIs(t, errOf(m.Delete(ctx, name, held)), cache.ErrConflict, name)
		}
		require.ErrorContains(t, errOf(m.Put(ctx, "k", "", cache.IfHeld(must(m.Put(ctx, "durable", ""))))), "no session")
	})
}

func TestC11_ATakeoverFencesTheOldInstance(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		oldCache, oldBrokers := stringMap(t, b)
		oldSession := must(oldCache.NewSession(ctx, time.Hour))
		oldEntry := must(oldBrokers.Create(ctx, "b1", "old", cache.WithSession(oldSession)))

		c, brokers := stringMap(t, b)
		s, lastID, addr := must(c.NewSession(ctx, time.Hour)), oldSession.ID(), "new"
		_, err := brokers.Create(ctx, "b1", addr, cache.WithSession(s))
		if errors.Is(err, cache.ErrExists) {
			if old := must(brokers.Get(ctx, "b1")); old.Session() == lastID {
				must(brokers.Delete(ctx, "b1", cache.IfUnchanged(old)))
				_, err = brokers.Create(ctx, "b1", addr, cache.WithSession(s))
			}
		}
		require.NoError(t, err)

		require.ErrorIs(t, errOf(oldBrokers.Delete(ctx, "b1", cache.IfAlive(oldEntry))), cache.ErrConflict)
		require.NoError(t, oldSession.Close())
		require.Equal(t, map[string]cache.SessionID{"b1": s.ID()}, owners(b))
	})
}

// Events from before a restore may still wait in the backlog. Their revisions must not
// hide the lower ones that the same key gets afterwards.
func TestASessionsKeyIsTrackedThoughALostHistoryHadIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c, m := stringMap(t, b)
		decoding := make(chan struct{})
		must(cache.NewMirror(ctx, c, "slow/", cache.Codec[string](funcCodec{func(_, _ string) error { <-decoding; return nil }})))
		old, restore := must(c.NewSession(ctx, time.Hour)), b.Backup()
		for range 10 {
			b.Put("/b/filler", "")
		}
		b.Put("/b/slow/k", "")
		synctest.Wait()
		b.Commit(store.Txn{Puts: []store.Put{{Key: "/b/k", Lease: old.ID()}}})
		synctest.Wait()
		restore()
		synctest.Wait()
		require.ErrorIs(t, old.Err(), cache.ErrRestored)
		close(decoding)

		s := must(c.NewSession(ctx, time.Hour))
		must(m.Create(ctx, "k", "", cache.WithSession(s)))
		missChanges(t, b, c, func() { b.Delete("/b/k") })
		require.ErrorIs(t, s.Err(), cache.ErrSessionLost)
	})
}
