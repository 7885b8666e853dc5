package write

import (
	"context"
	"fmt"
	"slices"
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

// A turn is the right to write a key next. It lasts until it is ended, or for maxTurn.
type turn struct {
	key   string
	line  *line
	began time.Time
	lapse *time.Timer
}

// heldTurns has the turns that one call holds.
type heldTurns struct {
	of    *turns
	turns []turn
}

// take waits for the turns of keys, which must be sorted, so that two calls never wait for
// each other. It reports whether it had to wait, in which case the keys may have changed.
func (h *heldTurns) take(ctx context.Context, keys ...string) (waited bool, _ error) {
	q := h.of
	for i, key := range keys {
		if i > 0 && key == keys[i-1] {
			continue
		}
		l := q.join(key)
		select {
		case l.occupied <- struct{}{}:
		default:
			waited = true
			select {
			case l.occupied <- struct{}{}:
			case <-ctx.Done():
				q.leave(key, l)
				return true, fmt.Errorf("nothing was written: %w", ctx.Err())
			}
		}
		began := time.Now()
		if gap := q.gap(ctx, key, began); gap > 0 {
			waited = true
			select { // the write itself reports the end of the context
			case <-time.After(gap):
			case <-ctx.Done():
			}
		}
		h.turns = append(h.turns, turn{key, l, began, time.AfterFunc(maxTurn, func() { q.pass(key, l) })})
	}
	return waited, nil
}

// wrote records that the call has written keys, which must be sorted.
func (h *heldTurns) wrote(keys ...string) {
	h.of.mu.Lock()
	defer h.of.mu.Unlock()
	for _, t := range h.turns {
		if _, written := slices.BinarySearch(keys, t.key); written {
			h.of.streaks.wrote(t.key, t.began, time.Now())
		}
	}
}

// end passes on the turns that have not lapsed.
func (h *heldTurns) end() {
	for _, t := range h.turns {
		stillHeld := t.lapse.Stop()
		if stillHeld {
			h.of.pass(t.key, t.line)
		}
	}
	h.turns = nil
}

// gap returns how long a write of key waits, to let other caches write it.
func (q *turns) gap(ctx context.Context, key string, now time.Time) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	gap := q.streaks.gap(key, now)
	if deadline, ok := ctx.Deadline(); ok { // fairness must not fail the write
		gap = min(gap, deadline.Sub(now)/4)
	}
	return gap
}

func (q *turns) join(key string) *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lines[key] == nil {
		q.lines[key] = &line{occupied: make(chan struct{}, 1)}
	}
	q.lines[key].members++
	return q.lines[key]
}

func (q *turns) pass(key string, l *line) {
	<-l.occupied
	q.leave(key, l)
}

func (q *turns) leave(key string, l *line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l.members--
	if l.members == 0 {
		delete(q.lines, key)
	}
}

// Queued returns how many keys have writes in line.
func (w *Writer) Queued() int {
	w.turns.mu.Lock()
	defer w.turns.mu.Unlock()
	return len(w.turns.lines)
}
