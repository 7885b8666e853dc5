package faults_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/etcd"
)

// A reader is a cache with a map, a mirror and a subscriber, all on prefix.
type reader struct {
	t *testing.T
	*cache.Cache
	lazy   *cache.Map[string]
	mirror *cache.Mirror[string]
	asked  map[string]version // the keys that lazy has loaded

	mu      sync.Mutex
	synced  bool
	folded  map[string]version // the sum of the subscriber's whole transactions
	changes []change           // its events since Synced
}

// open returns a reader that has loaded every key. With never as its staleness
// bound, it learns of changes and faults only from its watch.
func open(t *testing.T, client *clientv3.Client, bound time.Duration) *reader {
	t.Helper()
	c, err := cache.Open(deadline(t), etcd.New(client, etcd.WithTimeout(patience)), prefix, cache.WithMaxStaleness(bound))
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	r := &reader{t: t, Cache: c, asked: map[string]version{}}
	r.lazy, err = cache.NewMap(c, "", cache.String())
	require.NoError(t, err)
	r.mirror, err = cache.NewMirror(deadline(t), c, "", cache.String())
	require.NoError(t, err)

	var subscriber sync.WaitGroup
	subscriber.Go(r.subscribe)
	t.Cleanup(subscriber.Wait)
	r.converge(outsider{t, client})
	return r
}

func (r *reader) subscribe() {
	state := map[string]version{}
	for ev, err := range r.mirror.Watch(r.t.Context()) {
		if err != nil {
			assert.ErrorIs(r.t, err, context.Canceled)
			return
		}
		r.mu.Lock()
		if ev.Kind == cache.Synced {
			r.synced = true
		} else {
			assert.Equal(r.t, state[ev.Key], versionOf(ev.Old), "what %q held before it was %v", ev.Key, ev.Kind)
			if state[ev.Key] = versionOf(ev.New); ev.Kind == cache.Deleted {
				delete(state, ev.Key)
			}
			if r.synced {
				r.changes = append(r.changes, change{ev.Key, ev.Revision, versionOf(ev.New)})
			}
		}
		if ev.Last || ev.Kind == cache.Synced {
			r.folded = maps.Clone(state)
		}
		r.mu.Unlock()
	}
}

func (r *reader) events() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.changes)
}

// converge waits, without prompting the cache, until the subscriber has the
// store's state. The mirror and the map must then have it too.
func (r *reader) converge(truth outsider) {
	r.t.Helper()
	want := truth.dump()
	until(r.t, "the subscriber has the store's state", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.synced && maps.Equal(want, r.folded)
	})

	got := map[string]version{}
	for e, err := range r.mirror.At(r.Snapshot()).All() {
		require.NoError(r.t, err)
		got[e.Key()] = versionOf(e)
	}
	require.Equal(r.t, want, got, "the mirror")

	maps.Copy(r.asked, want)
	ctx := deadline(r.t)
	for key := range r.asked {
		until(r.t, "the cache is fresh", func() bool {
			e, err := r.lazy.Get(ctx, key)
			if errors.Is(err, cache.ErrStale) {
				return false
			}
			if !errors.Is(err, cache.ErrNotFound) {
				require.NoError(r.t, err)
			}
			require.Equal(r.t, want[key], versionOf(e), "%q in the map", key)
			return true
		})
	}
}

// requireUnbroken checks that the cache has followed a single history.
func (r *reader) requireUnbroken() {
	r.t.Helper()
	require.Zero(r.t, r.Stats().Restores, "restores")
	require.Zero(r.t, r.Stats().Reloads, "reloads")
}

func versionOf(e *cache.Entry[string]) version {
	if e == nil {
		return version{}
	}
	return version{e.Value(), e.Created(), e.Modified()}
}
