package persist

import (
	"context"
	"errors"
	"hash/crc32"
	"log/slog"
	"slices"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/store"
)

// A Map is what a keeper needs of one, whatever its type.
type Map struct {
	Prefix string
	// Keys returns those that it holds, the most used first.
	Keys func() []string
	// Load loads keys, which may include some that do not belong to it.
	Load func(ctx context.Context, keys []string) error
}

// A KeptMap is a map whose keys a keeper puts in its checkpoints.
type KeptMap struct {
	Map
	keeper     *Keeper
	stopWarmUp context.CancelFunc
	// Guarded by Keeper.mu.
	warm   bool     // it has loaded the checkpoint's keys, so its own can replace them
	closed bool     // and waits for the next checkpoint
	last   []string // its keys when it was closed
}

// maxMaps bounds the maps, closed ones included, whose keys are kept.
const maxMaps = 4096

// AddMap loads the keys that maps on the same prefix held, in the background, and
// keeps m's for the next run. It returns nil if it does neither.
func (k *Keeper) AddMap(m Map) *KeptMap {
	sections := k.find(checkpoint.Map, m.Prefix)
	h := &KeptMap{Map: m, keeper: k, warm: len(sections) == 0}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed || len(k.maps) >= maxMaps {
		return nil
	}
	k.maps[h] = struct{}{}
	life, stop := context.WithCancel(k.driver.Life())
	h.stopWarmUp = stop
	if !h.warm {
		k.goroutines.Go(func() {
			finished := k.warmUp(life, m, sections[0])
			if finished {
				k.mu.Lock()
				defer k.mu.Unlock()
				h.warm = !h.closed
			}
		})
	}
	return h
}

// Close takes the map's last keys for the next checkpoint, so it must come before the
// map itself is closed. It does nothing if h is nil.
func (h *KeptMap) Close() {
	if h == nil {
		return
	}
	h.stopWarmUp()
	k, keys := h.keeper, h.Keys()
	k.mu.Lock()
	defer k.mu.Unlock()
	if !h.closed {
		h.closed, h.last = true, keys
	}
	if !h.warm || len(h.last) == 0 { // it has nothing for the next checkpoint
		delete(k.maps, h)
	}
}

// warmUp loads the keys of a section, one read at a time, until the budget is nearly
// full or the store refuses a read. It reports false if the map or the cache was closed first.
func (k *Keeper) warmUp(life context.Context, m Map, s *section) bool {
	var keys []string
	for page, err := range k.pages(s) {
		if err != nil {
			return true
		}
		for _, kv := range page {
			keys = append(keys, kv.Key[len(m.Prefix):])
		}
	}
	retry := backoff.Reconnect()
	// The first read is of one key, to learn how much room a key takes.
	for n := 1; len(keys) > 0 && n > 0; {
		n = min(n, len(keys))
		before := k.state.BudgetLeft()
		err := k.driver.AwaitServing(life)
		if err == nil {
			err = m.Load(life, keys[:n])
		}
		switch {
		case life.Err() != nil || errors.Is(err, store.ErrClosed):
			return false
		case err == nil:
			left := k.state.BudgetLeft()
			each := max((before-left)/int64(n), 1)
			keys, n = keys[n:], int(min(left/each/2, int64(4*n), 128))
		case errors.Is(err, follow.ErrStale) || driver.MayPass(err):
			_ = retry.Wait(life)
		default:
			k.warn("map is not warmed up", slog.String("map", m.Prefix), slog.Any("cause", err))
			return true
		}
	}
	return true
}

// hotKeys returns the keys of the maps, by prefix, and a function that forgets those of
// closed maps. A prefix is left out while a map on it has not loaded its old keys.
func (k *Keeper) hotKeys() (byPrefix map[string][]string, forget func()) {
	k.mu.Lock()
	var maps []KeptMap
	var closed []*KeptMap
	for h := range k.maps {
		maps = append(maps, *h)
		if h.closed {
			closed = append(closed, h)
		}
	}
	k.mu.Unlock()
	byPrefix = map[string][]string{}
	for _, h := range maps {
		if !h.closed {
			h.last = h.Keys()
		}
		if len(h.last) > 0 {
			byPrefix[h.Prefix] = slices.Concat(byPrefix[h.Prefix], h.last)
		}
	}
	for _, h := range maps {
		if !h.warm {
			delete(byPrefix, h.Prefix)
		}
	}
	return byPrefix, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, h := range closed {
			delete(k.maps, h)
		}
	}
}

// sumOf returns a number that stands for a set of keys, whatever their order.
func sumOf(keys []string) (sum uint32) {
	for _, key := range keys {
		sum += crc32.ChecksumIEEE([]byte(key))
	}
	return sum
}
