package faults_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/storetest"
)

func TestC10_ABumpedRestoreThatKeepsALeaseAndLosesItsKey(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	m := serve(t, member.Config{})
	writer, wire := outsider{t, dial(t, m.Endpoint())}, link(t, m)
	r := open(t, dial(t, wire.Addr()), never)
	register := func(key string, s *cache.Session) {
		require.NoError(t, errOf(r.lazy.Create(ctx, key, "", cache.WithSession(s))))
	}
	kept, err := r.NewSession(ctx, time.Hour)
	require.NoError(t, err)
	lost, err := r.NewSession(ctx, time.Hour)
	require.NoError(t, err)
	register("kept", kept)
	saved := backUp(writer)
	register("lost", lost)

	wire.Cut()
	m.Stop()
	m = restore(t, saved, 1_000_000)
	wire.Switch(m.Endpoint())
	wire.Heal()
	r.converge(outsider{t, dial(t, m.Endpoint())})
	require.NoError(t, r.Sync(ctx))
	require.ErrorIs(t, lost.Err(), cache.ErrSessionLost)
	require.NoError(t, kept.Err())
}

func TestC8_ARestartThatRenewsALostTermsLease(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	m := serve(t, member.Config{})
	st := storetest.Wrap(etcd.New(dial(t, m.Endpoint())))
	c, err := cache.Open(ctx, st, "")
	require.NoError(t, err)
	defer c.Close()
	old, err := election.Lock(ctx, c, "lock/", election.WithTTL(4*time.Second))
	require.NoError(t, err)

	m.Stop()
	<-old.Context().Done()
	require.Error(t, old.Resign())
	revoked := make(chan struct{}, 1)
	st.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Lease.Op == store.Revoke && len(revoked) == 0 {
			revoked <- struct{}{}
		}
		return nil
	})
	<-revoked // while etcd is down, or else an attempt that is under way could be the last
	require.NoError(t, m.Start(ctx))
	term, err := election.Lock(ctx, c, "lock/")
	require.NoError(t, err)
	require.Greater(t, term.Token(), old.Token())
	require.NoError(t, old.Resign())
}
