package zookeeper_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

// A lossyStore's watches drop the events of the keys that end in "lost".
type lossyStore struct{ store.Store }

type lossyWatcher struct{ store.Watcher }

func (s lossyStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	return lossyWatcher{w}, err
}

func (w lossyWatcher) Next() (store.Batch, error) {
	b, err := w.Watcher.Next()
	b.Events = slices.DeleteFunc(b.Events, func(ev store.Event) bool { return strings.HasSuffix(ev.Key, "lost") })
	return b, err
}

// The keys fill several slices, and have directories between them, which are no keys.
func TestP6_TheAuditRepairsADroppedEventAndNothingElse(t *testing.T) {
	b := newBed(t)
	writer := b.open(b.store())
	tables := b.mirror(writer, "")
	var keys []string
	for i := range 600 {
		keys = append(keys, fmt.Sprintf("db%d/table%d", i%7, i))
	}
	require.NoError(t, cache.Bulk(b.ctx, writer, keys, func(tx *cache.Tx, key string) error { return tables.In(tx).Put(key, "") }))

	c := b.open(lossyStore{b.store()}, cache.WithMaxStaleness(300*time.Millisecond))
	for ev, err := range b.mirror(c, "").WatchKey(b.ctx, "db6/lost") {
		require.NoError(t, err)
		if ev.Kind != cache.Synced {
			require.Equal(t, "new", ev.New.Value())
			break
		}
		must(tables.Put(b.ctx, "db6/lost", "new"))
	}
	stats := c.Stats()
	require.Equal(t, []uint64{1, 1, 0}, []uint64{stats.Mismatched, stats.Reloads, stats.Restores})
}
