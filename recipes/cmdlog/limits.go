package cmdlog

import (
	"fmt"

	"github.com/metacache/metacache/cache"
)

// Some stores, such as ZooKeeper, name each key of a prefix delete in one request of
// a bounded size. A compaction that is over the bound would fail, and so would every
// later one, since they have yet more to delete.

// deleteFraming is more than a store adds to each deleted key.
const deleteFraming = 32

// deletableKeys returns how many keys a compaction may delete from the commands,
// and again from the parts. It is -1 if the store has no bound.
func (l *Log[S, C, E]) deletableKeys() int {
	limit := l.c.Limits().MaxDeleteBytes
	if limit == 0 {
		return -1
	}
	keyBytes := len(l.keys.StorePrefix()) + len(position{}.key()) + deleteFraming // no part's key is longer
	return limit / 3 / keyBytes                                                   // the last third is for guards and the snapshot's record
}

// checkLimits returns an error if a segment could grow too long to delete.
func (l *Log[S, C, E]) checkLimits() error {
	if most := l.deletableKeys(); most >= 0 && l.snapshotEvery >= uint64(most) {
		return fmt.Errorf("%w: the store cannot delete %d commands at once, so the log could never be compacted; use WithSnapshotEvery(%d) or less",
			cache.ErrTooLarge, l.snapshotEvery, most-1)
	}
	return nil
}

// deletable returns the leading names under prefix that one compaction can delete.
// The first is always tried.
func (l *Log[S, C, E]) deletable(view cache.View[[]byte], prefix string, names []string) []string {
	left := l.deletableKeys()
	if left < 0 {
		return names
	}
	for i, name := range names {
		left-- // its directory
		for range view.Prefix(prefix + name + "/") {
			left--
		}
		if left < 0 {
			return names[:max(i, 1)]
		}
	}
	return names
}
