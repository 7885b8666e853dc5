package cache

import (
	"context"
	"strconv"

	"golang.org/x/sync/singleflight"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/store"
)

// entries returns the entries of keys, all as of one revision, and loads those
// that the map lacks. The keys stay registered throughout, so neither eviction
// nor a stream of changes can take back what has been gathered.
func (m *Map[T]) entries(ctx context.Context, keys ...string) ([]*core.Entry[T], error) {
	slots, release := m.register(keys...)
	defer release()
	for {
		entries, flights, err := m.gather(ctx, slots)
		if len(flights) == 0 {
			return entries, err
		}
		for _, flight := range flights {
			select {
			case result := <-flight:
				if result.Err != nil {
					return nil, result.Err
				}
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
}

// register makes events for keys fill the map until release is called.
func (m *Map[T]) register(keys ...string) (slots []*core.Slot[T], release func()) {
	mu := &m.c.state.Mu
	slots = make([]*core.Slot[T], len(keys))
	mu.Lock()
	defer mu.Unlock()
	for i, key := range keys {
		slots[i] = m.core.RegisterLocked(key)
	}
	return slots, func() {
		mu.Lock()
		defer mu.Unlock()
		for _, slot := range slots {
			m.core.ReleaseLocked(slot)
		}
	}
}

// gather returns the slots' entries, and a flight for each slot that is empty.
func (m *Map[T]) gather(ctx context.Context, slots []*core.Slot[T]) ([]*core.Entry[T], []<-chan singleflight.Result, error) {
	c := m.c
	entries := make([]*core.Entry[T], len(slots))
	var flights []<-chan singleflight.Result
	var b *load.Batch // one for all new flights, so that they take one round trip
	gaveUp := ctx.Err()
	c.state.Mu.Lock()
	defer c.state.Mu.Unlock()
	if err := m.core.Err(); err != nil {
		return nil, nil, err
	}
	for i, slot := range slots {
		if entries[i] = slot.EntryLocked(); entries[i] != nil {
			continue
		}
		if gaveUp != nil {
			return nil, nil, gaveUp
		}
		flight, isNew := m.core.JoinLocked(slot)
		storeKey := m.core.Prefix() + slot.Key
		leads := false // whether this flight's goroutine sends the read
		if isNew {
			if b == nil {
				b, leads = c.loads.JoinLocked()
			}
			b.Keys = append(b.Keys, store.Range{Key: storeKey})
			c.goroutines.Add(1)
		}
		// singleflight forgets a call some time after its function returns, and
		// would hand a latecomer an old result. So calls are named by flight, and
		// joined under the lock that Land needs: the function runs iff isNew.
		read := b
		flights = append(flights, c.flights.DoChan(strconv.FormatUint(uint64(flight), 36), func() (any, error) {
			defer c.goroutines.Done()
			if leads {
				c.loads.Run(read)
			}
			loaded, err := m.load(read, storeKey)
			m.core.Land(slot, flight, loaded)
			return nil, err
		}))
	}
	return entries, flights, nil
}

// load returns what b read for a key, once the cache has caught up with it. If
// it returns neither that nor an error, the key must be loaded again.
func (m *Map[T]) load(b *load.Batch, storeKey string) (core.Loaded[T], error) {
	c := m.c
	load.GrowStackForCodec(0)
	<-b.Done
	if b.Err != nil {
		c.loadErrors.Add(1)
		return core.Loaded[T]{}, b.Err
	}
	kv, found := b.Found[storeKey]
	kind := follow.WaitEvent
	if !found {
		kv.Key, kind = storeKey, follow.WaitProgress
	}
	loaded := m.core.Loaded(b.At, kv)
	// Close ends this wait through the head.
	switch err := c.follower.Wait(context.Background(), loaded.Due, kind); {
	case err == nil:
		return loaded, nil
	case follow.Restored(err):
		return core.Loaded[T]{}, nil
	default:
		c.loadErrors.Add(1)
		return core.Loaded[T]{}, err
	}
}
