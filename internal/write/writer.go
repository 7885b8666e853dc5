// Package write takes each of a cache's writes from what the caller asked for to its outcome.
//
// A call on one key (key.go), or a run of a transaction's function (tx.go), makes a request:
// the changes to commit, and guards for what they were derived from. Every request waits
// for room in the pipeline (pipeline.go), and is committed in a group (group.go), often as
// its only member. The commit returns once the watch has brought its result, and gives each
// member an outcome of its own (commit.go). A request that another write has overtaken is
// made again. Bulk fills groups itself, with the requests of its items (bulk.go).
//
// Nothing here changes what the cache holds. Only the watch does that.
package write

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Follower keeps the cache current. It is the part of the driver that writes use.
type Follower interface {
	CurrentEpoch(context.Context) (state.Epoch, error)
	Observe(known state.Point, answered store.Revision) state.Epoch
	Wait(context.Context, state.Point, driver.WaitKind) error
	Sync(context.Context) error
	Doubt(failed []store.Guard)
	Read(context.Context, store.ReadRequest) iter.Seq2[driver.Page, error]
	ReadKey(ctx context.Context, key string) (state.Point, store.KeyValue, error)
	Life() context.Context
	BindWrite(context.Context, state.Epoch) (context.Context, context.CancelFunc)
}

// A Config says where writes go.
type Config struct {
	Store    store.Store
	Follower Follower
	Known    func() state.Point // the latest point that the store is known to have reached
	Sessions *session.Set
	Recorder *observe.Recorder
	// Timeout is how long a write waits for room while the store does not answer.
	Timeout time.Duration
}

// A Writer makes all the writes of one cache.
type Writer struct {
	config   Config
	pipeline pipeline
	turns    turns

	// These count the transactions given to the store, by their results.
	Succeeded, Conflicts, Failed, Unknown atomic.Uint64
}

// New returns a writer, which has no goroutine while it is idle.
func New(config Config) *Writer {
	return &Writer{
		config:   config,
		pipeline: pipeline{room: make(chan struct{}, maxInFlight), born: time.Now()},
		turns:    turns{lines: map[string]*line{}},
	}
}

// Options are what the caller has asked of a write.
type Options struct {
	Guards   []Guard
	Session  *session.Session   // to bind keys to
	Sessions []*session.Session // all that were named
	Replace  bool               // whether edits drop the stored fields that the type lacks
}

// require adds other's guards and sessions to those that the write depends on.
func (o *Options) require(other Options) {
	o.Guards, o.Sessions = union(o.Guards, other.Guards), union(o.Sessions, other.Sessions)
}

// union returns a with the elements of b that it lacks. It leaves a's array alone.
func union[T comparable](a, b []T) []T {
	for _, v := range b {
		if !slices.Contains(a, v) {
			a = append(slices.Clip(a), v)
		}
	}
	return a
}

// A Guard is a condition that the caller has put on a write. Unlike the guards for what
// the write has read, one that fails ends the write.
type Guard struct {
	store.Guard
	// A guard made from an entry dies with the history that the entry is from.
	State *state.State
	Epoch state.Epoch
	Cause *error // behind a pointer, since not every error can be compared
}

// outdated reports whether the store was restored since g's entry was read. Its
// revision may have been given to another write since.
func (g Guard) outdated() bool { return g.State != nil && g.State.Head().Epoch != g.Epoch }

// The errors of these types are never wrapped. Package cache turns them into its own.
type (
	// A FuncError carries the error of the caller's own function. It matches nothing, so
	// it is never taken for the store's.
	FuncError struct{ Err error }
	// A GuardError lists the caller's guards that have failed.
	GuardError struct {
		Failed   []Guard
		Restored bool // whether they failed for being from before a restore
	}
	// A CommittedError says that a write was committed, and why it is not readable yet.
	CommittedError struct {
		Revision store.Revision
		Cause    error
	}
)

func (e FuncError) Error() string       { return e.Err.Error() }
func (e *GuardError) Error() string     { return fmt.Sprintf("required that %v", e.Failed[0]) }
func (e *CommittedError) Error() string { return fmt.Sprintf("committed, but: %v", e.Cause) }

// Unwrap returns [store.ErrUnknownOutcome].
func (e *CommittedError) Unwrap() error { return store.ErrUnknownOutcome }

var (
	// errChanged means that a key has changed since the request read it, and that none of
	// the caller's guards failed. The cache has caught up with the write that won.
	errChanged = errors.New("the key changed meanwhile")
	// errNewEpoch means that nothing was written because the store was restored.
	errNewEpoch = errors.New("the store was restored meanwhile")
)

// overtaken reports whether a request failed only because it started from an old state.
func overtaken(err error) bool { return errors.Is(err, errChanged) || errors.Is(err, errNewEpoch) }

// retry runs attempt until it is overtaken by neither a write nor a restore.
func (w *Writer) retry(ctx context.Context, attempt func(state.Epoch) error) error {
	pause := backoff.Conflict()
	for first := true; ; first = false {
		epoch, err := w.currentEpoch(ctx)
		if err != nil {
			return err
		}
		err = attempt(epoch)
		if !overtaken(err) {
			return err
		}
		if first { // a first conflict may mean only that the cache was behind
			continue
		}
		if err := pause.Wait(ctx); err != nil {
			return fmt.Errorf("nothing was written, since other writers kept winning: %w", err)
		}
	}
}

// currentEpoch returns the epoch to write in, or why no write may begin.
func (w *Writer) currentEpoch(ctx context.Context) (state.Epoch, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return w.config.Follower.CurrentEpoch(ctx)
}
