package election

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/metacache/metacache/cache"
)

// A queue follows the candidates under one prefix of one cache, and tells each of
// this process's own when it has won or lost its place.
//
// All elections and locks on that prefix share it. If each had its own mirror and
// subscriber, n waiting callers would each hear of all n arrivals and departures.
type queue struct {
	table      *queueTable
	prefix     string
	users      int           // guarded by table.mu
	opened     chan struct{} // closed once candidates is set, or has failed to open
	candidates *cache.Mirror[[]byte]
	stopped    chan struct{} // closed when the mirror or its cache is

	mu    sync.Mutex
	order order
	own   map[string]*Term // by key
	// unheard has those of own that no event has mentioned yet. None ever may: a
	// subscriber that falls behind hears nothing of a key that came and went.
	unheard map[*Term]struct{}
	late    map[string]func() // called when a key whose campaign has given up is written after all
}

// A queueTable has the open queues of one cache.
type queueTable struct {
	mu       sync.Mutex
	byPrefix map[string]*queue
}

// openQueue returns the queue at prefix, to be released later.
func openQueue(ctx context.Context, c *cache.Cache, prefix string) (*queue, error) {
	if c == nil {
		return nil, errors.New("the cache is nil")
	}
	for {
		q, isNew := cache.Attached[queueTable](c).acquire(prefix)
		if isNew {
			return q, q.open(ctx, c)
		}
		select {
		case <-q.opened:
		case <-ctx.Done():
			q.release()
			return nil, ctx.Err()
		}
		if q.candidates != nil {
			return q, nil
		}
		// Its opener failed, perhaps only because its own context ended.
	}
}

func (t *queueTable) acquire(prefix string) (q *queue, isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byPrefix == nil {
		t.byPrefix = map[string]*queue{}
	}
	q = t.byPrefix[prefix]
	if q == nil {
		q = &queue{
			table: t, prefix: prefix, opened: make(chan struct{}), stopped: make(chan struct{}),
			order: newOrder(), own: map[string]*Term{}, unheard: map[*Term]struct{}{}, late: map[string]func(){},
		}
		t.byPrefix[prefix], isNew = q, true
	}
	q.users++
	return q, isNew
}

func (q *queue) open(ctx context.Context, c *cache.Cache) (err error) {
	defer close(q.opened)
	// What lies deeper may be another election, such as "locks/db/t1/" under "locks/db/".
	isSegment := func(key string) bool { return !strings.Contains(key, "/") }
	q.candidates, err = cache.NewMirror(ctx, c, q.prefix, cache.Bytes(), cache.WithKeyFilter(isSegment))
	if err != nil {
		q.forget()
		return err
	}
	go q.follow(c)
	return nil
}

// retain adds a user to a queue that has one.
func (q *queue) retain() {
	q.table.mu.Lock()
	defer q.table.mu.Unlock()
	q.users++
}

// release removes a user, and closes the queue after the last.
func (q *queue) release() {
	q.table.mu.Lock()
	q.users--
	last := q.users == 0
	if last {
		q.forgetLocked()
	}
	q.table.mu.Unlock()
	if last && q.candidates != nil {
		q.candidates.Close()
		<-q.stopped
	}
}

func (q *queue) forget() {
	q.table.mu.Lock()
	defer q.table.mu.Unlock()
	q.forgetLocked()
}

func (q *queue) forgetLocked() {
	if q.table.byPrefix[q.prefix] == q {
		delete(q.table.byPrefix, q.prefix)
	}
}

// follow runs until the mirror or its cache is closed.
func (q *queue) follow(c *cache.Cache) {
	defer close(q.stopped)
	defer q.forget()
	for change, err := range c.Watch(context.Background(), q.candidates) {
		if err == nil {
			q.apply(change)
		}
	}
}

func (q *queue) apply(change cache.Change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ev := range q.candidates.Events(change) {
		q.order.apply(ev)
		if landed := q.late[ev.Key]; landed != nil {
			landed()
		}
		if t := q.own[ev.Key]; t != nil {
			delete(q.unheard, t)
			t.checkPlace()
		}
	}
	for t := range q.unheard {
		t.checkPlace()
		if t.Token() <= change.Revision() {
			delete(q.unheard, t)
		}
	}
	q.announceLocked()
}

// add follows a candidate whose key the mirror has shown.
func (q *queue) add(t *Term) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.free.isSet() { // Election.Close has been quicker
		return
	}
	q.own[t.key], q.unheard[t] = t, struct{}{}
	t.checkPlace()
	q.announceLocked()
}

func (q *queue) remove(t *Term) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.own, t.key)
	delete(q.unheard, t)
}

func (q *queue) announceLocked() {
	if first := q.order.first(); first != nil {
		if t := q.own[first.Key()]; t != nil && t.Token() == first.Created() {
			t.first.set()
		}
	}
}

// A flag is set once, and can be waited for.
type flag struct {
	done chan struct{}
	once sync.Once
}

func newFlag() *flag { return &flag{done: make(chan struct{})} }

func (f *flag) set() { f.once.Do(func() { close(f.done) }) }

func (f *flag) isSet() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
