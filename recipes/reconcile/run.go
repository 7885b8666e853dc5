package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/recipes/internal/backoff"
)

const (
	minRetry = 100 * time.Millisecond
	maxRetry = 30 * time.Second
)

// Run makes a full pass, and then a pass over just the keys concerned whenever
// some are created or deleted. After any failure, [ErrUnverified] and
// [ErrMassRemoval] too, it makes full passes with back-off until one succeeds.
// A resource that keeps failing does not delay the others.
//
// Run returns only when ctx ends or the mirror can no longer be read, as after
// it is closed, with an error that matches the cause. [Config.OnPass] sees the rest.
func (r *Reconciler) Run(ctx context.Context) error {
	var follower sync.WaitGroup
	defer follower.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	todo := &backlog{wake: make(chan struct{}, 1)}
	follower.Go(func() {
		for keys, err := range r.source.changes(running) {
			if err != nil {
				stop(err)
				return
			}
			todo.add(keys)
		}
	})
	r.work(running, todo)
	if err := ctx.Err(); err != nil {
		return err
	}
	return fmt.Errorf("reconcile: %w", context.Cause(running))
}

// work makes passes until ctx ends.
func (r *Reconciler) work(ctx context.Context, todo *backlog) {
	pause := backoff.Backoff{Min: minRetry, Max: maxRetry}
	var retry <-chan time.Time // nil unless a failure is outstanding
	wake := todo.wake
	// The first wake says that the mirror is followed, so no change can fall
	// between the first pass and the rest.
	for full := true; ; full = false {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-retry:
			full, retry = true, nil
		}
		keys := todo.take()
		if full {
			keys = nil
		} else if len(keys) == 0 {
			continue
		}
		out := r.pass(ctx, keys)
		if ctx.Err() != nil {
			return
		}
		wake = todo.wake
		if out.halt != nil {
			wake = nil // other keys would fare no better
		}
		err := out.err()
		if err != nil {
			r.config.Logger.ErrorContext(ctx, "a pass failed, and will be retried", "error", err)
			if retry == nil {
				retry = time.After(pause.Next())
			}
		} else if full {
			pause.Reset()
		}
		if r.config.OnPass != nil {
			r.config.OnPass(out.report, err)
		}
	}
}

// A backlog gathers the keys that change while a pass is under way.
type backlog struct {
	wake chan struct{}
	mu   sync.Mutex
	keys map[string]struct{}
}

func (b *backlog) add(keys []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.keys == nil {
		b.keys = map[string]struct{}{}
	}
	for _, key := range keys {
		b.keys[key] = struct{}{}
	}
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *backlog) take() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := slices.Collect(maps.Keys(b.keys))
	b.keys = nil
	return keys
}
