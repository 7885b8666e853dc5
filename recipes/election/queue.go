package election

import (
	"context"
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
	name       queueName
	users      int           // guarded by openQueues.mu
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

type queueName struct {
	c      *cache.Cache
	prefix string
}

var openQueues = struct {
	mu     sync.Mutex
	byName map[queueName]*queue
}{byName: map[queueName]*queue{}}

// openQueue returns the queue at prefix, to be released later.
func openQueue(ctx context.Context, c *cache.Cache, prefix string) (*queue, error) {
	for {
		q, isNew := acquireQueue(queueName{c, prefix})
		if isNew {
			return q, q.open(ctx)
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

func acquireQueue(name queueName) (q *queue, isNew bool) {
	openQueues.mu.Lock()
	defer openQueues.mu.Unlock()
	if q = openQueues.byName[name]; q == nil {
		q = &queue{
			name: name, opened: make(chan struct{}), stopped: make(chan struct{}),
			order: newOrder(), own: map[string]*Term{}, unheard: map[*Term]struct{}{}, late: map[string]func(){},
		}
		openQueues.byName[name], isNew = q, true
	}
	q.users++
	return q, isNew
}

func (q *queue) open(ctx context.Context) (err error) {
	defer close(q.opened)
	// What lies deeper may be another election, such as "locks/db/t1/" under "locks/db/".
	isSegment := func(key string) bool { return !strings.Contains(key, "/") }
	if q.candidates, err = cache.NewMirror(ctx, q.name.c, q.name.prefix, cache.Bytes(), cache.WithKeyFilter(isSegment)); err != nil {
		q.forget()
		return err
	}
	go q.follow()
	return nil
}

// retain adds a user to a queue that has one.
func (q *queue) retain() {
	openQueues.mu.Lock()
	defer openQueues.mu.Unlock()
	q.users++
}

// release removes a user, and closes the queue after the last.
func (q *queue) release() {
	openQueues.mu.Lock()
	q.users--
	last := q.users == 0
	if last {
		q.forgetLocked()
	}
	openQueues.mu.Unlock()
	if last && q.candidates != nil {
		q.candidates.Close()
		<-q.stopped
	}
}

func (q *queue) forget() {
	openQueues.mu.Lock()
	defer openQueues.mu.Unlock()
	q.forgetLocked()
}

func (q *queue) forgetLocked() {
	if openQueues.byName[q.name] == q {
		delete(openQueues.byName, q.name)
	}
}

// follow runs until the mirror or its cache is closed.
func (q *queue) follow() {
	defer close(q.stopped)
	defer q.forget()
	for change, err := range q.name.c.Watch(context.Background(), q.candidates) {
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
		if t.checkPlace(); t.Token() <= change.Revision() {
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
