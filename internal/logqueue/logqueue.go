// Package logqueue runs a slog handler on a goroutine of its own, so that it can
// neither delay the code that logs nor deadlock by calling that code.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
)

// capacity is how many records may wait for the handler before more are dropped.
const capacity = 256

// A Queue is a logger that never blocks.
type Queue struct {
	*slog.Logger

	records chan record
	dropped atomic.Int64 // records that found the queue full, and are not yet reported
	closing chan struct{}
	running sync.WaitGroup
}

type record struct {
	slog.Record
	to slog.Handler
}

// New returns a queue that leads to log. If log is nil, it discards everything.
func New(log *slog.Logger) *Queue {
	q := &Queue{Logger: slog.New(slog.DiscardHandler), closing: make(chan struct{})}
	if log != nil {
		q.records = make(chan record, capacity)
		q.Logger = slog.New(handler{log.Handler(), q})
		q.running.Go(func() { q.run(log) })
	}
	return q
}

// Close returns once the waiting records are handled. Later ones are dropped.
func (q *Queue) Close() {
	close(q.closing)
	q.running.Wait()
}

func (q *Queue) run(log *slog.Logger) {
	for open := true; open; {
		select {
		case r := <-q.records:
			r.handle()
		case <-q.closing:
			open = false
		}
		for range len(q.records) {
			(<-q.records).handle()
		}
		dropped := q.dropped.Swap(0)
		if dropped > 0 {
			log.Warn("log records were dropped", "count", dropped)
		}
	}
}

func (r record) handle() {
	if ctx := context.Background(); r.to.Enabled(ctx, r.Level) {
		_ = r.to.Handle(ctx, r.Record) // slog.Logger drops this error too
	}
}

type handler struct {
	to    slog.Handler
	queue *Queue
}

// Enabled leaves the question to the queue's goroutine, since it may block too.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	select {
	case h.queue.records <- record{r.Clone(), h.to}:
	default:
		h.queue.dropped.Add(1)
	}
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.to.WithAttrs(attrs), h.queue}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.to.WithGroup(name), h.queue} }
