package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
)

// Watch implements [store.Store]. A batch may merge several commits, and after a
// lost connection one batch holds all that changed meanwhile. A watcher has no
// goroutine and no queue: it ends with [store.ErrCompacted] if it falls behind the
// history that the store keeps. It also ends if a new connection finds a tree that
// does not continue its history. [store.Batch.Cluster] says when the root was created.
// If a watch with Verifies ends with [store.ErrRestored], so do commits, until it is closed.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w := &watcher{s: s}
	err := s.call(ctx, "watch", func(ctx context.Context) error {
		r, err := s.layout.CheckRange(store.Range{Key: req.Prefix, Prefix: true})
		if err != nil {
			return err
		}
		w.prefix = r.Key
		return s.sync(ctx)
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.era, w.cluster = s.era, s.history.Identity()
	w.last, w.links = s.history.Head(), s.links
	w.life, w.end = context.WithCancel(s.life)
	if req.Verifies {
		s.verifiers[w] = struct{}{}
	}
	return w, nil
}

type watcher struct {
	s       *Store
	prefix  string
	cluster string
	era     *era
	life    context.Context
	end     context.CancelFunc

	// These are Next's.
	last    int64
	links   int // Store.links at the last batch
	started bool
	err     error
}

func (w *watcher) Next() (store.Batch, error) {
	if w.err != nil {
		return store.Batch{}, w.err
	}
	b, err := w.next()
	if w.life.Err() != nil {
		err = store.ErrClosed
	}
	if err != nil {
		w.err = fmt.Errorf("zookeeper: watch: %w", err)
		w.end()
		if !errors.Is(err, store.ErrRestored) { // the caller need not close a watcher that has failed otherwise
			w.Close()
		}
		return store.Batch{}, w.err
	}
	w.last = int64(b.Revision)
	return b, nil
}

func (w *watcher) next() (store.Batch, error) {
	if !w.started {
		w.started = true
		return store.Batch{Revision: store.Revision(w.last), Cluster: w.cluster}, nil
	}
	var step tree.Step
	linksBefore := w.links
	err := w.s.await(w.life, func() (_ bool, err error) {
		if w.era.ended != nil {
			return false, w.era.ended
		}
		w.links = w.s.links
		step, err = w.s.history.Next(w.last, w.prefix)
		return step.Zxid() > w.last, err
	})
	if err != nil {
		return store.Batch{}, err
	}
	b, err := step.Batch()
	b.Resumed = w.links != linksBefore
	return b, err
}

func (w *watcher) Close() {
	w.end()
	w.s.mu.Lock()
	defer w.s.mu.Unlock()
	delete(w.s.verifiers, w)
}

// unheededRestoreLocked returns the restore that has ended a cache's watcher, until the cache
// closes that. Meanwhile the cache may still send writes that were meant for the old data.
func (s *Store) unheededRestoreLocked() error {
	for w := range s.verifiers {
		if errors.Is(w.era.ended, store.ErrRestored) {
			return w.era.ended
		}
	}
	return nil
}

func (w *watcher) Want(rev store.Revision) {
	s := w.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if int64(rev) > s.history.Head() && w.life.Err() == nil {
		s.wanted.add(int64(rev))
		if s.link != nil {
			s.link.wake()
		}
	}
}

// wanted says how often to ping. Writes outside the root send no event, so only a
// reply tells the store that ZooKeeper has reached a revision.
type wanted struct {
	zxid  int64 // the highest; pinging for it serves the lower ones too
	until time.Time
	pause time.Duration // before the next ping
}

const (
	wantFor      = 5 * time.Second
	maxWantPause = 50 * time.Millisecond
)

func (w *wanted) add(zxid int64) {
	now := time.Now()
	if now.Before(w.until) {
		zxid = max(zxid, w.zxid)
	}
	*w = wanted{zxid: zxid, until: now.Add(wantFor)}
}

func (w *wanted) polled() { w.pause = min(2*w.pause+time.Millisecond, maxWantPause) }

// interval returns how long to wait between pings, which is idle if nothing is wanted.
func (w *wanted) interval(head int64, idle time.Duration) time.Duration {
	if w.zxid > head && time.Now().Before(w.until) {
		return min(w.pause, idle)
	}
	return idle
}
