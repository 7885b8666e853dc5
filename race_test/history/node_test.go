package history_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
)

const (
	prefix = "/h/"
	budget = 6 << 10 // about half of the keys
)

var (
	halves = [2][]string{
		{"a0", "a1", "a2", "a3", "a4", "a5", "a6/0", "a6/1", "a7/0", "a7/1"},
		{"b0", "b1", "b2", "b3", "b4", "b5", "b6/0", "b6/1", "b7/0", "b7/1"},
	}
	keys = slices.Concat(halves[:]...)
	// directories are the prefixes that can be scanned and deleted.
	directories = []string{"a6/", "a7/", "b6/", "b7/"}
)

// under returns those of keys that have a prefix.
func under(prefix string, keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// A mark is a revision that only rises.
type mark struct{ rev atomic.Int64 }

func (m *mark) get() revision { return revision(m.rev.Load()) }

func (m *mark) raise(to revision) {
	for old := m.get(); old < to && !m.rev.CompareAndSwap(int64(old), int64(to)); {
		old = m.get()
	}
}

// A node is a cache with a client of its own, a map of all keys, and an indexed
// mirror of each half of them.
type node struct {
	id          int
	dir         string // of its checkpoint
	store       store.Store
	links       [members]*proxy.Proxy
	cache       *cache.Cache
	all         *cache.Map[string]
	grouped     *cache.Map[string] // of all keys too, with group commit
	mirrors     [2]*cache.Mirror[string]
	indexes     [2]*cache.Index[string]
	subscribers []*subscriber
	subscribed  sync.WaitGroup
	claimant    *claimant

	evictions, reloads, audited uint64 // of its earlier caches
	restores                    uint64 // that its cache has counted, on meeting other stores

	// One worker at a time uses these. A session may last for several rounds.
	session *cache.Session
	tenure  tenure

	written, shown, synced mark // see floors
}

func startNode(t *testing.T, b backend, id int) *node {
	n := &node{id: id, dir: t.TempDir()}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	n.store = b.connect(n)
	n.claimant = startClaimant(ctx, t, n.store)
	t.Cleanup(n.close)
	n.open(t)
	return n
}

// open starts the node's cache, from its checkpoint if it has one.
func (n *node) open(t *testing.T, opts ...cache.Option) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var err error
	n.cache, err = cache.Open(ctx, n.store, prefix, append(opts, cache.WithCheckpoint(n.dir),
		cache.WithMaxBytes(budget), cache.WithMaxStaleness(staleness), cache.WithSubscriberBuffer(32<<10))...)
	require.NoError(t, err)
	subscribe := func(f feed, events iter.Seq2[cache.Event[string], error]) {
		sub := &subscriber{feed: f}
		n.subscribers = append(n.subscribers, sub)
		n.subscribed.Go(func() { sub.follow(n.cache, events) })
	}

	n.grouped, err = cache.NewMap(n.cache, "", cache.String(), cache.WithGroupCommit())
	require.NoError(t, err)
	n.all, err = cache.NewMap(n.cache, "", cache.String())
	require.NoError(t, err)
	subscribe(feed{name: fmt.Sprintf("cache %d's map", n.id), keys: keys}, n.all.Watch(t.Context()))
	subscribe(feed{name: fmt.Sprintf("cache %d's anchor", n.id), keys: []string{anchor}, mirror: true}, mirrorAnchor(ctx, t, n.cache).Watch(t.Context()))
	for i, half := range halves {
		n.mirrors[i], err = cache.NewMirror(ctx, n.cache, "", cache.String(),
			cache.WithKeyFilter(func(key string) bool { return slices.Contains(half, key) }))
		require.NoError(t, err)
		n.indexes[i] = cache.NewIndex(n.mirrors[i], func(e *cache.Entry[string]) []string { return versionOf(e).terms() })
		subscribe(feed{name: fmt.Sprintf("cache %d's mirror %d", n.id, i), keys: half, mirror: true}, n.mirrors[i].Watch(t.Context()))
	}
}

func (n *node) close() {
	if n.cache != nil {
		n.cache.Close()
	}
	n.subscribed.Wait()
}

func (n *node) mirrorOf(key string) *cache.Mirror[string] { return n.mirrors[key[0]-'a'] }

func (n *node) owed() floors { return floors{n.written.get(), n.shown.get(), n.synced.get()} }

// A subscriber notes its events for as long as the run lasts.
type subscriber struct {
	reached mark

	mu   sync.Mutex
	feed feed
	err  error
}

func (s *subscriber) follow(c *cache.Cache, events iter.Seq2[cache.Event[string], error]) {
	count := 0
	for ev, err := range events {
		d := delivery{ev.Kind, ev.Key, versionOf(ev.Old), versionOf(ev.New), ev.Revision, ev.Last, c.Revision()}
		s.mu.Lock()
		if s.err = err; err == nil {
			s.feed.deliveries = append(s.feed.deliveries, d)
		}
		s.mu.Unlock()
		if ev.Last {
			s.reached.raise(ev.Revision)
		}
		if count++; count%200 == 0 { // long enough to overflow the buffer
			time.Sleep(40 * time.Millisecond)
		}
	}
}

// take returns the events since the last call, and the error that ended them.
func (s *subscriber) take() (feed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.feed
	s.feed.deliveries = nil
	return f, s.err
}
