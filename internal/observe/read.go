package observe

import (
	"context"
	"sync"
	"time"
)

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
		if r.span = caller.StartRead(r.Began); r.ended {
			r.span.End(r.err)
		}
	}
	caller.Link(r.span)
}

// End records the read's result.
func (r *Read) End(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended, r.err = true, err; r.span != nil {
		r.span.End(err)
	}
}
