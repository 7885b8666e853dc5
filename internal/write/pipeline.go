package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/store"
)

const (
	// maxInFlight bounds the commits whose events have not arrived. etcd queues 128 revisions
	// for a watch, and sets aside one that overflows for up to 100 ms. This leaves half of
	// that queue to other caches' writes.
	maxInFlight = 64
	// maxSenders is how many of those commits may be of requests that can share one. With
	// two, the store works on one group while the callers of the other run.
	maxSenders = 2
)

// A pipeline decides when a request is sent. Every commit needs room, which callers get in
// the order that they came.
//
// A request that can share a commit needs a sender first. If there are fewer than
// maxSenders, its caller becomes one, and sends it alone. Otherwise it joins the queue, and
// the next sender to finish takes all the queued requests that fit in one group.
type pipeline struct {
	room chan struct{} // holds a token for each commit in flight
	born time.Time     // when its clock began
	// expired is a time on that clock, which only rises. Requests that have waited since
	// before it are not sent.
	expired  atomic.Int64
	answered atomic.Int64   // when a commit's answer and event last came
	running  sync.WaitGroup // the senders that are goroutines of its own

	mu      sync.Mutex
	senders int       // maxSenders unless the queue is empty
	queue   []*queued // oldest first
}

// A queued request is one that a sender commits on its caller's behalf.
type queued struct {
	*request
	done    chan outcome
	attempt atomic.Pointer[attempt] // the last that it was part of; nil before the first
}

// An attempt is one try at committing a group of queued requests.
type attempt struct {
	group
	callers []*queued
	left    atomic.Int64 // how many of them have stopped waiting
	cancel  context.CancelFunc
}

func (p *pipeline) now() time.Duration { return time.Since(p.born) }

// expire is called when a commit gets no answer. Unless others have had one lately, it fails the
// requests that have waited for longer than timeout, so that in an outage a long line does not
// take one timeout after another.
func (p *pipeline) expire(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := p.now(); now-time.Duration(p.answered.Load()) > timeout/2 {
		p.expired.Store(int64(now - timeout))
	}
}

// submit commits r, and returns its outcome. If shared is true, other requests may be in
// the same commit.
func (w *Writer) submit(r *request, shared bool) outcome {
	r.submitted = w.pipeline.now()
	var g group
	if !shared {
		g.add(r)
		late := w.commitInOrder(r.ctx, &g)
		return w.outcomeOf(r, &g, late)
	}
	if q := w.pipeline.becomeSenderOrQueue(r); q != nil {
		return w.await(q)
	}
	hasRoom := w.pipeline.enter(r.ctx)
	defer w.handOver(hasRoom)
	g.add(r)
	late := w.commit(r.ctx, &g)
	return w.outcomeOf(r, &g, late)
}

// commitInOrder is commit, once there is room.
func (w *Writer) commitInOrder(ctx context.Context, g *group) (late error) {
	hasRoom := w.pipeline.enter(ctx)
	if hasRoom {
		defer w.pipeline.leave()
	}
	return w.commit(ctx, g)
}

// enter waits for room. If ctx ends first it reports false, and a commit would send nothing.
func (p *pipeline) enter(ctx context.Context) (hasRoom bool) {
	select { // safeguard: commits-in-flight-are-bounded
	case p.room <- struct{}{}:
		hasRoom = true
	case <-ctx.Done():
	}
	return hasRoom
}

func (p *pipeline) leave() { <-p.room }

// becomeSenderOrQueue returns nil if the caller is now a sender, and otherwise r's place in the queue.
func (p *pipeline) becomeSenderOrQueue(r *request) *queued {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.senders < maxSenders {
		p.senders++
		return nil
	}
	q := &queued{request: r, done: make(chan outcome, 1)}
	p.queue = append(p.queue, q)
	return q
}

