package cli

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// A wishList is a watcher that passes on what it is asked for.
type wishList struct {
	store.Watcher
	wanted chan store.Revision
}

func (w wishList) Want(rev store.Revision) { w.wanted <- rev }

func TestAQuietWatchIsKeptUpWithTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		result, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "/elsewhere"}}})
		require.NoError(t, err)
		a, w := &app{options: connect.Options{Timeout: time.Second}}, wishList{wanted: make(chan store.Revision, 1)}
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		a.poll(ctx, &place{store: &connect.Store{Store: st}}, w)
		require.Len(t, w.wanted, 1)
		require.Equal(t, result.Revision, <-w.wanted)
	})
}
