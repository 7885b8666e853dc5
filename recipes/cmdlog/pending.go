package cmdlog

import (
	"errors"
	"fmt"
	"iter"

	"github.com/metacache/metacache/cache"
)

// Pending returns how many effects are not yet recorded as done, as far as the
// cache has seen. While the cache is stale, it returns the last count known
// together with [cache.ErrStale].
func (l *Log[S, C, E]) Pending() (int, error) {
	n := 0
	for b, err := range backlog(l.keys.At(l.c.Snapshot())) {
		if err != nil {
			return 0, l.wrap("count the effects of", err)
		}
		n += len(b.Effects) - int(b.done)
	}
	return n, l.wrap("count the effects of", l.fresh())
}

// pendingEffects are a command's effects, of which at least one is pending.
type pendingEffects struct {
	effectsRecord
	done uint
}

// key returns the idempotency key of the first pending effect.
func (b pendingEffects) key() string { return fmt.Sprintf("%v-%d", b.ID, b.done) }

// backlog yields the batches in the log's order. An error is the end.
func backlog(view cache.View[[]byte]) iter.Seq2[pendingEffects, error] {
	return func(yield func(pendingEffects, error) bool) {
		progress, err := get(view, progressCodec, progressKey)
		if err != nil {
			yield(pendingEffects{}, err)
			return
		}
		for e, err := range view.Prefix(effectsPrefix) {
			var b pendingEffects
			if err == nil {
				b.effectsRecord, err = parse(effectsCodec, e)
			}
			if b.ID == progress.ID {
				b.done = progress.Done
			}
			if err == nil && (effectsKey(b.ID) != e.Key() || b.done >= uint(len(b.Effects))) {
				err = unreadable(e.Key(), errors.New("it holds no pending effect of that command"))
			}
			if !yield(b, err) || err != nil {
				return
			}
		}
	}
}

// stillNext reports whether b's first pending effect is still pending, and makes
// the transaction depend on that.
func stillNext(keys cache.TxCollection[[]byte], b pendingEffects) (bool, error) {
	if _, err := keys.Get(effectsKey(b.ID)); errors.Is(err, cache.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	progress, err := get(keys, progressCodec, progressKey)
	if progress.ID != b.ID {
		progress.Done = 0
	}
	return err == nil && progress.Done == b.done, err
}

// markDone records b's first pending effect as done, unless that has happened.
func markDone(keys cache.TxCollection[[]byte], b pendingEffects) error {
	if next, err := stillNext(keys, b); !next {
		return err
	}
	if done := b.done + 1; done < uint(len(b.Effects)) {
		return put(keys, progressCodec, progressKey, progressRecord{ID: b.ID, Done: done})
	}
	if err := keys.Delete(progressKey); err != nil && !errors.Is(err, cache.ErrNotFound) {
		return err
	}
	return keys.Delete(effectsKey(b.ID))
}
