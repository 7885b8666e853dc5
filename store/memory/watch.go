package memory

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/metacache/metacache/store"
)

// A watcher is a position in the store's history. It queues nothing.
type watcher struct {
	store  *Store
	prefix string
	wake   sync.Cond // on store.mu

	// yielded is the revision of the last batch, or of the first while
	// !started. Nothing under the prefix changed after it up to cursor:
	//
	//	yielded <= cursor <= history.revision()
	//
	// The cursor rests only at the newest revision or just before an event, so
	// a compaction ends the watcher only by taking an event that it still owes.
	yielded, cursor store.Revision
	started         bool
	resumed         bool             // there was a restore since the last batch
	wants           []store.Revision // ascending, all above yielded
	err             error
}

// Watch implements [store.Store]. The watcher makes a progress mark only when
// one is wanted.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if err := s.admit(ctx, nil); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	rev := s.history.revision()
	w := &watcher{store: s, prefix: req.Prefix, yielded: rev, cursor: rev}
	w.wake.L = &s.mu
	s.watchers[w] = struct{}{}
	return w, nil
}

func (w *watcher) Next() (store.Batch, error) {
	batch, changes, err := w.take()
	batch.Events = slices.Grow(batch.Events, len(changes))
	for _, v := range changes {
		ev := v.Event
		ev.Value = bytes.Clone(ev.Value)
		batch.Events = append(batch.Events, ev)
	}
	return batch, err
}

// take waits for the next batch and moves past it.
func (w *watcher) take() (store.Batch, commit, error) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.err == nil && !w.started {
		w.started = true
		return store.Batch{Revision: w.yielded}, nil, nil
	}
	for !w.readyLocked() {
		w.wake.Wait()
	}
	h := w.store.history
	if w.cursor < h.compacted {
		w.endLocked(fmt.Errorf("memory: watch at revision %d: %w", w.cursor, store.ErrCompacted))
	}
	if w.err != nil {
		return store.Batch{}, nil, w.err
	}
	var changes commit
	if w.cursor < h.revision() {
		changes = h.after(w.cursor).under(w.prefix)
		w.cursor++
	}
	w.yielded = w.cursor
	met, _ := slices.BinarySearch(w.wants, w.yielded+1)
	w.wants = w.wants[met:]
	w.advanceLocked()
	batch := store.Batch{Revision: w.yielded, Resumed: w.resumed}
	w.resumed = false
	return batch, changes, nil
}

// readyLocked reports whether there is an error, an event or a wanted mark to yield.
func (w *watcher) readyLocked() bool {
	return w.err != nil || w.cursor < w.store.history.revision() || len(w.wants) > 0 && w.wants[0] <= w.cursor
}

// advanceLocked moves the cursor over commits that left the prefix alone, and
// wakes Next if it has something to yield.
func (w *watcher) advanceLocked() {
	h := w.store.history
	for h.compacted <= w.cursor && w.cursor < h.revision() && len(h.after(w.cursor).under(w.prefix)) == 0 {
		w.cursor++
	}
	if w.readyLocked() {
		w.wake.Broadcast()
	}
}

func (w *watcher) Want(rev store.Revision) {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	i, known := slices.BinarySearch(w.wants, rev)
	if known || rev <= w.yielded || w.err != nil {
		return
	}
	w.wants = slices.Insert(w.wants, i, rev)
	// The highest want that the store has reached stands for those below it,
	// which bounds the list of a watcher that nobody reads.
	if reached, _ := slices.BinarySearch(w.wants, w.store.history.revision()+1); reached > 0 {
		w.wants = w.wants[reached-1:]
		w.wake.Broadcast()
	}
}

func (w *watcher) Close() {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.endLocked(fmt.Errorf("memory: watcher is %w", store.ErrClosed))
}

// endLocked makes err the watcher's final error, unless it has one.
func (w *watcher) endLocked(err error) {
	if w.err == nil {
		w.err = err
		delete(w.store.watchers, w)
		w.wake.Broadcast()
	}
}
