package driver

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// outlastRefusal waits, until a deadline, for a refusing follower to accept the store that
// has answered at a point, which may not be the one that it refused. It returns the refusal
// sooner if a search shows that store to be a stranger.
func (d *Driver) outlastRefusal(at state.Point, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(d.life, deadline)
	defer cancel()
	d.goroutines.Go(func() {
		select {
		case d.searching <- struct{}{}:
			w := d.watch.Load()
			if at, own := d.findOwnStore(ctx, at); own {
				d.leadFollowerTo(at, w)
			}
			<-d.searching
			cancel()
		case <-ctx.Done():
		}
	})
	_ = d.Wait(ctx, at, ForFuture) // the next wait reports a refusal that lasts
	return d.Wait(context.Background(), at, ForProgress)
}

// findOwnStore searches the store at a point, however long that takes, and reports whether it
// is the cache's own. A search that fails shows nothing. So if the failure may pass, the
// search is made again until ctx ends, at a newer point, which is returned.
func (d *Driver) findOwnStore(ctx context.Context, at state.Point) (_ state.Point, own bool) {
	for pause := backoff.Reconnect(); ; {
		found, err := d.state.FindWitness(d.readWhileRefused, at.Revision)
		if err == nil { // safeguard: failed-search-shows-no-stranger
			return at, found != state.OtherKeys
		}
		if !MayPass(err) || pause.Wait(ctx) != nil {
			return at, false
		}
		if newer, err := d.askRevision(ctx); err == nil {
			at = newer // safeguard: next-search-is-of-the-present
		}
	}
}

// leadFollowerTo sees to it that the follower, which had the watch w, searches the store that
// has answered at a point.
func (d *Driver) leadFollowerTo(at state.Point, w *watch) {
	ctx, cancel := context.WithTimeout(d.life, d.Timeout())
	defer cancel()
	err := d.Wait(ctx, at, ForFuture)
	if errors.Is(err, context.DeadlineExceeded) && d.state.Head().Refusal != nil {
		// A watch that has not reconnected is closed, so that the follower searches again.
		// One on which it is searching or reloading is left, however long that takes.
		if w.refused.Load() { // safeguard: slow-return-is-not-cut-short
			w.close() // safeguard: watch-of-a-stranger-is-given-up
		}
	}
}

// readWhileRefused is a [state.Reader] that stops when the refusal ends.
func (d *Driver) readWhileRefused(req store.ReadRequest, take func(store.Page) error) error {
	return d.readByPage(req, func(page store.Page) error {
		if d.state.Head().Refusal == nil {
			return context.Canceled
		}
		return take(page)
	})
}
