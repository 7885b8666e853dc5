// Package backoff spaces out the recipes' retries. The cache has its own, which the
// recipes may not import: they use only what any program can.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// A Backoff yields jittered delays that double from Min up to Max.
type Backoff struct {
	Min, Max time.Duration
	ceiling  time.Duration
}

// Next returns the next delay, between half of the current ceiling and all of it.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, b.Min), b.Max)
	return b.ceiling/2 + rand.N(b.ceiling/2+1)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.ceiling = 0 }

// Wait sleeps for the next delay. It returns ctx's error if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Sleep waits for d, and returns ctx's error if ctx ends first. It starts no timer that is due
// at once: under testing/synctest, two of those can crash the race detector (go.dev/issue/78156).
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
