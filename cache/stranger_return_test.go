package cache_test

import (
	"context"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// A largeStore takes a minute over each read of a whole prefix with its values.
type largeStore struct{ store.Store }

func (s largeStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	if req.Ranges[0].Prefix && !req.KeysOnly {
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done(): // which the store reports
		}
	}
	return s.Store.Read(ctx, req)
}

// refusing returns a mirror of ours, whose cache has been led to another store and has refused it.
func refusing(t *testing.T, ours store.Store) (*address, *cache.Cache, *cache.Mirror[string]) {
	st := newAddress(ours, "first")
	c := open(t, st)
	m := newMirror(t, c, "")
	st.moveTo(memory.New(), "second")
	time.Sleep(time.Minute)
	requireRefused(t, c, m, 5)
	return st, c, m
}

func TestW11_ARefusalEndsHoweverLongTheReloadTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours := history(5)
		st, c, m := refusing(t, ours)
		reloads := c.Stats().Reloads
		st.moveTo(largeStore{ours}, "first")
		time.Sleep(2 * time.Minute)
		require.NoError(t, c.Stats().Err)
		require.Equal(t, reloads+1, c.Stats().Reloads)
		require.Equal(t, "old", must(m.Get(t.Context(), "k0001")).Value())
	})
}

func TestW11_ARefusalEndsThoughTheWatchStaysOnTheOtherStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours := history(5)
		st, _, m := refusing(t, ours)
		st.mu.Lock()
		st.to, st.cluster = largeStore{ours}, "first"
		st.mu.Unlock()
		time.Sleep(2 * time.Minute)
		require.Equal(t, "old", must(m.Get(t.Context(), "k0001")).Value())
	})
}
