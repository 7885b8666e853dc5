package cache

import (
	"context"
	"iter"
	"time"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/store"
)

// A TransitionKind names a change in a cache's state. More kinds may be added.
type TransitionKind string

const (
	// TransitionStale means that Get now fails with [ErrStale].
	TransitionStale TransitionKind = "stale"
	// TransitionReloading means that the watch cannot continue the history that
	// the cache has followed, or that an audit has found wrong entries. All state is
	// about to be replaced.
	TransitionReloading TransitionKind = "reloading"
	// TransitionRestore means that the store has lost history that the cache had
	// seen. A reload follows, unless the cache refuses the store.
	TransitionRestore TransitionKind = "restore"
	// TransitionOffline means that the cache has started without the store; see
	// [WithOfflineStart].
	TransitionOffline TransitionKind = "offline"
	// TransitionRefused means that the store is empty, or is another cluster with other
	// data. The cache keeps what it holds and is stale: Get, writes and new sessions fail with
	// [ErrStale]. It recovers once the store has one of its keys again, as when a backup is
	// restored. To accept the store as it is, open a new cache.
	TransitionRefused TransitionKind = "refused"
	// TransitionRecovered means that the cache is no longer stale, reloading, offline or refusing.
	TransitionRecovered TransitionKind = "recovered"
)

// A Transition is one change in a cache's state.
type Transition struct {
	Kind     TransitionKind
	Time     time.Time
	Revision store.Revision // the cache's, at that time
	Cause    error          // for TransitionRecovered, that of the first trouble
}

func newTransition(t driver.Transition) Transition {
	return Transition{TransitionKind(t.Change), t.Time, t.Revision, t.Cause}
}

// WatchTransitions yields each change in the cache's state. If the cache is in trouble
// when the iteration begins, it starts with the changes that led there. An error is
// always the end: it is ctx's, or [ErrClosed].
//
// The loop's body may call anything, and a slow one delays nobody. If it falls more than
// 16 changes behind, it misses the oldest.
func (c *Cache) WatchTransitions(ctx context.Context) iter.Seq2[Transition, error] {
	return func(yield func(Transition, error) bool) {
		for seen := -1; ctx.Err() == nil; {
			closed := c.life.Err() != nil
			news, total, next := c.follower.TransitionsAfter(seen)
			for _, t := range news {
				if !yield(newTransition(t), nil) {
					return
				}
			}
			seen = total
			if closed {
				yield(Transition{}, ErrClosed)
				return
			}
			select {
			case <-next:
			case <-ctx.Done():
			case <-c.life.Done():
			}
		}
		yield(Transition{}, ctx.Err())
	}
}
