package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/backoff"
)

// confirmsPerBound is how many confirmations an idle cache makes within the
// staleness bound, so that a few may fail.
const confirmsPerBound = 4

// Sync reads the store's revision, linearizably, and waits until the cache
// has reached it. The cache is then fresh as of when that read began. The
// watch's own progress marks prove nothing: a member that is cut off from its
// peers goes on sending them.
func (c *Follower) Sync(ctx context.Context) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		b, err := c.confirms.Read(ctx)
		if err != nil {
			return err
		}
		if err = c.Wait(ctx, b.At, WaitProgress); err == nil {
			b.Reached.Do(func() { c.confirmed(b.Began) })
		}
		if !Restored(err) {
			return err
		}
	}
}

// keepConfirmed confirms the cache whenever nobody else has for a while. Its
// confirmations may overlap, so that one that hangs does not make the cache stale.
func (c *Follower) keepConfirmed() {
	period := c.MaxStaleness / confirmsPerBound
	due := func() time.Duration { return period - time.Since(c.fresh.last()) }
	retry := backoff.Backoff{Min: min(period, 20*time.Millisecond), Max: min(period, time.Second)}
	timer := time.NewTimer(due())
	defer timer.Stop()
	results := make(chan error, confirmsPerBound)
	for out := 0; ; {
		select {
		case <-c.Life.Done():
			return
		case <-timer.C:
			if wait := due(); wait > 0 {
				timer.Reset(wait)
			} else if out < cap(results) {
				out++
				c.goroutines.Go(func() { results <- c.Sync(c.Life) })
				timer.Reset(period)
			}
		case err := <-results:
			if out--; err != nil {
				c.fresh.blame(err)
				timer.Reset(retry.Next())
			} else {
				retry.Reset()
				timer.Reset(due())
			}
		}
	}
}

// freshness turns the time of the last confirmation into the head's Stale flag,
// so that a hit reads no clock. Its lock is taken before the state's.
type freshness struct {
	mu        sync.Mutex
	confirmed time.Time
	cause     error // the last failure since then
	expiry    *time.Timer
	stopped   bool
}

// confirmed records that the cache reflects every write made before a time.
func (c *Follower) confirmed(asOf time.Time) {
	f := &c.fresh
	f.mu.Lock()
	defer f.mu.Unlock()
	if asOf.After(f.confirmed) {
		f.confirmed, f.cause = asOf, nil
		c.judgeLocked()
	}
}

// judgeLocked sets the Stale flag, and arranges to look again when it is due.
func (c *Follower) judgeLocked() {
	f := &c.fresh
	if f.stopped {
		return
	}
	left := c.MaxStaleness - time.Since(f.confirmed)
	if stale := left <= 0; stale != c.State.Head().Stale {
		c.State.SetStale(stale)
		var cause error
		if stale {
			cause = f.errorLocked()
		}
		c.noteStale(cause)
	}
	switch {
	case left <= 0:
	case f.expiry != nil:
		f.expiry.Reset(left)
	default:
		f.expiry = time.AfterFunc(left, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			c.judgeLocked()
		})
	}
}

// staleError returns ErrStale, with its cause if one is known.
func (c *Follower) staleError() error {
	f := &c.fresh
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errorLocked()
}

func (f *freshness) errorLocked() error {
	age := time.Since(f.confirmed).Round(time.Millisecond)
	if f.cause == nil {
		return fmt.Errorf("%w: last confirmed %v ago", ErrStale, age)
	}
	return fmt.Errorf("%w: last confirmed %v ago: %w", ErrStale, age, f.cause)
}

func (f *freshness) last() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.confirmed
}

func (f *freshness) blame(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cause = err
}

func (f *freshness) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	if f.expiry != nil {
		f.expiry.Stop()
	}
}
