package cache

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// maxTurn is how long an update keeps the next of its key waiting. Its function
// may be slow, or may itself be waiting for that update.
const maxTurn = 50 * time.Millisecond

// A queue lines up a cache's updates of one key, first come first served. Of updates
// that start from the same version only one can win, so to send them together
// wastes the store's time and starves the unlucky. Safety never rests on this:
// every update is still guarded.
type queue struct {
	mu    sync.Mutex
	lines map[string]*line // by key in the store
}

type line struct {
	head    chan struct{} // holds a token while somebody has the turn
	members int           // guarded by queue.mu
}

// take waits for key's turn. It lasts until done is called, or for maxTurn.
func (q *queue) take(ctx, life context.Context, key string) (done func(), err error) {
	l := q.join(key)
	select {
	case l.head <- struct{}{}:
	case <-ctx.Done():
		q.leave(key, l)
		return nil, fmt.Errorf("nothing was written: %w", ctx.Err())
	case <-life.Done():
		q.leave(key, l)
		return nil, ErrClosed
	}
	pass := func() {
		<-l.head
		q.leave(key, l)
	}
	lapse := time.AfterFunc(maxTurn, pass)
	return func() {
		if lapse.Stop() {
			pass()
		}
	}, nil
}

func (q *queue) join(key string) *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lines == nil {
		q.lines = map[string]*line{}
	}
	l := q.lines[key]
	if l == nil {
		l = &line{head: make(chan struct{}, 1)}
		q.lines[key] = l
	}
	l.members++
	return l
}

func (q *queue) leave(key string, l *line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.members--; l.members == 0 {
		delete(q.lines, key)
	}
}
