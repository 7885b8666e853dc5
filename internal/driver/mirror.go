package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// compare gives c the store's keys at rev, or at the current revision if rev is zero,
// and returns the point that it read. Every mirror is loaded through it.
func (f *Follower) compare(ctx context.Context, c state.Comparison, rev store.Revision) (at state.Point, err error) {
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

// feed gives take each page of a read, and returns the point that it read.
func (f *Follower) feed(ctx context.Context, req store.ReadRequest, take func(store.Page) error) (at state.Point, _ error) {
	err := pipeline(f.Read(ctx, req), func(page Page) error {
		at = page.At
		return take(store.Page{Revision: at.Revision, KVs: page.KVs})
	})
	return at, err
}

// pipeline gives take each page, while the next is being read.
func pipeline[P any](pages iter.Seq2[P, error], take func(P) error) error {
	var taking errgroup.Group
	for page, err := range pages {
		if err := cmp.Or(taking.Wait(), err); err != nil {
			return err
		}
		taking.Go(func() error { return take(page) })
	}
	return taking.Wait()
}

// A Seed is what a checkpoint has of a mirror.
type Seed struct {
	Revision store.Revision // at which it was true
	// Pages yields its keys. One with no revisions does not belong to the mirror.
	Pages iter.Seq2[[]store.KeyValue, error]
	// Refute says that it is not from the store's history.
	Refute func(cause error)
}

// errBadSeed means that a mirror must start without its seed.
var errBadSeed = errors.New("the checkpoint cannot be used")

// OpenMirror loads a new mirror, from seed if that is not nil, while the cache's other
// collections stay current.
func OpenMirror[T any](ctx context.Context, f *Follower, schema state.Schema[T], limit int64, seed *Seed) (*state.Mirror[T], error) {
	retry := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		m, err := tryMirror(ctx, f, schema, limit, seed)
		if errors.Is(err, errBadSeed) {
			seed = nil
			continue
		}
		if m != nil || err != nil && !errors.Is(err, store.ErrCompacted) && !errors.Is(err, store.ErrRestored) {
			return m, err
		}
		if err := retry.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// fill gives an opening mirror its keys, and returns the point that they are of, once
// the cache has reached it. compare is the opening's.
func (f *Follower) fill(ctx context.Context, compare func(since store.Revision) state.Comparison, seed *Seed) (at state.Point, err error) {
	h := f.state.Head()
	offline := h.Offline && !h.Restored
	if offline && (seed == nil || seed.Revision != h.Revision) {
		// The cause is given as text, since it must not pass for a reason to try again.
		cause := strings.TrimPrefix(f.status.staleError().Error(), ErrStale.Error())
		return at, fmt.Errorf("%w: no checkpoint has this mirror at the cache's revision (%w%s)", store.ErrUnavailable, ErrStale, cause)
	}
	var since store.Revision
	if seed != nil {
		switch err := plant(compare(0), seed); {
		case offline && errors.Is(err, state.ErrMirrorEnded):
			return at, err
		case err != nil: // if it is over the limit, the store may have less by now
			return at, errBadSeed
		case offline:
			return state.Point{Epoch: h.Epoch, Revision: h.Revision}, nil
		}
		since = seed.Revision
	}
	at, err = f.compare(ctx, compare(since), 0)
	if seed != nil && errors.Is(err, store.ErrRestored) {
		seed.Refute(err)
		return at, errBadSeed
	}
	if err != nil {
		return at, err
	}
	return at, f.Wait(ctx, at, ForProgress)
}

// plant gives c the keys of a seed.
func plant(c state.Comparison, seed *Seed) error {
	return pipeline(seed.Pages, func(kvs []store.KeyValue) error { return c.Add(store.Page{Revision: seed.Revision, KVs: kvs}) })
}

// tryMirror makes one attempt. It returns nothing if a reload overtook it.
//
// The work runs codecs, and waits for a step that runs others. Neither can be
// interrupted, so it has a goroutine of its own, which the caller can leave.
func tryMirror[T any](ctx context.Context, f *Follower, schema state.Schema[T], limit int64, seed *Seed) (*state.Mirror[T], error) {
	opening, err := state.NewMirror(f.state, schema, limit)
	if err != nil {
		return nil, err
	}
	var m *state.Mirror[T]
	done := make(chan error, 1)
	f.status.unlessStopped(func() {
		f.goroutines.Go(func() {
			at, err := f.fill(ctx, opening.Compare, seed)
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
