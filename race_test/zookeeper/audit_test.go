package zookeeper_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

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

	lossy := testbed.Lying(b.store(), func(ev *store.Event) bool { return !strings.HasSuffix(ev.Key, "lost") })
	c := b.open(lossy, cache.WithMaxStaleness(300*time.Millisecond))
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
