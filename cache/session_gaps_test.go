package cache_test

import (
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
				play(t, scene{b, m, s, func(change func()) { missChanges(t, b, c, change) }})
				require.ErrorIs(t, s.Err(), cache.ErrSessionLost)
			})
		})
	}
}
