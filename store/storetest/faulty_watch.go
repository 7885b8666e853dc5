package storetest

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/store"
)

// Watch implements [store.Store].
func (f *Faulty) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if err := f.pass(ctx, Call{Point: BeforeWatch}); err != nil {
		return nil, err
	}
	inner, err := f.inner.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	w := &faultyWatcher{faulty: f, inner: inner, prefix: req.Prefix}
	w.ctx, w.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return w, nil
}

type faultyWatcher struct {
	faulty *Faulty
	inner  store.Watcher
	prefix string
	ctx    context.Context // ends on Close
	cancel context.CancelFunc
	err    error // final; only Next touches it
}

func (w *faultyWatcher) Next() (store.Batch, error) {
	if w.err != nil {
		return store.Batch{}, w.err
	}
	batch, err := w.next()
	if w.ctx.Err() != nil {
		err = fmt.Errorf("storetest: watcher is %w", store.ErrClosed)
	}
	if err != nil {
		w.err = err
		return store.Batch{}, err
	}
	return batch, nil
}

func (w *faultyWatcher) next() (store.Batch, error) {
	cuts := w.faulty.cuts.Load()
	w.awaitLink()
	batch, err := w.inner.Next()
	w.awaitLink()
	// A cut cannot recall a Next that is already waiting in the store. What that
	// returns must fare as if it had stayed there, where compaction can reach it.
	// The cut may have been healed before this goroutine ran again.
	if w.faulty.cuts.Load() != cuts && err == nil && len(batch.Events) > 0 {
		err = w.checkHistory(batch.Revision - 1)
	}
	if err != nil {
		return store.Batch{}, err
	}
	err = w.faulty.intercept(w.ctx, Call{Point: BeforeBatch, Batch: batch})
	w.awaitLink()
	return batch, err
}

// awaitLink waits until the link is up or w is closed.
func (w *faultyWatcher) awaitLink() {
	for healed := w.faulty.outage(); healed != nil; healed = w.faulty.outage() {
		select {
		case <-healed:
		case <-w.ctx.Done():
			return
		}
	}
}

// checkHistory returns an error if the store says that rev is compacted.
func (w *faultyWatcher) checkHistory(rev store.Revision) error {
	req := store.ReadRequest{Ranges: []store.Range{{Key: w.prefix + "\x00"}}, Revision: rev, KeysOnly: true}
	for _, err := range w.faulty.inner.Read(w.ctx, req) {
		if errors.Is(err, store.ErrCompacted) {
			return err
		}
	}
	return nil
}

func (w *faultyWatcher) Want(rev store.Revision) { w.inner.Want(rev) }

func (w *faultyWatcher) Close() {
	w.cancel()
	w.inner.Close()
}
