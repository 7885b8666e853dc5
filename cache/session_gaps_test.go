package cache_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// Another client's deletion in a gap stands for a restore with a bump, since they look the same.
func TestC10_AnOwnWriteHidesNoLoss(t *testing.T) {
	type scene struct {
		*testbed.Bed
		c   *cache.Cache
		m   *cache.Map[string]
		s   *cache.Session
		gap func(change func())
	}
	put := func(t *testing.T, x scene) error {
		return errOf(x.m.Put(t.Context(), "k", "", cache.WithSession(x.s)))
	}
	for name, play := range map[string]func(*testing.T, scene){
		"a put whose answer was lost in an earlier gap": func(t *testing.T, x scene) {
			x.gap(func() {
				x.Store.Drop(storetest.AfterCommit, nil)
				require.ErrorIs(t, put(t, x), cache.ErrUnknownOutcome)
			})
			require.NoError(t, x.s.Err())
			x.gap(func() { x.Delete("/b/k") })
		},
		"a deletion with an unknown outcome, which did not happen": func(t *testing.T, x scene) {
			require.NoError(t, put(t, x))
			x.Store.Hold(storetest.BeforeCommit, nil).Fail(store.ErrUnknownOutcome)
			require.ErrorIs(t, errOf(x.m.Delete(t.Context(), "k")), cache.ErrUnknownOutcome)
			x.gap(func() {})
			require.NoError(t, x.s.Err())
			x.gap(func() { x.Delete("/b/k") })
		},
		"a deletion that did not happen, then a reload and no Sync": func(t *testing.T, x scene) {
			require.NoError(t, put(t, x))
			x.Store.Hold(storetest.BeforeCommit, nil).Fail(store.ErrUnknownOutcome)
			require.ErrorIs(t, errOf(x.m.Delete(t.Context(), "k")), cache.ErrUnknownOutcome)
			holdReload(x.Bed).Release()
			synctest.Wait()
			require.NoError(t, x.s.Err())
			x.gap(func() { x.Delete("/b/k") })
		},
		"a move with an unknown outcome, to a session that lives": func(t *testing.T, x scene) {
			require.NoError(t, put(t, x))
			to := cache.WithSession(must(x.c.NewSession(t.Context(), time.Hour)))
			x.gap(func() {
				x.Store.Drop(storetest.AfterCommit, nil)
				require.ErrorIs(t, errOf(x.m.Put(t.Context(), "k", "", to)), cache.ErrUnknownOutcome)
				x.Delete("/b/k")
			})
		},
		"a deletion in flight, which then fails": func(t *testing.T, x scene) {
			require.NoError(t, put(t, x))
			held, sent := cache.IfHeld(must(x.m.Get(t.Context(), "k"))), x.Store.Hold(storetest.BeforeCommit, nil)
			deletion := testbed.Go(func() (struct{}, error) { return struct{}{}, errOf(x.m.Delete(t.Context(), "k", held)) })
			<-sent.Reached()
			x.gap(func() { x.Delete("/b/k") })
			require.NoError(t, x.s.Err())
			sent.Release()
			require.ErrorIs(t, errOf(deletion()), cache.ErrConflict)
		},
		"a put that a restore takes back before the watch has it": func(t *testing.T, x scene) {
			slow := x.Store.Hold(storetest.BeforeBatch, func(c storetest.Call) bool { return len(c.Batch.Events) > 0 })
			x.Put("/b/tick", "")
			<-slow.Reached()
			restore := x.Backup()
			putting := testbed.Go(func() (struct{}, error) { return struct{}{}, put(t, x) })
			synctest.Wait()
			restore()
			x.Put("/b/tick", "")
			slow.Release()
			require.NoError(t, errOf(putting()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbed.Memory(t)
				c, m := stringMap(t, b)
				s := must(c.NewSession(t.Context(), time.Hour))
				play(t, scene{b, c, m, s, func(change func()) { missChanges(t, b, c, change) }})
				require.ErrorIs(t, s.Err(), cache.ErrSessionLost)
			})
		})
	}
}

func TestASessionOutlivesTheOneThatItMayHaveGivenAKeyTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c, m := stringMap(t, b)
		from, to := must(c.NewSession(ctx, time.Hour)), must(c.NewSession(ctx, 3*time.Second))
		must(m.Put(ctx, "k", "", cache.WithSession(from)))
		missChanges(t, b, c, func() {
			b.Store.Drop(storetest.AfterCommit, nil)
			require.ErrorIs(t, errOf(m.Put(ctx, "k", "", cache.WithSession(to))), cache.ErrUnknownOutcome)
			must(b.Store.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: to.ID()}))
			<-to.Context().Done()
		})
		require.NoError(t, from.Err())
	})
}

func TestASessionOutlivesAnOwnWriteThatItsPutOvertook(t *testing.T) {
	for name, free := range map[string]func(*cache.Tx, *cache.Map[string]) error{
		"Put":          func(tx *cache.Tx, m *cache.Map[string]) error { return m.In(tx).Put("d/k", "") },
		"DeletePrefix": func(tx *cache.Tx, _ *cache.Map[string]) error { return tx.DeletePrefix("d/") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, ctx := testbed.Memory(t), t.Context()
				c, m := stringMap(t, b)
				s, results := must(c.NewSession(ctx, time.Hour)), make(chan error)
				missChanges(t, b, c, func() {
					sent := b.Store.Hold(storetest.BeforeCommit, nil)
					go func() { results <- errOf(c.Txn(ctx, func(tx *cache.Tx) error { return free(tx, m) })) }()
					<-sent.Reached()
					go func() { results <- errOf(m.Put(ctx, "d/k", "", cache.WithSession(s))) }()
					synctest.Wait()
					require.Equal(t, s.ID(), owners(b)["d/k"])
					sent.Release()
					synctest.Wait()
				})
				require.NoError(t, errors.Join(<-results, <-results, s.Err()))
				require.Zero(t, owners(b)["d/k"])
			})
		})
	}
}
