package storetest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/store"
)

// A Point is a place in a call at which a [Faulty] can count, hold or fail it.
type Point int

const (
	// BeforeRead is reached when the iteration of a read begins.
	BeforeRead Point = iota + 1
	// AfterRead is reached when a page has been read, before it is yielded.
	AfterRead
	// BeforeCommit is reached before a transaction is sent.
	BeforeCommit
	// AfterCommit is reached when the store has answered a commit, whatever it
	// said. A failure here always matches [store.ErrUnknownOutcome].
	AfterCommit
	// BeforeBatch is reached when a watcher has taken a batch from the store,
	// before Next returns it. A failure here is the watcher's final error.
	BeforeBatch
	// BeforeWatch is reached before a watch is opened.
	BeforeWatch
	// BeforeLease is reached before a lease request is sent.
	BeforeLease
)

// A Call describes a call that has reached a point. Of the other fields, only
// the one that belongs to that point is set. Its slices must not be changed.
type Call struct {
	Point Point
	Read  store.ReadRequest
	Txn   store.Txn
	Batch store.Batch
	Lease store.LeaseRequest
}

// A Faulty is a [store.Store] that passes calls to another, and counts, delays,
// holds or drops them on request. Its methods are safe for concurrent use.
//
// At each point a call is counted, meets the interceptors in the order that
// they were added, then the first gate that matches it, and last the cut.
type Faulty struct {
	inner store.Store

	mu     sync.Mutex
	counts map[Point]int
	// hooks and gates are never changed in place, so calls range over them
	// without the lock.
	hooks  []*hook
	gates  []*Gate
	healed chan struct{} // nil unless cut; closed by Heal
	cuts   atomic.Int64  // how often the link has been cut
}

var _ store.Store = (*Faulty)(nil)

// Wrap returns a Faulty that, until told otherwise, behaves as st does.
func Wrap(st store.Store) *Faulty {
	return &Faulty{inner: st, counts: make(map[Point]int)}
}

// Read implements [store.Store].
func (f *Faulty) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		if err := f.pass(ctx, Call{Point: BeforeRead, Read: req}); err != nil {
			yield(store.Page{}, err)
			return
		}
		for page, err := range f.inner.Read(ctx, req) {
			if err == nil {
				err = f.pass(ctx, Call{Point: AfterRead, Read: req})
			}
			if err != nil {
				yield(store.Page{}, err)
				return
			}
			if !yield(page, nil) {
				return
			}
		}
	}
}

// Commit implements [store.Store].
func (f *Faulty) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if err := f.pass(ctx, Call{Point: BeforeCommit, Txn: txn}); err != nil {
		return store.Result{}, err
	}
	res, err := f.inner.Commit(ctx, txn)
	if err := f.pass(ctx, Call{Point: AfterCommit, Txn: txn}); err != nil {
		return store.Result{}, unknownOutcome(err)
	}
	return res, err
}

// unknownOutcome is the error of a commit whose reply was lost to cause.
func unknownOutcome(cause error) error {
	if errors.Is(cause, store.ErrUnavailable) {
		// The contract forbids an error to match both, so only the text is kept.
		return fmt.Errorf("%w: %s", store.ErrUnknownOutcome, cause.Error())
	}
	if errors.Is(cause, store.ErrUnknownOutcome) {
		return cause
	}
	return fmt.Errorf("%w: %w", store.ErrUnknownOutcome, cause)
}

// Lease implements [store.Store].
func (f *Faulty) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	if err := f.pass(ctx, Call{Point: BeforeLease, Lease: req}); err != nil {
		return store.Lease{}, err
	}
	return f.inner.Lease(ctx, req)
}

// Limits implements [store.Store].
func (f *Faulty) Limits() store.Limits { return f.inner.Limits() }
