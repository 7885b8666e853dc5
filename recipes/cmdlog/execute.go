package cmdlog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

// fenceInterval is how often an executor checks its guard, besides before and
// after each effect.
const fenceInterval = time.Second

// Execute carries out pending effects with perform, one at a time and in the
// log's order, and then waits for more. guard must hold for at most one server
// at a time, as that of an election's term does. On one Log, a second call waits
// for the first to return.
//
// The store checks guard before each attempt, and again when the effect is
// recorded as done. If perform fails, it is retried with back-off, and later
// effects wait. An effect is also repeated if its executor ends before recording
// it, and an executor that was paused may still be in perform after it is
// deposed. So perform must be idempotent: key is the same for every attempt at
// one effect, on any server, and differs from every other effect's.
//
// Execute never returns nil, and outages do not end it. The error matches
//   - [cache.ErrConflict] and the guard's cause once guard fails, which is
//     noticed within about a second and ends perform's context;
//   - ctx's error and cause, or [cache.ErrClosed];
//   - [ErrUnreadable] or [ErrOutsideNamespace] when all effects are done up to
//     one that this program must not perform. Let another server take over.
func (l *Log[S, C, E]) Execute(ctx context.Context, guard cache.Guard, perform func(ctx context.Context, key string, effect E) error) error {
	if perform == nil {
		return l.wrap("execute", errors.New("the function is nil"))
	}
	run, stop := context.WithCancelCause(ctx)
	var fence sync.WaitGroup
	defer fence.Wait()
	defer stop(nil)
	defer context.AfterFunc(l.life, func() { stop(cache.ErrClosed) })()

	x := executor[S, C, E]{log: l, guard: guard, perform: perform}
	fence.Go(func() { stop(x.watchGuard(run)) })
	err := x.run(run)
	if run.Err() != nil {
		err = context.Cause(run)
	}
	if ended := ctx.Err(); ended != nil && !errors.Is(err, ended) {
		err = fmt.Errorf("%w: %w", ended, err)
	}
	return l.wrap("execute", err)
}

type executor[S, C, E any] struct {
	log     *Log[S, C, E]
	guard   cache.Guard
	perform func(context.Context, string, E) error
}

// watchGuard returns when the guard fails or ctx ends.
func (x executor[S, C, E]) watchGuard(ctx context.Context) error {
	tick := time.NewTicker(fenceInterval)
	defer tick.Stop()
	for {
		if _, err := x.log.c.Txn(ctx, func(*cache.Tx) error { return nil }, x.guard); err != nil && !transient(err) {
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (x executor[S, C, E]) run(ctx context.Context) error {
	if err := x.log.executing.take(ctx); err != nil {
		return err
	}
	defer x.log.executing.release()
	for ev, err := range x.log.keys.Watch(ctx) {
		if err == nil && (ev.Last || ev.Kind == cache.Synced) {
			err = x.drain(ctx)
		}
		if err != nil {
			return err
		}
	}
	return cache.ErrClosed
}

// drain returns nil once no effect is pending.
func (x executor[S, C, E]) drain(ctx context.Context) error {
	for {
		b, found, err := x.next(ctx)
		if !found {
			return err
		}
		if err := x.carryOut(ctx, b); err != nil {
			return err
		}
	}
}

// next finds the first pending effects, unless they lie beyond where replay has stopped.
func (x executor[S, C, E]) next(ctx context.Context) (pendingEffects, bool, error) {
	r, view, stopped := x.log.catchUp(ctx)
	for b, err := range backlog(view) {
		if stopped != nil && (err != nil || b.ID.seq > r.at.ID.seq) {
			break
		}
		return b, err == nil, err
	}
	return pendingEffects{}, false, stopped
}

// carryOut returns nil once b's first pending effect is no longer pending.
func (x executor[S, C, E]) carryOut(ctx context.Context, b pendingEffects) error {
	for pause := newBackoff(); ; {
		effect, err := x.log.machine.ownEffect(b.Effects[b.done])
		if errors.Is(err, ErrOutsideNamespace) {
			return fmt.Errorf("effect %s: %w", b.key(), err)
		} else if err != nil {
			return unreadable(effectsKey(b.ID), err)
		}
		// The cache may be behind: the store must confirm that this server still
		// leads, and that no other has done the effect.
		var due bool
		err = x.commit(ctx, func(keys cache.TxCollection[[]byte]) (err error) {
			due, err = stillNext(keys, b)
			return err
		})
		if err != nil || !due { // safeguard: effect-is-still-due
			return err
		}
		if err = x.perform(ctx, b.key(), effect); err == nil {
			return x.commit(ctx, func(keys cache.TxCollection[[]byte]) error { return markDone(keys, b) })
		}
		if err := x.retryAfter(ctx, pause, fmt.Errorf("effect %s: %w", b.key(), err)); err != nil {
			return err
		}
	}
}

// commit runs fn, which must be safe to repeat, under the guard and through outages.
func (x executor[S, C, E]) commit(ctx context.Context, fn func(cache.TxCollection[[]byte]) error) error {
	for pause := newBackoff(); ; {
		_, err := x.log.c.Txn(ctx, func(tx *cache.Tx) error { return fn(x.log.keys.In(tx)) }, x.guard)
		if !transient(err) {
			return err
		}
		if err := x.retryAfter(ctx, pause, err); err != nil {
			return err
		}
	}
}

func (x executor[S, C, E]) retryAfter(ctx context.Context, pause *backoff.Backoff, failure error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	x.log.report(x.log.wrap("execute", failure))
	return pause.Wait(ctx)
}
