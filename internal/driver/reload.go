package driver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// reload starts a new watch, and replaces all state by that of its first revision.
// cause is why the last watch ended, or nil for the first.
func (f *Follower) reload(ctx context.Context, cause error) (*watch, error) {
	began, known := time.Now(), f.state.Known()
	watcher, err := f.config.Store.Watch(ctx, store.WatchRequest{Prefix: f.config.Prefix, Verifies: true})
	if err != nil {
		return nil, err
	}
	start, err := watcher.Next()
	if err != nil {
		watcher.Close()
		return nil, err
	}
	w := &watch{watcher, f.Observe(known, start.Revision)}
	// Another cluster has another history. That begins an epoch, unless one has just begun.
	if was := f.Cluster(); was != start.Cluster && was != "" && start.Cluster != "" && w.epoch == known.Epoch && !f.state.Head().Restored {
		f.beginEpoch(w.epoch, fmt.Errorf("%w: it was cluster %s, and is now cluster %s", store.ErrRestored, was, start.Cluster))
		w.epoch++
	}
	f.cluster.Store(&start.Cluster)
	// Stop and beginEpoch first change the state and then close the current watch.
	// This does the opposite, so one side or the other closes w.
	f.watch.Store(w)
	// After a breach the state may be wrong, so a difference from it proves nothing.
	if err := f.replace(ctx, state.Point{Epoch: w.epoch, Revision: start.Revision}, !errors.Is(cause, contract.ErrBreach)); err != nil {
		w.Close()
		if errors.Is(err, store.ErrRestored) {
			f.beginEpoch(w.epoch, err)
		}
		return nil, err
	}
	f.status.live(began)
	f.waiters.wake()
	f.waiters.askAgain()
	return w, nil
}

// replace reads every open mirror at the point of a reload, and publishes the result.
func (f *Follower) replace(ctx context.Context, at state.Point, trusted bool) error {
	if err := f.config.Sessions.Verify(ctx, f.config.Store, at); err != nil {
		return err
	}
	for r := f.state.BeginReload(at, trusted); ; { // again if a mirror was opened meanwhile
		for _, c := range r.Unread() {
			// A mirror that is closed, or over its limit, fails alone.
			if _, err := f.compare(ctx, c, at.Revision); err != nil && !errors.Is(err, state.ErrMirrorEnded) {
				return err
			}
		}
		// Closing the cache cuts comparisons short. To finish would end their mirrors,
		// and the last checkpoint would move on without them.
		if f.state.Head().Closed {
			return store.ErrClosed
		}
		if r.Finish() {
			return f.life.Err()
		}
		if f.state.Head().Epoch != at.Epoch {
			return store.ErrRestored
		}
	}
}

// verify compares all that the cache holds with the store, after the watcher has
// reconnected without proof that the history continues. If nothing differs, the
// watch goes on, and nobody is told.
func (f *Follower) verify(epoch state.Epoch) error {
	f.stagger()
	at := state.Point{Epoch: epoch, Revision: f.state.Head().Revision}
	var err error
	for _, c := range f.state.Verify() {
		if _, err = f.compare(f.life, c, at.Revision); errors.Is(err, state.ErrMirrorEnded) {
			err = nil
		} else if err != nil {
			break
		}
	}
	f.state.StopClosedMirrors() // which were not compared
	if err == nil {
		err = f.config.Sessions.Verify(f.life, f.config.Store, at)
	}
	if errors.Is(err, store.ErrFutureRevision) {
		return fmt.Errorf("%w: it no longer has revision %d", store.ErrRestored, at.Revision)
	}
	return err
}

// stagger waits a random time before the cache reads again all that it holds. An
// outage makes every cache do that at the same moment, and they could knock the store
// over again. The more a cache holds, the longer it may wait.
func (f *Follower) stagger() {
	const perKey = 10 * time.Microsecond // about what a key costs etcd
	var keys int
	for _, c := range f.state.Stats().Collections {
		keys += c.Entries
	}
	timer := time.NewTimer(rand.N(1 + min(time.Duration(keys)*perKey, f.config.MaxStaleness/4)))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-f.life.Done():
	}
}
