// Package backoff spaces out retries.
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

// Reconnect is for reaching a store that is down, or for reading it all again.
func Reconnect() Backoff { return Backoff{Min: 10 * time.Millisecond, Max: time.Second} }

// Resend is for repeating one small request that somebody is waiting for.
func Resend() Backoff { return Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond} }

// Conflict is for trying again after another writer has won. It stays short, so that
// the next try fits in the gap that a busy writer leaves.
func Conflict() Backoff { return Backoff{Min: time.Millisecond, Max: 8 * time.Millisecond} }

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
