package cache_test

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// A sloppyStore spoils the next answer of each kind for which it has a function.
type sloppyStore struct {
	store.Store
	batch  atomic.Pointer[func(*store.Batch)] // the next with events
	pages  atomic.Pointer[func(store.Page) []store.Page]
	result atomic.Pointer[func(*store.Result) error]
	lease  atomic.Pointer[func(*store.Lease)]
}

type sloppyWatcher struct {
	store.Watcher
	s *sloppyStore
}

func (s *sloppyStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	return sloppyWatcher{w, s}, err
}

func (w sloppyWatcher) Next() (store.Batch, error) {
	b, err := w.Watcher.Next()
	if len(b.Events) > 0 {
		if spoil := w.s.batch.Swap(nil); spoil != nil {
			(*spoil)(&b)
		}
	}
	return b, err
}

func (s *sloppyStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	spoil := s.pages.Swap(nil)
	if spoil == nil {
		return s.Store.Read(ctx, req)
	}
	return func(yield func(store.Page, error) bool) {
		var whole store.Page
		for page, err := range s.Store.Read(ctx, req) {
			whole = store.Page{Revision: must(page, err).Revision, KVs: append(whole.KVs, page.KVs...)}
		}
		for _, page := range (*spoil)(whole) {
			if !yield(page, nil) {
				return
			}
		}
	}
}

func (s *sloppyStore) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	res, err := s.Store.Commit(ctx, txn)
	if spoil := s.result.Swap(nil); spoil != nil {
		err = (*spoil)(&res)
	}
	return res, err
}

func (s *sloppyStore) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	lease, err := s.Store.Lease(ctx, req)
	if spoil := s.lease.Swap(nil); spoil != nil {
		(*spoil)(&lease)
	}
	return lease, err
}

func TestW10_AFaultyBatchCausesAReloadAndIsLogged(t *testing.T) {
	t.Parallel()
	breaches := map[string]func(*store.Batch){
		"more than one event": func(b *store.Batch) {
			gone := store.Event{KeyValue: store.KeyValue{Key: "/b/k", Modified: b.Revision}, Deleted: true}
			b.Events = append([]store.Event{gone}, b.Events...)
		},
		"after revision":              func(b *store.Batch) { b.Revision = 1 },
		"not a key under":             func(b *store.Batch) { b.Events[0].Key = "/c/k" },
		"from revision":               func(b *store.Batch) { b.Events[0].Modified++ },
		"also has it exist":           func(b *store.Batch) { b.Events[0].Deleted = true },
		"created at 0":                func(b *store.Batch) { b.Events[0].Created = 0 },
		"created at 9999999999999999": func(b *store.Batch) { b.Events[0].Created = 9999999999999999 },
		"that it never showed":        func(b *store.Batch) { b.Events[0].Created = 1 },
		"skipped revision": func(b *store.Batch) {
			b.Events[0].Created = b.Revision
			b.Revision++
			b.Events[0].Modified++
		},
	}
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		for cause, spoil := range breaches {
			b.Put("/b/k", "old")
			st := &sloppyStore{Store: b.Store}
			book, logging := newLogbook()
			c := open(t, st, logging)
			lazy, mirror := newMap(t, c, "", cache.String()), newMirror(t, c, "")
			byValue := cache.NewIndex(mirror, func(e *cache.Entry[string]) []string { return []string{e.Value()} })
			must(lazy.Get(t.Context(), "k"))

			st.batch.Store(&spoil)
			b.Put("/b/k", "new")
			require.NoError(t, c.Sync(t.Context()))
			require.Equal(t, "new", must(lazy.Get(t.Context(), "k")).Value(), cause)
			require.Equal(t, "new", must(mirror.Get(t.Context(), "k")).Value(), cause)
			require.Equal(t, listed(mirror.All()), listed(byValue.Find("new")), cause)
			require.Zero(t, must(c.Audit(t.Context())).Mismatched, cause)
			require.EqualValues(t, 1, c.Stats().Reloads, cause)
			book.expect(t, slog.LevelWarn, cache.TransitionReloading, contract.ErrBreach)
			require.ErrorContains(t, c.Stats().Transitions[0].Cause, cause)
			require.NoError(t, c.Close())
		}
	})
}

func TestW10_AFaultyPageIsAnErrorAndNeverAnAnswer(t *testing.T) {
	one := func(edit func(*store.Page)) func(store.Page) []store.Page {
		return func(p store.Page) []store.Page { edit(&p); return []store.Page{p} }
	}
	b, ctx := testbed.Memory(t), t.Context()
	b.Put("/b/a", "")
	b.Put("/b/b", "")
	st := &sloppyStore{Store: b.Store}
	c := open(t, st, cache.WithMaxStaleness(time.Hour))
	lazy := newMap(t, c, "", cache.String())
	for name, spoil := range map[string]func(store.Page) []store.Page{
		"no page":        func(store.Page) []store.Page { return nil },
		"a page twice":   func(p store.Page) []store.Page { return []store.Page{p, p} },
		"two revisions":  func(p store.Page) []store.Page { return []store.Page{p, {Revision: p.Revision + 1}} },
		"no revision":    one(func(p *store.Page) { p.Revision = 0 }),
		"out of order":   one(func(p *store.Page) { slices.Reverse(p.KVs) }),
		"another key":    one(func(p *store.Page) { p.KVs[1].Key = "/c" }),
		"never created":  one(func(p *store.Page) { p.KVs[0].Created = 0 }),
		"a future write": one(func(p *store.Page) { p.KVs[0].Modified = p.Revision + 1 }),
	} {
		st.pages.Store(&spoil)
		require.ErrorIs(t, errOf(lazy.GetMany(ctx, "a", "b")), contract.ErrBreach, name)
		st.pages.Store(&spoil)
		require.ErrorIs(t, errOf(cache.NewMirror(ctx, c, "", cache.String())), contract.ErrBreach, name)
	}
	require.NotContains(t, must(lazy.GetMany(ctx, "a", "b")), nil)
	require.Zero(t, c.Stats().Restores)
}

func TestW10_AFaultyReplyToAWriteOrALeaseIsAnError(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	st := &sloppyStore{Store: b.Store}
	c := open(t, st)
	m := newMap(t, c, "", cache.String())
	for name, spoil := range map[string]func(*store.Result) error{
		"no revision":       func(r *store.Result) error { r.Revision = 0; return nil },
		"no description":    func(r *store.Result) error { r.Described = nil; return nil },
		"an absent key put": func(r *store.Result) error { r.Described[0] = store.KeyValue{}; return nil },
	} {
		st.result.Store(&spoil)
		err := errOf(m.Put(ctx, "k", name))
		require.ErrorIs(t, err, contract.ErrBreach, name)
		require.ErrorIs(t, err, cache.ErrUnknownOutcome, name)
	}
	for _, failed := range [][]int{nil, {1}, {-1}} {
		st.result.Store(new(func(*store.Result) error { return &store.ConflictError{Failed: failed, Revision: 1} }))
		require.ErrorIs(t, errOf(m.Create(ctx, "k", "")), contract.ErrBreach)
	}
	for _, spoil := range []func(*store.Lease){func(l *store.Lease) { l.ID = 0 }, func(l *store.Lease) { l.TTL = 0 }} {
		st.lease.Store(&spoil)
		require.ErrorIs(t, errOf(c.NewSession(ctx, time.Minute)), contract.ErrBreach)
	}
	require.Zero(t, c.Stats().Restores)
}
