package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/store"
)

// A commitQueue holds the commits that wait to be sent.
//
// The server applies one transaction at a time, and each waits for the disk. So a Store keeps one
// in flight, and sends the commits that arrive meanwhile together, as the next: see [group].
type commitQueue struct {
	mu      sync.Mutex
	waiting []*commit
	sending bool // whether a goroutine is running sendCommits
}

// A commit is one call of [Store.Commit].
type commit struct {
	txn   store.Txn
	size  int
	fence fence
	// Both are guarded by the queue's mutex.
	inFlight, withdrawn bool

	done   chan struct{}
	result store.Result
	err    error
}

func (c *commit) finish(result store.Result, err error) {
	c.result, c.err = result, err
	close(c.done)
}

// Commit implements [store.Store]. Concurrent commits share a database transaction, and each
// has a revision and an outcome of its own.
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if err := s.admit(ctx, errors.Join(txn.Validate(limits), checkConditions(txn.Guards), s.checkWritable())); err != nil {
		return store.Result{}, err
	}
	f, err := s.newFence(ctx)
	if err != nil {
		return store.Result{}, err
	}
	c := &commit{txn: cloneTxn(txn), size: txn.Size(), fence: f, done: make(chan struct{})}
	if !s.enqueue(c) {
		return store.Result{}, errClosed
	}
	timer := time.NewTimer(s.timeout)
	defer timer.Stop()
	select {
	case <-c.done:
		return c.result, c.err
	case <-ctx.Done():
	case <-timer.C:
	}
	inFlight := s.commits.withdraw(c)
	if !inFlight {
		return store.Result{}, s.gaveUp(ctx, errors.New("the commit could not be sent"))
	}
	select {
	case <-c.done: // the request has a timeout of its own
		return c.result, c.err
	case <-ctx.Done():
		return store.Result{}, fmt.Errorf("postgres: %w: %w", store.ErrUnknownOutcome, ctx.Err())
	}
}

// cloneTxn copies txn, which may be in use after its caller has given up.
func cloneTxn(txn store.Txn) store.Txn {
	txn = store.Txn{Guards: slices.Clone(txn.Guards), Deletes: slices.Clone(txn.Deletes), Puts: slices.Clone(txn.Puts), Describe: slices.Clone(txn.Describe)}
	for i := range txn.Puts {
		txn.Puts[i].Value = bytes.Clone(txn.Puts[i].Value)
	}
	return txn
}

// enqueue reports false if s is closed.
func (s *Store) enqueue(c *commit) bool {
	q := &s.commits
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.sending {
		s.mu.Lock()
		q.sending = s.spawnLocked(s.sendCommits)
		s.mu.Unlock()
	}
	if q.sending {
		q.waiting = append(q.waiting, c)
	}
	return q.sending
}

// withdraw keeps c from being sent, or sent again.
func (q *commitQueue) withdraw(c *commit) (inFlight bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.withdrawn = true
	return c.inFlight
}

// sendCommits runs until no commit waits. A group is taken from the queue only once there is a
// connection for it, so that in an outage commits fail for certain, and not with unknown outcomes.
func (s *Store) sendCommits() {
	for s.commits.keepSending() {
		err := s.call(s.life, s.sendGroup)
		if err != nil && !errors.Is(err, store.ErrUnavailable) {
			s.commits.failAll(err)
		}
	}
}

func (q *commitQueue) keepSending() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = slices.DeleteFunc(q.waiting, func(c *commit) bool { return c.withdrawn })
	q.sending = len(q.waiting) > 0
	return q.sending
}

func (q *commitQueue) failAll(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.waiting {
		c.finish(store.Result{}, err)
	}
	q.waiting = nil
}

// take removes the next group from the queue.
func (q *commitQueue) take() *group {
	q.mu.Lock()
	defer q.mu.Unlock()
	g := new(group)
	left := q.waiting[:0]
	for _, c := range q.waiting {
		switch fenced := c.fence.check(); {
		case c.withdrawn: // safeguard: pg-abandoned-write-is-not-sent
		case fenced != nil: // safeguard: pg-write-stays-in-its-history
			c.finish(store.Result{}, fenced)
		case g.admits(c): // safeguard: pg-group-is-independent
			g.add(c)
			c.inFlight = true
		default:
			left = append(left, c)
		}
	}
	clear(q.waiting[len(left):])
	q.waiting = left
	return g
}

// putBack returns a group that had no effect to the front of the queue.
func (q *commitQueue) putBack(g *group, cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var again []*commit
	for _, c := range g.commits {
		c.inFlight = false
		if c.withdrawn {
			c.finish(store.Result{}, fmt.Errorf("postgres: %w: %s", store.ErrUnavailable, cause.Error()))
		} else {
			again = append(again, c)
		}
	}
	q.waiting = append(again, q.waiting...)
}

// sendGroup is a [request]. It returns an error only if nothing was applied.
func (s *Store) sendGroup(_ context.Context, l link) error {
	g := s.commits.take()
	if len(g.commits) == 0 {
		return nil
	}
	// However long the connection took, the answer gets the whole timeout.
	ctx, cancel := context.WithTimeout(s.life, s.timeout)
	defer cancel()
	out, err := g.send(ctx, l, s.sender)
	if err == nil {
		// A pool may be set to cancel a late request. If that ends the wait for a standby, the
		// server still answers with success.
		err = ctx.Err()
	}
	switch {
	case err == nil:
		s.remember(l.server, out.after) // safeguard: pg-commits-are-remembered
		s.announce(g, out, l.server)
		for i, c := range g.commits {
			c.finish(out.results[i], out.errs[i])
		}
	case rolledBack(err): // safeguard: pg-write-is-sent-once
		s.commits.putBack(g, err)
		return err
	default:
		s.wakeWatchers()
		for _, c := range g.commits {
			c.finish(store.Result{}, fmt.Errorf("postgres: %w: %s", store.ErrUnknownOutcome, err.Error()))
		}
	}
	return nil
}

// announce tells the Store's watchers of a group's changes. They ignore its notification.
func (s *Store) announce(g *group, out outcome, srv *server) {
	if out.after.revision == out.before.revision {
		return
	}
	for _, w := range s.watchers() {
		w.hear(g, out, srv)
	}
}
