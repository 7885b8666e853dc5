package cache

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// Watch yields the collection's events, in the store's order, from when the
// iteration begins. For a mirror they start with its current state; for both
// kinds [Synced] then marks the start of the changes. An error is always the
// end: it is ctx's, [ErrClosed], or a mirror's [ErrTooLarge]. An outage is not one.
//
// The loop's body runs on the caller's goroutine, and may call anything. Reads
// there see at least the event. A slow loop delays nobody: past the limit of
// [WithSubscriberBuffer], and after a reload, a mirror's subscriber gets the
// difference from what it last saw as one transaction, and a map's gets [Missed].
func (col *collection[T]) Watch(ctx context.Context) iter.Seq2[Event[T], error] {
	return col.watch(ctx, feed.Topic{})
}

// WatchKey is Watch for one key. Changes to other keys cost its subscriber nothing.
func (col *collection[T]) WatchKey(ctx context.Context, key string) iter.Seq2[Event[T], error] {
	if err := col.checkKey(key); err != nil {
		return failed[Event[T]](keyError("watch", key, err))
	}
	return col.watch(ctx, feed.KeyTopic(strings.Clone(key)))
}

// failed returns an iteration that yields only err.
func failed[V any](err error) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) { yield(*new(V), err) }
}

func (col *collection[T]) watch(ctx context.Context, topic feed.Topic) iter.Seq2[Event[T], error] {
	return func(yield func(Event[T], error) bool) {
		for change, err := range col.c.watch(ctx, topic, false, col) {
			if err != nil {
				yield(Event[T]{}, err)
				return
			}
			for ev := range col.Events(change) {
				if ctx.Err() != nil || col.events.Err() != nil {
					break // the outer loop says why
				}
				if !yield(ev, nil) {
					return
				}
			}
		}
	}
}

// A Collection is a *[Map] or a *[Mirror] of any type.
type Collection interface {
	subscribable() (*Cache, feed.Source)
}

func (col *collection[T]) subscribable() (*Cache, feed.Source) { return col.c, col.events }

// An eventSource is the state of a map or a mirror.
type eventSource[T any] interface {
	feed.Source
	Events(*feed.Delivery) iter.Seq[state.Event[T]]
}

// A Change is one transaction as a subscriber of several collections sees it.
// Pass it to each collection's Events method.
type Change struct {
	state    *state.State
	delivery *feed.Delivery
}

// Revision returns the revision that the change leads to.
func (ch Change) Revision() store.Revision {
	if ch.delivery == nil {
		return 0
	}
	return ch.delivery.Revision
}

// Snapshot returns the watched mirrors, and no others, as the change left them.
func (ch Change) Snapshot() Snapshot {
	if ch.delivery == nil {
		return Snapshot{}
	}
	return Snapshot{ch.state.SnapshotAfter(ch.delivery)}
}

// Watch follows several of the cache's collections in one ordered stream, with a
// Change for each transaction that touches any. The first has the mirrors'
// current state. Otherwise it behaves as [Mirror.Watch] does.
func (c *Cache) Watch(ctx context.Context, collections ...Collection) iter.Seq2[Change, error] {
	return c.watch(ctx, feed.Topic{}, true, collections...)
}

// watch is Watch. snapshots says whether the caller may use Change.Snapshot.
func (c *Cache) watch(ctx context.Context, topic feed.Topic, snapshots bool, collections ...Collection) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		sub, err := c.subscribe(topic, snapshots, collections)
		if err == nil {
			defer sub.Close()
		}
		for err == nil {
			var delivery *feed.Delivery
			delivery, err = sub.Await(ctx)
			if err == nil && !yield(Change{c.state, delivery}, nil) {
				return
			}
		}
		yield(Change{}, fmt.Errorf("cache: watch: %w", err))
	}
}

func (c *Cache) subscribe(topic feed.Topic, snapshots bool, collections []Collection) (*feed.Subscription, error) {
	if len(collections) == 0 {
		return nil, errors.New("no collection is given")
	}
	sources := make([]feed.Source, len(collections))
	for i, col := range collections {
		if isNil(col) {
			return nil, errors.New("a collection is nil")
		}
		var owner *Cache
		owner, sources[i] = col.subscribable()
		if owner != c {
			return nil, errOtherCache
		}
	}
	return c.state.Subscribe(topic, snapshots, sources...)
}

// Events yields what a change from [Cache.Watch] did to this collection, which
// may be nothing.
func (col *collection[T]) Events(ch Change) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		if ch.delivery == nil {
			return
		}
		var held Event[T] // until it is known whether it is the last
		for ev := range col.events.Events(ch.delivery) {
			if held.Kind != 0 && !yield(held) {
				return
			}
			held = newEvent(ev, ch.delivery.Revision)
		}
		held.Last = true
		if held.Kind != 0 {
			yield(held)
		}
	}
}
