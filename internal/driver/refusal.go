package driver

import (
	"context"
	"errors"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// outlastRefusal waits, within the timeout, for a refusing follower to accept the store that
// has answered at a point. It returns sooner if a search shows that store to be a stranger.
func (d *Driver) outlastRefusal(at state.Point) {
	if d.state.Head().Refusal == nil {
		return
	}
	ctx, cancel := context.WithTimeout(d.life, d.Timeout())
	defer cancel()
	d.goroutines.Go(func() {
		select {
		case d.searching <- struct{}{}:
			d.lookForOwnStore(at)
			<-d.searching
			cancel()
		case <-ctx.Done():
		}
	})
	_ = d.Wait(ctx, at, ForFuture) // the caller's own wait reports a refusal that lasts
}

// lookForOwnStore searches the store at a point, however long that takes. If that is the
// cache's own, it sees to it that the follower searches there too.
func (d *Driver) lookForOwnStore(at state.Point) {
	w := d.watch.Load()
	if found, err := d.state.FindWitness(d.readWhileRefused, at.Revision); err != nil || found == state.OtherKeys {
		return
	}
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
