// Package load shares linearizable reads of the store among callers, and loads the
// keys that maps lack.
package load

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/store"
)

const (
	// fullFlight is the number of items at which a flight takes no more callers.
	fullFlight = 128
	// maxLinger is how long a flight waits for a lane, so that a read that hangs
	// holds up no other for long.
	maxLinger = 20 * time.Millisecond
)

// A Batcher makes one read serve all callers that arrive while earlier reads are in
// flight. A caller never adds to a flight whose read has begun, so the answer is at
// least as new as its call.
//
// Each flight is one singleflight call, named by its number. So its callers share its
// result, and none is given that of an earlier flight.
type Batcher[T any] struct {
	// send makes the read of a flight. It calls readDone to let the next read begin
	// before it returns.
	send    func(items []T, readDone func()) error
	lanes   chan struct{} // holds a token for each read in flight
	calls   singleflight.Group
	running sync.WaitGroup

	mu          sync.Mutex
	open        *flight[T] // the one that new callers join
	flights     uint64
	lastCallers int // of the flight that ended last
	closed      bool
}

type flight[T any] struct {
	name  string
	run   func() (any, error) // singleflight's type
	trace observe.Read
	// done is closed once err is set. Callers of Do wait on it, since a channel each from
	// singleflight would cost more than all else that they do.
	done chan struct{}
	err  error

	// Guarded by Batcher.mu while the flight is open.
	items   []T
	callers int
}

// NewBatcher returns a batcher whose reads send makes, each on a goroutine of its
// own. No caller's context reaches it, so no caller's cancellation fails another. lanes is
// how many reads are in flight at once, unless they are slow.
func NewBatcher[T any](lanes int, send func(items []T, readDone func()) error) *Batcher[T] {
	return &Batcher[T]{send: send, lanes: make(chan struct{}, lanes)}
}

// Do returns the result of a read that begins after the call.
func (b *Batcher[T]) Do(ctx context.Context) error {
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return store.ErrClosed
	}
	joined := b.addLocked(nil)
	if joined.callers == 1 {
		b.resultLocked(joined)
	}
	b.mu.Unlock()
	joined.trace.Join(ctx)
	select {
	case <-joined.done:
		return joined.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close refuses new callers, and waits for the reads in flight.
func (b *Batcher[T]) Close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.running.Wait()
}

// addLocked adds items to a flight whose read has not begun. A new flight waits for
// resultLocked to start it.
func (b *Batcher[T]) addLocked(items []T) *flight[T] {
	if b.open == nil || len(b.open.items) >= fullFlight {
		b.flights++
		next := &flight[T]{name: strconv.FormatUint(b.flights, 36), done: make(chan struct{})}
		next.trace.Began = time.Now()
		next.run = func() (any, error) { return nil, b.run(next) }
		b.open = next
		b.running.Add(1)
	}
	b.open.items = append(b.open.items, items...)
	b.open.callers++
	return b.open
}

// resultLocked returns a channel for the result of a flight that has not ended. The
// first call for a flight starts it.
func (b *Batcher[T]) resultLocked(of *flight[T]) <-chan singleflight.Result {
	return b.calls.DoChan(of.name, of.run)
}

func (b *Batcher[T]) run(own *flight[T]) error {
	defer b.running.Done()
	growStack(0)
	hasLane := b.takeLane()
	readDone := func() {
		if hasLane {
			hasLane = false
			<-b.lanes
		}
	}
	defer readDone()
	b.stopAdmitting(own) // safeguard: no-joining-a-begun-read
	own.err = b.send(own.items, readDone)
	own.trace.End(own.err)
	b.mu.Lock()
	b.lastCallers = own.callers
	b.mu.Unlock()
	close(own.done)
	return own.err
}

// stopAdmitting closes a flight to new callers. First it yields to those that the last flight
// has just woken, for as long as they keep arriving. Otherwise the first of them
// would send a read of its own, and the rest would wait for that and then for
// theirs. A caller that is alone is not delayed.
func (b *Batcher[T]) stopAdmitting(own *flight[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	expected := own.callers + b.lastCallers - 1
	for seen := 0; b.open == own && seen < own.callers && own.callers < expected; {
		seen = own.callers
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
	}
	if b.open == own {
		b.open = nil
	}
}

func (b *Batcher[T]) takeLane() bool {
	select {
	case b.lanes <- struct{}{}:
		return true
	default:
	}
	linger := time.NewTimer(maxLinger)
	defer linger.Stop()
	select {
	case b.lanes <- struct{}{}:
		return true
	case <-linger.C:
		return false
	}
}

// growStack grows a new goroutine's stack in one step, while it is shallow. It would
// otherwise double several times on the way into gRPC, which costs a lone miss 5%.
// Callers pass zero; the index keeps the array from being optimized away.
//
//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	frame[i] = 1
	return frame[i/2]
}
