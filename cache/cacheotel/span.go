package cacheotel

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/observe"
)

// maxKey is how many bytes of a key a span has.
const maxKey = 256

func (e *exporter) Start(ctx context.Context, name, key string) (context.Context, observe.Span) {
	if e.tracer == nil || !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, nil
	}
	attrs := []attribute.KeyValue{e.name}
	if key != "" { // OTLP refuses a whole batch for one string that is not UTF-8
		attrs = append(attrs, attribute.String("metacache.key", strings.ToValidUTF8(key[:min(len(key), maxKey)], "\uFFFD")))
	}
	traced, s := e.tracer.Start(ctx, "metacache."+name, trace.WithAttributes(attrs...))
	if !s.IsRecording() {
		s.End()
		return ctx, nil
	}
	return traced, &span{of: e, span: s}
}

type span struct {
	of   *exporter
	span trace.Span

	mu     sync.Mutex // since the functions of a Bulk run on several goroutines
	linked map[*span]bool
}

func (s *span) StartRead(began time.Time) observe.Span {
	_, read := s.of.tracer.Start(trace.ContextWithSpan(context.Background(), s.span), "metacache.read",
		trace.WithTimestamp(began), trace.WithAttributes(s.of.name))
	return &span{of: s.of, span: read}
}

func (s *span) Link(to observe.Span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	read, ok := to.(*span)
	if !ok || s.linked[read] {
		return
	}
	if s.linked == nil {
		s.linked = map[*span]bool{}
	}
	s.linked[read] = true
	s.span.AddLink(trace.Link{SpanContext: read.span.SpanContext()})
}

// End records the class of err, but not its text, which may quote a value.
func (s *span) End(err error) {
	if err != nil {
		errorType, fault := classify(err)
		s.span.SetAttributes(errorType)
		if fault {
			s.span.SetStatus(codes.Error, "")
		}
	}
	s.span.End()
}

// classify names an error, and says whether it is a fault rather than an answer about a key.
func classify(err error) (errorType attribute.KeyValue, fault bool) {
	for _, known := range []struct {
		err   error
		class string
		fault bool
	}{
		{cache.ErrUnknownOutcome, "unknown_outcome", true},
		{cache.ErrUnavailable, "unavailable", true},
		{cache.ErrStale, "stale", true},
		{cache.ErrSessionLost, "session_lost", true},
		{cache.ErrTooLarge, "too_large", true},
		{cache.ErrClosed, "closed", true},
		{context.DeadlineExceeded, "deadline_exceeded", true},
		{context.Canceled, "canceled", true},
		{cache.ErrConflict, "conflict", false},
		{cache.ErrExists, "exists", false},
		{cache.ErrNotFound, "not_found", false},
	} {
		if errors.Is(err, known.err) {
			return attribute.String("error.type", known.class), known.fault
		}
	}
	return attribute.String("error.type", "_OTHER"), true
}
