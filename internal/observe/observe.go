// Package observe times a cache's calls that wait for the store, and tells an exporter
// of them. It lets the exporters see more than Stats without the cache importing them:
// they get a cache's Recorder from cache.Attached.
package observe

import (
	"context"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind is a class of calls that are timed together.
type Kind int

// The kinds.
const (
	Miss   Kind = iota // a read that waits for a load
	Sync               // Sync, and that of a Refresh
	Write              // a write or a transaction, with its retries, until it is readable
	Commit             // one round trip of a write to the store
	Bulk               // a whole call of Bulk
	Kinds              // how many there are
)

func (k Kind) String() string { return [...]string{"miss", "sync", "write", "commit", "bulk"}[k] }

// Bounds are the upper bounds, in seconds, of the latency buckets.
var Bounds = [...]float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

// An Exporter is told of each call, on the caller's goroutine.
type Exporter interface {
	// Start returns a span, or nil if the call is not traced. key may be empty.
	Start(ctx context.Context, name, key string) (context.Context, Span)
	// Took reports a call that has ended.
	Took(ctx context.Context, kind Kind, d time.Duration, err error)
}

// A Recorder has one cache's latencies. The zero value is ready for use.
type Recorder struct {
	exporter  atomic.Pointer[Exporter]
	latencies [Kinds]struct {
		buckets [len(Bounds) + 1]atomic.Uint64
		sum     atomic.Int64
	}
}

// Attach sets the exporter, unless there is one.
func (r *Recorder) Attach(e Exporter) (detach func(), ok bool) {
	return func() { r.exporter.CompareAndSwap(&e, nil) }, r.exporter.CompareAndSwap(nil, &e)
}

// Latency returns how many calls of a kind have ended, their total seconds, and how
// many took at most each bound.
func (r *Recorder) Latency(kind Kind) (count uint64, sum float64, atMost map[float64]uint64) {
	l := &r.latencies[kind]
	atMost = make(map[float64]uint64, len(Bounds))
	for i, bound := range Bounds {
		count += l.buckets[i].Load()
		atMost[bound] = count
	}
	return count + l.buckets[len(Bounds)].Load(), time.Duration(l.sum.Load()).Seconds(), atMost
}

// A Call is one that has begun.
type Call struct {
	recorder *Recorder
	kind     Kind
	began    time.Time
	ctx      context.Context
	exporter Exporter
	span     Span
}

// Begin starts timing a call. The call's work should use the returned context.
func (r *Recorder) Begin(ctx context.Context, kind Kind, name, key string) (context.Context, Call) {
	call := Call{recorder: r, kind: kind, began: time.Now()}
	if e := r.exporter.Load(); e != nil {
		call.exporter = *e
		ctx, call.span = call.exporter.Start(ctx, name, key)
		if call.span != nil {
			ctx = context.WithValue(ctx, spanKey{}, call.span)
		}
	}
	call.ctx = ctx
	return ctx, call
}

// Begun reports whether c is from Begin, and not the zero Call.
func (c *Call) Begun() bool { return c.recorder != nil }

// End records the call, unless it is the zero Call.
func (c *Call) End(err error) {
	if !c.Begun() {
		return
	}
	took, l := time.Since(c.began), &c.recorder.latencies[c.kind]
	l.buckets[sort.SearchFloat64s(Bounds[:], took.Seconds())].Add(1)
	l.sum.Add(int64(took))
	if c.exporter != nil {
		c.exporter.Took(c.ctx, c.kind, took, err)
	}
	if c.span != nil {
		c.span.End(err)
	}
}

// A Span is a call's or a read's place in a trace.
type Span interface {
	// StartRead starts a child span for a shared read that began at a time.
	StartRead(began time.Time) Span
	// Link links to the span of a read, which may come from another exporter.
	Link(read Span)
	End(err error)
}

type spanKey struct{}

// A Read is a read of the store that several calls may share. It gets a span only when a
// traced call joins it, in that call's trace, so it is sampled whenever any of them is.
type Read struct {
	Began time.Time

	mu    sync.Mutex
	span  Span
	ended bool
	err   error
}

// Join links the span of the call that ctx is from, if any, to that of the read.
func (r *Read) Join(ctx context.Context) {
	caller, ok := ctx.Value(spanKey{}).(Span)
	if !ok {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.span == nil {
		r.span = caller.StartRead(r.Began)
		if r.ended {
			r.span.End(r.err)
		}
	}
	caller.Link(r.span)
}

// End records the read's result.
func (r *Read) End(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended, r.err = true, err
	if r.span != nil {
		r.span.End(err)
	}
}
