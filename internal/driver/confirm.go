package driver

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// confirmsPerBound is how many confirmations an idle cache makes within the
// staleness bound, so that a few may fail.
const confirmsPerBound = 4

// Sync returns once the state has every write that was committed before the call.
// Concurrent calls share one confirmation.
func (d *Driver) Sync(ctx context.Context) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := d.confirms.Do(ctx)
		if !EpochEnded(err) {
			return err
		}
	}
}

// confirm reads the store's revision, linearizably, and waits until the cache has
// reached it. The cache is then fresh as of when that read began. The watch's own
// progress marks prove nothing: a member that is cut off from its peers goes on
// sending them.
func (d *Driver) confirm(_ []struct{}, readDone func()) error {
	began := time.Now()
	at, err := d.askRevision(d.life)
	answered := time.Now()
	if !d.state.Head().Reached(at.Revision) { // or else this read's callers can join the next
		readDone()
	}
	if err == nil {
		err = d.Wait(context.Background(), at, ForProgress) // safeguard: confirmation-waits-for-the-watch
	}
	if errors.Is(err, follow.ErrStale) { // safeguard: refusal-may-be-of-another-store
		err = d.outlastRefusal(at, answered.Add(d.Timeout()))
	}
	if err == nil {
		d.config.Sessions.Confirm(began)
		d.step(follow.Confirmed{Epoch: at.Epoch, AsOf: began}) // safeguard: fresh-as-of-the-request
	}
	return err
}

// askRevision reads the store's revision, linearizably.
func (d *Driver) askRevision(ctx context.Context) (state.Point, error) {
	// Any key will do that a role limited to the prefix may read.
	at, _, err := d.readAll(ctx, store.ReadRequest{Ranges: []store.Range{{Key: d.config.Prefix + "\x00"}}, KeysOnly: true})
	return at, err
}

// keepConfirmed confirms the cache whenever nobody else has for a while. Its
// confirmations may overlap, so that one that hangs does not make the cache stale.
func (d *Driver) keepConfirmed() {
	period := d.config.MaxStaleness / confirmsPerBound
	retry := backoff.Reconnect()
	timer := time.NewTimer(period)
	defer timer.Stop()
	results, inFlight := make(chan error, confirmsPerBound), 0
	confirmWhenDue := func() {
		// A checkpoint's time is by the wall clock, and may be in the future.
		if wait := period - max(time.Since(d.Status().Confirmed), 0); wait > 0 {
			timer.Reset(wait)
			return
		}
		timer.Reset(period)
		if inFlight < cap(results) {
			inFlight++
			d.goroutines.Go(func() { results <- d.Sync(d.life) })
		}
	}
	confirmWhenDue()
	for {
		select {
		case <-d.life.Done():
			return
		case <-timer.C:
			confirmWhenDue()
		case err := <-results:
			inFlight--
			if err != nil {
				d.step(follow.Unconfirmed{Err: err})
			}
			switch {
			case d.Status().Phase == follow.Refused: // which no quick retry will end
			case err != nil:
				timer.Reset(min(retry.Next(), period))
			default:
				retry.Reset()
				confirmWhenDue()
			}
		}
	}
}
