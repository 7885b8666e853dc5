package driver

import (
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Page is part of the answer to a read, and the point that was read.
type Page struct {
	At  state.Point
	KVs []store.KeyValue
}

// Read is the store's Read, which also ends when the follower is stopped.
func (f *Follower) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		ctx, cancel := f.Bind(ctx)
		defer cancel()
		f.read(ctx, req, yield)
	}
}

func (f *Follower) read(ctx context.Context, req store.ReadRequest, yield func(Page, error) bool) {
	at := f.state.Known()
	observed := req.Revision != 0 // a read of the past says nothing of the present
	for p, err := range f.config.Store.Read(ctx, req) {
		if f.life.Err() != nil {
			err = store.ErrClosed
		}
		if err != nil {
			yield(Page{}, err)
			return
		}
		if !observed {
			at.Epoch, observed = f.Observe(at, p.Revision), true
		}
		if at.Revision = p.Revision; !yield(Page{at, p.KVs}, nil) {
			return
		}
	}
}

// Fetch implements load.Source.
func (f *Follower) Fetch(keys []store.Range) (state.Point, []store.KeyValue, error) {
	return f.readAll(f.life, store.ReadRequest{Ranges: keys})
}

// ReadKey reads one key linearizably, and returns once the cache has caught up with
// the answer. That is the zero KeyValue if the key is absent.
func (f *Follower) ReadKey(ctx context.Context, key string) (at state.Point, kv store.KeyValue, err error) {
	ctx, cancel := f.Bind(ctx)
	defer cancel()
	at, found, err := f.readAll(ctx, store.ReadRequest{Ranges: []store.Range{{Key: key}}})
	if err != nil {
		return at, kv, err
	}
	if len(found) > 0 {
		kv = found[0]
	}
	return at, kv, f.Wait(ctx, at, ForProgress)
}

// readAll makes a small read, within the timeout. ctx must end with the follower.
func (f *Follower) readAll(ctx context.Context, req store.ReadRequest) (at state.Point, found []store.KeyValue, failure error) {
	timed, cancel := context.WithTimeout(ctx, f.Timeout())
	defer cancel()
	f.read(timed, req, func(p Page, err error) bool {
		if at, failure = p.At, err; found == nil {
			found = p.KVs
		} else {
			found = append(found, p.KVs...)
		}
		return true
	})
	if failure != nil && timed.Err() != nil && ctx.Err() == nil {
		failure = fmt.Errorf("%w: no answer within %v", store.ErrUnavailable, f.Timeout())
	}
	return at, found, failure
}

// Observe takes the revision at which the store answered a linearizable request, and
// the point that was known before the request began. It returns the answer's epoch.
// If the answer proves a restore, the follower reloads.
func (f *Follower) Observe(known state.Point, answered store.Revision) state.Epoch {
	if !f.state.Observe(known, answered) {
		return known.Epoch
	}
	f.beginEpoch(known.Epoch, fmt.Errorf("%w: it answered from revision %d after reaching %d", store.ErrRestored, answered, known.Revision))
	return known.Epoch + 1
}

// beginEpoch acts on proof that the store has lost the history of an epoch.
func (f *Follower) beginEpoch(lost state.Epoch, cause error) {
	f.config.Sessions.LoseBefore(lost + 1)
	f.status.restored(lost, cause)
	f.waiters.wake()
	if w := f.watch.Load(); w != nil && w.epoch <= lost {
		w.Close()
	}
}
