package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

// A watcher that gets no notifications polls: soon after a change, and then less often. One
// that gets them polls rarely, in case one was lost.
const (
	minPoll, maxPoll = 10 * time.Millisecond, 250 * time.Millisecond
	listeningPoll    = 5 * time.Second
)

var errWatcherClosed = fmt.Errorf("postgres: watcher is %w", store.ErrClosed)

// A watcher reads the table of changes, a page at a time, whenever Next has nothing left and
// something suggests that there is more. It has no goroutine. Each request proves that the store
// still has the last revision that was read, so nothing depends on noticing a reconnect.
type watcher struct {
	s       *Store
	req     store.WatchRequest
	origin  *server // on which it was opened
	life    context.Context
	stop    context.CancelFunc
	wake    chan struct{}   // says that there may be more to fetch
	changed chan struct{}   // says that there is a batch or an error to take
	poll    backoff.Backoff // used by Next only

	mu struct {
		sync.Mutex
		server *server // that the last page came from
		at     mark    // how far changes have been read
		// partial holds the events read so far of revision at, if there may be more.
		partial  []store.Event
		ready    []store.Batch
		bytes    int // added to ready since it was last empty
		fetching bool
		resumed  bool // to be set on the next batch
		err      error
	}
}

// Watch implements [store.Store]. Its watchers can always tell whether the store continues their
// history, so they never yield an unproven batch.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if err := s.admit(ctx, nil); err != nil {
		return nil, err
	}
	w := &watcher{s: s, req: req, wake: make(chan struct{}, 1), changed: make(chan struct{}, 1), poll: backoff.Backoff{Min: minPoll, Max: maxPoll}}
	err := s.call(ctx, func(ctx context.Context, l link) error {
		p, err := new(reading).request(ctx, l)
		w.mu.server, w.mu.at = l.server, p.at
		return err
	})
	if err != nil {
		return nil, err
	}
	w.mu.ready = []store.Batch{{Revision: w.mu.at.revision, Cluster: w.mu.server.cluster()}}
	w.life, w.stop = context.WithCancel(s.life)
	w.origin = w.mu.server
	signal(w.wake) // for what was announced before it could hear

	s.mu.Lock()
	defer s.mu.Unlock()
	s.mu.watchers[w] = struct{}{}
	s.rememberLocked(w.origin, w.mu.at)
	if len(s.mu.watchers) == 1 {
		s.restartListenerLocked()
	}
	return w, nil
}

func (s *Store) watchers() []*watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.mu.watchers))
}

func (s *Store) wakeWatchers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeWatchersLocked()
}

func (s *Store) wakeWatchersLocked() {
	for w := range s.mu.watchers {
		signal(w.wake)
	}
}

// reached wakes the watchers that are behind a revision that the store has.
func (s *Store) reached(rev store.Revision) {
	for _, w := range s.watchers() {
		w.Want(rev)
	}
}

// Next implements [store.Watcher].
func (w *watcher) Next() (store.Batch, error) {
	for {
		b, found, err := w.take()
		if found || err != nil {
			return b, err
		}
		delay := listeningPoll
		if !w.s.listening.Load() {
			delay = w.poll.Next()
		}
		timer := time.NewTimer(delay)
		select {
		case <-w.wake:
			w.fetch()
		case <-timer.C:
			w.fetch()
		case <-w.changed:
		case <-w.life.Done():
		}
		timer.Stop()
	}
}

// take returns the next batch if one is ready.
func (w *watcher) take() (b store.Batch, found bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mu.err == nil && w.life.Err() != nil {
		w.mu.err = errWatcherClosed
	}
	if w.mu.err != nil || len(w.mu.ready) == 0 {
		w.mu.ready, w.mu.bytes = nil, 0
		return store.Batch{}, false, w.mu.err
	}
	b, w.mu.ready[0] = w.mu.ready[0], store.Batch{}
	w.mu.ready = w.mu.ready[1:]
	return b, true, nil
}

