// Package logqueue runs a slog handler on a goroutine of its own, so that it can
// neither delay the code that logs nor deadlock by calling that code.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
)

// capacity is how many records may wait for the handler before more are dropped.
const capacity = 256

// A Queue is a logger that never blocks.
type Queue struct {
	*slog.Logger

	records chan record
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
		q.Logger = slog.New(handler{log.Handler(), q.records})
		q.running.Go(q.run)
	}
	return q
}

// Close returns once the waiting records are handled. Later ones are dropped.
func (q *Queue) Close() {
	close(q.closing)
	q.running.Wait()
}

func (q *Queue) run() {
	for {
		select {
		case r := <-q.records:
			r.handle()
		case <-q.closing:
			for range len(q.records) {
				(<-q.records).handle()
			}
			return
		}
	}
}

func (r record) handle() {
	if ctx := context.Background(); r.to.Enabled(ctx, r.Level) {
		_ = r.to.Handle(ctx, r.Record) // slog.Logger drops this error too
	}
}

type handler struct {
	to      slog.Handler
	records chan<- record
}

// Enabled leaves the question to the queue's goroutine, since it may block too.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	select {
	case h.records <- record{r.Clone(), h.to}:
	default:
	}
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.to.WithAttrs(attrs), h.records}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.to.WithGroup(name), h.records} }
