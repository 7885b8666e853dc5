package storetest

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

type hook struct {
	fn func(context.Context, Call) error
}

// Intercept calls fn at every point of every call, on the caller's goroutine,
// until remove is called. If fn returns an error, the call fails with it. fn may
// block until ctx ends; at [BeforeBatch], that is when the watcher is closed.
func (f *Faulty) Intercept(fn func(ctx context.Context, call Call) error) (remove func()) {
	h := &hook{fn}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hooks = append(slices.Clip(f.hooks), h)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.hooks = without(f.hooks, h)
	}
}

// Delay makes every call wait for d at point, until remove is called.
func (f *Faulty) Delay(point Point, d time.Duration) (remove func()) {
	return f.Intercept(func(ctx context.Context, call Call) error {
		if call.Point != point {
			return nil
		}
		return backoff.Sleep(ctx, d)
	})
}

// Drop loses the next call that reaches point and satisfies match; nil matches
// any. The call fails with [store.ErrUnavailable] or, at [AfterCommit], with
// [store.ErrUnknownOutcome].
func (f *Faulty) Drop(point Point, match func(Call) bool) {
	f.Hold(point, match).Fail(fmt.Errorf("storetest: call dropped: %w", store.ErrUnavailable))
}

// Cut severs the link to the store until [Faulty.Heal]. Calls fail at their next
// point as if dropped. Watchers go silent, and resume where they stopped: one
// whose next event is compacted meanwhile ends with [store.ErrCompacted].
func (f *Faulty) Cut() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.healed == nil {
		f.healed = make(chan struct{})
		f.cuts.Add(1)
	}
}

// Heal undoes [Faulty.Cut].
func (f *Faulty) Heal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.healed != nil {
		close(f.healed)
		f.healed = nil
	}
}

// Count returns how many times point has been reached, by calls that then
// failed too.
func (f *Faulty) Count(point Point) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[point]
}

// outage returns a channel that Heal closes, or nil if the link is up.
func (f *Faulty) outage() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.healed
}

// pass takes a call through its point, and returns the error that it must fail with.
func (f *Faulty) pass(ctx context.Context, call Call) error {
	if err := f.intercept(ctx, call); err != nil || f.outage() == nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return fmt.Errorf("storetest: link is cut: %w", store.ErrUnavailable)
}

// intercept is pass without the cut.
func (f *Faulty) intercept(ctx context.Context, call Call) error {
	f.mu.Lock()
	f.counts[call.Point]++
	hooks, gates := f.hooks, f.gates
	f.mu.Unlock()
	for _, h := range hooks {
		if err := h.fn(ctx, call); err != nil {
			return err
		}
	}
	for _, g := range gates {
		if g.matches(call) && f.claim(g) {
			return g.hold(ctx)
		}
	}
	return nil
}

// without returns a copy of s that lacks x.
func without[T comparable](s []T, x T) []T {
	return slices.DeleteFunc(slices.Clone(s), func(y T) bool { return y == x })
}
