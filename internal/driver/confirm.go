package driver

import (
	"context"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

// confirmsPerBound is how many confirmations an idle cache makes within the
// staleness bound, so that a few may fail.
const confirmsPerBound = 4

// Sync returns once the state has every write that was committed before the call.
// Concurrent calls share one confirmation.
func (f *Follower) Sync(ctx context.Context) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.confirms.Do(ctx); !EpochEnded(err) {
			return err
		}
	}
}

// confirm reads the store's revision, linearizably, and waits until the cache has
// reached it. The cache is then fresh as of when that read began. The watch's own
// progress marks prove nothing: a member that is cut off from its peers goes on
// sending them.
func (f *Follower) confirm(_ []struct{}, readDone func()) error {
	began := time.Now()
	// Any key will do that a role limited to the prefix may read.
	at, _, err := f.readAll(f.life, store.ReadRequest{Ranges: []store.Range{{Key: f.config.Prefix + "\x00"}}, KeysOnly: true})
	if readDone(); err == nil {
		err = f.Wait(context.Background(), at, ForProgress) // safeguard: confirmation-waits-for-the-watch
	}
	if err == nil {
		f.status.confirmed(began) // safeguard: fresh-as-of-the-request
	}
	return err
}

// keepConfirmed confirms the cache whenever nobody else has for a while. Its
// confirmations may overlap, so that one that hangs does not make the cache stale.
func (f *Follower) keepConfirmed() {
	period := f.config.MaxStaleness / confirmsPerBound
	due := func() time.Duration { return period - time.Since(f.status.lastConfirmed()) }
	retry := backoff.Backoff{Min: min(period, 20*time.Millisecond), Max: min(period, time.Second)}
	timer := time.NewTimer(due())
	defer timer.Stop()
	results := make(chan error, confirmsPerBound)
	for inFlight := 0; ; {
		select {
		case <-f.life.Done():
			return
		case <-timer.C:
			if wait := due(); wait > 0 {
				timer.Reset(wait)
			} else if inFlight < cap(results) {
				inFlight++
				f.goroutines.Go(func() { results <- f.Sync(f.life) })
				timer.Reset(period)
			}
		case err := <-results:
			if inFlight--; err != nil {
				f.status.blame(err)
				timer.Reset(retry.Next())
			} else {
				retry.Reset()
				timer.Reset(due())
			}
		}
	}
}
