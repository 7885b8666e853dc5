package driver

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Page is part of the answer to a read, and the point that was read.
type Page struct {
	At  state.Point
	KVs []store.KeyValue
}

// Read is the store's Read, which also ends when the driver is stopped.
func (d *Driver) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		ctx, cancel := d.Bind(ctx)
		defer cancel()
		d.read(ctx, req, yield)
	}
}

func (d *Driver) read(ctx context.Context, req store.ReadRequest, yield func(Page, error) bool) {
	at := d.state.Known()
	observed := req.Revision != 0 // a read of the past says nothing of the present
	for p, err := range d.config.Store.Read(ctx, req) {
		if d.life.Err() != nil {
			err = store.ErrClosed
		}
		if err != nil {
			yield(Page{}, err)
			return
		}
		if !observed {
			at.Epoch, observed = d.Observe(at, p.Revision), true
		}
		at.Revision = p.Revision
		if !yield(Page{at, p.KVs}, nil) {
			return
		}
	}
}

// Reader returns the means for package state to read the store at past revisions.
func (d *Driver) Reader(ctx context.Context) state.Reader {
	return func(req store.ReadRequest, take func(store.Page) error) error {
		return state.Pipeline(d.config.Store.Read(ctx, req), take)
	}
}

// readByPage is a [state.Reader] for work that nothing else would end. Each page has the
// timeout, so a long read fails only if it stalls. It asks for no page that it will not take.
func (d *Driver) readByPage(req store.ReadRequest, take func(store.Page) error) error {
	ctx, cancel := context.WithCancel(d.life)
	defer cancel()
	stalled := time.AfterFunc(d.Timeout(), cancel)
	defer stalled.Stop()
	for page, err := range d.config.Store.Read(ctx, req) {
		stalled.Stop()
		if err == nil {
			err = take(page)
		}
		if err != nil {
			return err
		}
		stalled.Reset(d.Timeout())
	}
	return nil
}

// RevisionLost reports whether a read has failed because the store no longer has the revision
// that it asked for, after a compaction or a restore.
func RevisionLost(err error) bool {
	return errors.Is(err, store.ErrCompacted) || errors.Is(err, store.ErrRestored) || errors.Is(err, store.ErrFutureRevision)
}

// MayPass reports whether a read has failed for an outage or a change in the store's history,
// and not for a lasting reason, such as a missing permission.
func MayPass(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || RevisionLost(err)
}

// Fetch implements load.Source.
func (d *Driver) Fetch(keys []store.Range) (state.Point, []store.KeyValue, error) {
	return d.readAll(d.life, store.ReadRequest{Ranges: keys})
}

// ReadKey reads one key linearizably, and returns once the cache has caught up with
// the answer. That is the zero KeyValue if the key is absent.
func (d *Driver) ReadKey(ctx context.Context, key string) (at state.Point, kv store.KeyValue, err error) {
	ctx, cancel := d.Bind(ctx)
	defer cancel()
	at, found, err := d.readAll(ctx, store.ReadRequest{Ranges: []store.Range{{Key: key}}})
	if err != nil {
		return at, kv, err
	}
	if len(found) > 0 {
		kv = found[0]
	}
	return at, kv, d.Wait(ctx, at, ForProgress)
}

// readAll makes a small read, within the timeout. ctx must end with the driver.
func (d *Driver) readAll(ctx context.Context, req store.ReadRequest) (at state.Point, found []store.KeyValue, failure error) {
	timed, cancel := context.WithTimeout(ctx, d.Timeout())
	defer cancel()
	d.read(timed, req, func(p Page, err error) bool {
		at, failure = p.At, err
		if found == nil {
			found = p.KVs
		} else {
			found = append(found, p.KVs...)
		}
		return true
	})
	if failure != nil && timed.Err() != nil && ctx.Err() == nil {
		failure = noAnswer(d.Timeout())
	}
	return at, found, failure
}

// Observe takes the revision at which the store answered a linearizable request, and
// the point that was known before the request began. It returns the answer's epoch.
// If the answer proves a restore, the follower reloads.
func (d *Driver) Observe(known state.Point, answered store.Revision) state.Epoch {
	restored := d.state.Observe(known, answered)
	if !restored {
		return known.Epoch
	}
	cause := fmt.Errorf("%w: it answered from revision %d after reaching %d", store.ErrRestored, answered, known.Revision)
	d.step(follow.Lost{Epoch: known.Epoch, Cause: cause})
	return known.Epoch + 1
}
