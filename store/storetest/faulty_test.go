package storetest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

var errInjected = errors.New("injected")

func TestFaultyKeepsTheContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) storetest.Backend {
		st := memory.New(memory.WithLimits(store.Limits{MaxOps: 16, MaxBytes: 64 << 10}))
		return storetest.Backend{
			Store:   storetest.Wrap(st),
			Compact: func(_ context.Context, rev store.Revision) error { return st.Compact(rev) },
		}
	})
}

// bubble runs fn under synctest with a memory store and a wrapper around it.
func bubble(t *testing.T, fn func(*testing.T, *memory.Store, *storetest.Faulty)) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		fn(t, st, storetest.Wrap(st))
	})
}

func put(ctx context.Context, st store.Store, key string) error {
	_, err := st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: key}}})
	return err
}

func keys(ctx context.Context, st store.Store) (found []string, _ error) {
	for page, err := range st.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Prefix: true}}}) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			found = append(found, kv.Key)
		}
	}
	return found, nil
}

func holds(t *testing.T, st store.Store, want ...string) {
	t.Helper()
	got, err := keys(t.Context(), st)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// start runs fn until it returns or blocks.
func start(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	synctest.Wait()
	return done
}

func TestGateHoldsOneMatchingCall(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		ctx := t.Context()
		g := f.Hold(storetest.BeforeCommit, func(c storetest.Call) bool { return c.Txn.Puts[0].Key != "a" })
		require.NoError(t, put(ctx, f, "a"))
		done := start(func() error { return put(ctx, f, "b") })
		<-g.Reached()
		require.NoError(t, put(ctx, f, "c"))
		holds(t, st, "a", "c")
		g.Release()
		g.Fail(errInjected)
		require.NoError(t, <-done)
		holds(t, st, "a", "b", "c")
		require.Equal(t, 3, f.Count(storetest.AfterCommit))
	})
}

func TestEachGateTakesItsOwnCall(t *testing.T) {
	bubble(t, func(t *testing.T, _ *memory.Store, f *storetest.Faulty) {
		f.Hold(storetest.BeforeCommit, nil).Release()
		f.Hold(storetest.BeforeCommit, nil).Fail(errInjected)
		require.NoError(t, put(t.Context(), f, "a"))
		require.ErrorIs(t, put(t.Context(), f, "b"), errInjected)
		holds(t, f, "a")
	})
}

func TestReadHeldAfterReadIsOld(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		require.NoError(t, put(t.Context(), st, "a"))
		g := f.Hold(storetest.AfterRead, nil)
		var got []string
		done := start(func() (err error) { got, err = keys(t.Context(), f); return err })
		require.NoError(t, put(t.Context(), st, "b"))
		g.Release()
		require.NoError(t, <-done)
		require.Equal(t, []string{"a"}, got)
	})
}

func TestHeldCallEndsWithItsContext(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		f.Hold(storetest.AfterCommit, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := put(ctx, f, "a")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, store.ErrUnknownOutcome)
		holds(t, st, "a")
	})
}

func TestDropAndCut(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		ctx := t.Context()
		read := func() error { _, err := keys(ctx, f); return err }
		for point, call := range map[storetest.Point]func() error{
			storetest.BeforeRead:   read,
			storetest.AfterRead:    read,
			storetest.BeforeCommit: func() error { return put(ctx, f, "a") },
			storetest.BeforeWatch:  func() error { _, err := f.Watch(ctx, store.WatchRequest{}); return err },
			storetest.BeforeLease: func() error {
				_, err := f.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Second})
				return err
			},
		} {
			before, err := keys(ctx, st)
			require.NoError(t, err)
			f.Drop(point, nil)
			require.ErrorIs(t, call(), store.ErrUnavailable)
			f.Cut()
			require.ErrorIs(t, call(), store.ErrUnavailable)
			holds(t, st, before...)
			f.Heal()
			require.NoError(t, call())
		}
	})
}

func TestLostReplyIsAnUnknownOutcome(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		f.Drop(storetest.AfterCommit, nil)
		dropped := put(t.Context(), f, "a")
		g := f.Hold(storetest.AfterCommit, nil)
		cut := start(func() error { return put(t.Context(), f, "b") })
		f.Cut()
		g.Release()
		for _, err := range []error{dropped, <-cut} {
			require.ErrorIs(t, err, store.ErrUnknownOutcome)
			require.NotErrorIs(t, err, store.ErrUnavailable)
		}
		holds(t, st, "a", "b")
	})
}

func TestDelayAndInterceptLastUntilRemoved(t *testing.T) {
	bubble(t, func(t *testing.T, _ *memory.Store, f *storetest.Faulty) {
		begin := time.Now()
		undelay := f.Delay(storetest.BeforeCommit, time.Minute)
		remove := f.Intercept(func(context.Context, storetest.Call) error { return errInjected })
		require.ErrorIs(t, put(t.Context(), f, "a"), errInjected)
		remove()
		require.NoError(t, put(t.Context(), f, "b"))
		undelay()
		require.NoError(t, put(t.Context(), f, "c"))
		require.Equal(t, 2*time.Minute, time.Since(begin))
		holds(t, f, "b", "c")
	})
}