// handOver ends a caller's time as a sender. If requests are queued, a goroutine takes its place.
// That takes its room too, or else the queue would fall behind callers that came later.
func (w *Writer) handOver(hasRoom bool) {
	p := &w.pipeline
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.config.Follower.Life().Err() != nil { // Close may be past waiting for goroutines
		for _, q := range p.queue {
			q.done <- outcome{err: store.ErrClosed}
		}
		p.queue = nil
	}
	if len(p.queue) > 0 {
		p.running.Go(func() { w.sendQueued(hasRoom) })
		return
	}
	p.senders--
	if hasRoom {
		p.leave()
	}
}

// sendQueued is a sender until the queue is empty.
func (w *Writer) sendQueued(hasRoom bool) {
	p, limits := &w.pipeline, w.config.Store.Limits()
	if !hasRoom {
		p.room <- struct{}{}
	}
	defer p.leave()
	for a := p.takeGroup(limits); a != nil; a = p.takeGroup(limits) {
		w.commitQueued(a)
	}
}

// takeGroup takes the next group from the queue. If there is none, it returns nil, and its
// caller is no longer a sender. A request that clashes with the group keeps its place, and
// so leads the next one.
func (p *pipeline) takeGroup(limits store.Limits) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := new(attempt)
	var clashing []*queued
	seen := 0
	for ; seen < len(p.queue) && len(clashing) < limits.MaxOps; seen++ {
		q := p.queue[seen]
		if q.ctx.Err() != nil { // its caller has left
			continue
		}
		if a.clashes(q.request) {
			clashing = append(clashing, q)
			continue
		}
		if !a.fits(q.request, limits) {
			break
		}
		a.include(q)
	}
	gone := seen - len(clashing)
	clear(p.queue[:gone])
	p.queue = p.queue[gone:]
	copy(p.queue, clashing)
	if len(a.callers) == 0 {
		p.senders, p.queue = p.senders-1, nil
		return nil
	}
	return a
}

func (a *attempt) include(q *queued) {
	a.add(q.request)
	a.callers = append(a.callers, q)
}

// commitQueued commits a group, and gives each caller its outcome. If some members fail, the
// rest go again. They take in no newcomers, who might fail them again, and so on for ever.
func (w *Writer) commitQueued(a *attempt) {
	ctx, cancel := context.WithCancel(w.config.Follower.Life())
	defer cancel()
	a.cancel = cancel
	for _, q := range a.callers {
		q.attempt.Store(a)
	}
	late := w.commit(ctx, &a.group)
	var again []*queued
	size := len(a.callers)
	for _, q := range a.callers {
		switch out := w.outcomeOf(q.request, &a.group, late); {
		case errors.Is(out.err, errSplit): // halving finds the member at fault
			again, size = append(again, q), (len(a.callers)+1)/2
		case errors.Is(out.err, errNotItsFault):
			again = append(again, q)
		default:
			q.done <- out
		}
	}
	for part := range slices.Chunk(again, size) {
		next := new(attempt)
		for _, q := range part {
			next.include(q)
		}
		w.commitQueued(next)
	}
}

// await returns a queued request's outcome, or as much as is known of it when its context ends.
//
// commitQueued records an attempt before the commit checks the members' contexts, and this
// looks for the attempt after the context has ended. So no later attempt sends the request.
func (w *Writer) await(q *queued) outcome {
	select {
	case out := <-q.done:
		return out
	case <-q.ctx.Done():
	}
	cause, a := q.ctx.Err(), q.attempt.Load()
	switch {
	case len(q.done) > 0:
		return <-q.done
	case a == nil:
		return outcome{err: cause}
	}
	left := a.left.Add(1)
	if left == int64(len(a.callers)) {
		defer a.cancel()
	}
	if a.answer.Load() == nil {
		return outcome{err: w.failed(q.request, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, cause), false)}
	}
	out := w.outcomeOf(q.request, &a.group, cause)
	if errors.Is(out.err, errSplit) || errors.Is(out.err, errNotItsFault) {
		out.err = cause
	}
	return out
}

// Close waits for the writer's goroutines. The follower must have been stopped.
func (w *Writer) Close() {
	w.pipeline.mu.Lock() // after which handOver starts no more
	defer w.pipeline.running.Wait()
	defer w.pipeline.mu.Unlock()
}
