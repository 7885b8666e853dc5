package follow

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// compare gives c the store's keys at rev, or at the current revision if rev is zero,
// and returns the point that it read. Every mirror is loaded through it.
func (f *Follower) compare(ctx context.Context, c core.Comparison, rev store.Revision) (at core.Point, err error) {
	req := store.ReadRequest{Ranges: c.Ranges(), Revision: rev}
	if c.ListFirst() {
		listing := req
		listing.KeysOnly = true
		if at, err = f.feed(ctx, listing, c.List); err != nil {
			return at, err
		}
		req = store.ReadRequest{Ranges: c.Wanted(), Revision: at.Revision}
	}
	if len(req.Ranges) > 0 {
		read, err := f.feed(ctx, req, c.Add)
		if at = cmp.Or(at, read); err != nil {
			return at, err
		}
	}
	return at, c.Finish()
}

// feed gives take each page of a read, while the next is being read.
func (f *Follower) feed(ctx context.Context, req store.ReadRequest, take func(store.Page) error) (at core.Point, _ error) {
	var taking errgroup.Group
	for page, err := range f.Read(ctx, req) {
		if err := cmp.Or(taking.Wait(), err); err != nil {
			return at, err
		}
		at = page.At
		taking.Go(func() error { return take(store.Page{Revision: page.At.Revision, KVs: page.KVs}) })
	}
	return at, taking.Wait()
}

// OpenMirror loads a new mirror, while the cache's other collections stay current.
func OpenMirror[T any](ctx context.Context, f *Follower, schema core.Schema[T], limit int64) (*core.Mirror[T], error) {
	retry := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		m, err := tryMirror(ctx, f, schema, limit)
		if m != nil || err != nil && !errors.Is(err, store.ErrCompacted) && !errors.Is(err, store.ErrRestored) {
			return m, err
		}
		if err := retry.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// tryMirror makes one attempt. It returns nothing if a reload overtook it.
//
// The work runs codecs, and waits for a step that runs others. Neither can be
// interrupted, so it has a goroutine of its own, which the caller can leave.
func tryMirror[T any](ctx context.Context, f *Follower, schema core.Schema[T], limit int64) (*core.Mirror[T], error) {
	opening, err := core.NewMirror(f.state, schema, limit)
	if err != nil {
		return nil, err
	}
	var m *core.Mirror[T]
	done := make(chan error, 1)
	f.status.unlessStopped(func() {
		f.goroutines.Go(func() {
			at, err := f.compare(ctx, opening.Compare(0), 0)
			if err == nil {
				err = f.Wait(ctx, at, ForProgress)
			}
			if err == nil {
				m, err = opening.Finish(at)
			}
			done <- err
		})
	})
	select {
	case err = <-done:
		if m != nil {
			return m, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-f.life.Done():
		err = store.ErrClosed
	}
	opening.Abort()
	return nil, err
}