// fetch reads the next page of changes.
func (w *watcher) fetch() {
	w.mu.Lock()
	w.mu.fetching = true
	from, known, lastKey := w.mu.at, w.mu.server, ""
	if n := len(w.mu.partial); n > 0 {
		lastKey = w.mu.partial[n-1].Key
	}
	w.mu.Unlock()

	var p page
	var srv *server
	tries := 0
	err := w.s.call(w.life, func(ctx context.Context, l link) (err error) {
		tries++
		if err := l.server.checkIdentity(known); err != nil { // safeguard: pg-watch-keeps-to-its-tables
			return err
		}
		srv = l.server
		p, err = l.read(ctx, "read_changes", number(from.revision), number(from.tag), []byte(lastKey),
			[]byte(w.req.Prefix), []byte(rangeEnd(store.Range{Key: w.req.Prefix, Prefix: true})), number(pageBytes))
		if err == nil {
			w.s.remember(srv, p.at)
		}
		return err
	})

	w.mu.Lock()
	defer w.mu.Unlock()
	w.mu.fetching = false
	switch {
	case w.life.Err() != nil:
	case errors.Is(err, store.ErrUnavailable):
		w.mu.resumed = true
		signal(w.wake)
	case err != nil:
		w.failLocked(err)
	default:
		w.mu.resumed = w.mu.resumed || tries > 1 || *srv != *known
		w.mu.server = srv
		if p.at != from {
			w.poll.Reset()
		}
		w.addLocked(p)
		if p.more {
			signal(w.wake)
		}
	}
}

// addLocked turns the changes that follow w.mu.at into batches.
func (w *watcher) addLocked(p page) {
	events, last := w.mu.partial, w.mu.at.revision
	emit := func(rev store.Revision) {
		w.mu.ready = append(w.mu.ready, store.Batch{Revision: rev, Events: events, Resumed: w.mu.resumed})
		w.mu.bytes += 64
		events, last, w.mu.resumed = nil, rev, false
	}
	for _, kv := range p.kvs {
		if len(events) > 0 && events[0].Modified != kv.Modified {
			emit(events[0].Modified)
		}
		events = append(events, store.Event{KeyValue: kv, Deleted: kv.Created == 0})
		w.mu.bytes += len(kv.Key) + len(kv.Value) + 64
	}
	if !p.full && len(events) > 0 {
		emit(events[0].Modified)
	}
	if !p.full && p.at.revision > last {
		emit(p.at.revision)
	}
	w.mu.partial, w.mu.at = events, p.at
}

// hear takes the outcome of its own Store's commits. If those are the very next changes, it
// need not ask the server for them, which spares a writer half of its wait.
func (w *watcher) hear(g *group, out outcome, srv *server) {
	kvs, known := g.changes(out, w.req.Prefix)
	w.mu.Lock()
	defer w.mu.Unlock()
	next := *srv == *w.mu.server && out.before == w.mu.at && len(w.mu.partial) == 0
	if !next || !known || w.mu.fetching || w.mu.bytes > pageBytes { // safeguard: pg-own-commits-must-be-next
		signal(w.wake)
		return
	}
	w.addLocked(page{kvs: kvs, at: out.after})
	signal(w.changed)
}

func (w *watcher) failLocked(err error) {
	if w.mu.err == nil {
		w.mu.err = err
		if w.isLoss(err) {
			w.s.lastLoss.Store(&err)
		}
		w.stop()
	}
}

// Want implements [store.Watcher]. Every page ends in a progress mark, so there is nothing to
// remember: a revision that the store has yet to reach is announced like any other.
func (w *watcher) Want(rev store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rev > w.mu.at.revision {
		signal(w.wake)
	}
}

// Close implements [store.Watcher].
func (w *watcher) Close() {
	w.stop()
	s := w.s
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.mu.watchers, w)
	if len(s.mu.watchers) == 0 {
		s.restartListenerLocked()
	}
}
