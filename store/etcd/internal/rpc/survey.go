package rpc

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/backoff"
)

// maxSurveyWait is how long a survey that has one answer waits for the others.
const maxSurveyWait = 500 * time.Millisecond

// An answer is one connection's reply to a survey, or its refusal.
type answer[T any] struct {
	conn  *Conn
	reply T
	err   error
}

func answered[T any](answers []answer[T], c *Conn) bool {
	return slices.ContainsFunc(answers, func(a answer[T]) bool { return a.conn == c })
}

// survey sends a request on every connection, whichever cluster it leads to. It
// returns once all have answered, or enough, if set, is satisfied, or the rest have
// had their time. If ctx ends before any answers, it returns the last failure, if any.
func survey[T any](ctx context.Context, s *Client, send func(context.Context, *Attempt) (T, error), enough func([]answer[T]) bool) (answers []answer[T], failure error) {
	var askers sync.WaitGroup
	var mu sync.Mutex // guards failure
	defer askers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The askers share a route, which gives a connection to one of them only. One
	// that has its answer does not leave the route, so no connection answers twice.
	n, shared := s.endpoints(), new(route)
	results := make(chan answer[T], n)
	ask := func() {
		pause := backoff.Resend()
		for tries := 1; ctx.Err() == nil; tries++ {
			a := &Attempt{client: s, route: shared}
			reply, err := send(ctx, a)
			if err == nil || !a.Declined() && !s.Transient(err) {
				results <- answer[T]{a.Conn, reply, err}
				return
			}
			a.leave()
			if !a.Declined() && (ctx.Err() == nil || saysWhyUnconnected(err)) {
				s.outage.note(err)
				mu.Lock()
				failure = err
				mu.Unlock()
			}
			if !a.Declined() || tries%(2*n) == 0 {
				_ = pause.Wait(ctx) // the loop's condition sees the error
			}
		}
	}
	for range n {
		askers.Go(ask)
	}

	var timeUp <-chan time.Time
	for len(answers) < n && (len(answers) == 0 || enough == nil || !enough(answers)) {
		select {
		case a := <-results:
			answers = append(answers, a)
			if timeUp == nil {
				timeUp = time.After(min(maxSurveyWait, s.Timeout/4))
			}
		case <-timeUp:
			return
		case <-ctx.Done():
			return
		}
	}
	return
}
