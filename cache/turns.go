package cache

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// maxTurn is how long a write keeps the next of its key waiting. Its function may be
// slow, or may itself be waiting for that write.
const maxTurn = 50 * time.Millisecond

// turns lines up a cache's read-modify-writes of one key, first come first served. Of
// writes that start from the same version only one can win, so to send them together
// wastes the store's time and starves the unlucky. Safety never rests on this: every
// such write is still guarded.
type turns struct {
	mu      sync.Mutex
	lines   map[string]*line // by key in the store
	streaks streaks
}

type line struct {
	occupied chan struct{} // holds a token while somebody has the turn
	members  int           // guarded by turns.mu
}

// A turn is the right to write a key next. It lasts until it ends, or for maxTurn.
type turn struct {
	of     *turns
	key    string
	line   *line
	began  time.Time
	lapse  *time.Timer
	waited bool // whether the key may have changed while it was taken
}

// take waits for key's turn, unless ctx or life ends.
func (q *turns) take(ctx, life context.Context, key string) (*turn, error) {
	t := &turn{of: q, key: key}
	q.join(t)
	select {
	case t.line.occupied <- struct{}{}:
	default:
		t.waited = true
		select {
		case t.line.occupied <- struct{}{}:
		case <-ctx.Done():
			q.leave(t)
			return nil, fmt.Errorf("nothing was written: %w", ctx.Err())
		case <-life.Done():
			q.leave(t)
			return nil, ErrClosed
		}
	}
	t.began = time.Now()
	if gap := q.gap(t); gap > 0 {
		if deadline, ok := ctx.Deadline(); ok { // fairness must not fail the write
			gap = min(gap, time.Until(deadline)/4)
		}
		t.waited = true
		select { // the write itself reports the end of either context
		case <-time.After(gap):
		case <-ctx.Done():
		case <-life.Done():
		}
	}
	t.lapse = time.AfterFunc(maxTurn, t.pass)
	return t, nil
}

// end ends the turn, in which the key was written or not.
func (t *turn) end(wrote bool) {
	if wrote {
		t.of.mu.Lock()
		t.of.streaks.wrote(t.key, t.began, time.Now())
		t.of.mu.Unlock()
	}
	if t.lapse.Stop() {
		t.pass()
	}
}

func (t *turn) pass() {
	<-t.line.occupied
	t.of.leave(t)
}

func (q *turns) gap(t *turn) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.streaks.gap(t.key, t.began)
}

func (q *turns) join(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lines == nil {
		q.lines = map[string]*line{}
	}
	if t.line = q.lines[t.key]; t.line == nil {
		t.line = &line{occupied: make(chan struct{}, 1)}
		q.lines[t.key] = t.line
	}
	t.line.members++
}

func (q *turns) leave(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.line.members--; t.line.members == 0 {
		delete(q.lines, t.key)
	}
}
