// Package driver keeps a state following the store. It applies the watch's events,
// reloads after a gap, confirms that the state is fresh, and wakes the callers that
// wait for a revision. Nothing else advances a state.
package driver

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Config says what to follow.
type Config struct {
	Store            store.Store
	Prefix           string
	MaxStaleness     time.Duration
	SubscriberBuffer int64
	Log              *slog.Logger // which must not block
	Sessions         Sessions
}

// Sessions is told what a cache's sessions need to know, before readers can see it.
type Sessions interface {
	// Apply takes the events of one revision.
	Apply(events []store.Event)
	// LoseBefore says that a restore has begun an epoch.
	LoseBefore(epoch state.Epoch)
	// Verify says that events up to a point may have been missed.
	Verify(ctx context.Context, st store.Store, at state.Point) error
}

// A Follower advances one state.
type Follower struct {
	config Config
	state  *state.State

	// life ends when Stop is called. Every goroutine and request heeds it.
	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup

	watch    atomic.Pointer[watch]
	cluster  atomic.Pointer[string] // of the last watch, or of the checkpoint
	waiters  waiters
	confirms *load.Batcher[struct{}]
	status   status
}

// New returns a follower that has not started.
func New(state *state.State, config Config) *Follower {
	f := &Follower{config: config, state: state}
	f.life, f.end = context.WithCancel(context.Background())
	f.waiters.init(state, f.want, f.Timeout())
	f.confirms = load.NewBatcher(f.confirm)
	f.status.init(state, config)
	return f
}

// Start returns once the state has every write that was committed before the call.
// The follower must be stopped even if it fails.
func (f *Follower) Start(ctx context.Context) error {
	w, err := f.reload(ctx, nil)
	if err != nil {
		return err
	}
	return f.follow(ctx, w)
}

// follow goes on from the first watch.
func (f *Follower) follow(ctx context.Context, w *watch) error {
	f.goroutines.Go(func() { f.run(w) })
	f.goroutines.Go(f.keepConfirmed)
	if time.Since(f.status.lastConfirmed()) > f.config.MaxStaleness/2 { // the opening was slow
		return f.Sync(ctx)
	}
	return nil
}

// Stop shuts the state, and makes all of the follower's work end.
func (f *Follower) Stop() {
	f.state.Shut()
	f.end()
	f.waiters.wake()
	if w := f.watch.Load(); w != nil {
		w.Close()
	}
}

// Join waits for the goroutines of a follower that was stopped.
func (f *Follower) Join() {
	f.status.stop()
	f.goroutines.Wait()
	f.confirms.Close()
}

// Life returns a context that ends when the follower is stopped.
func (f *Follower) Life() context.Context { return f.life }

// Bind returns a context that also ends when the follower is stopped.
func (f *Follower) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(f.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// Timeout is how long the cache waits for an answer that is due, from the store or
// the watch, when no caller's context ends the wait first.
func (f *Follower) Timeout() time.Duration { return max(f.config.MaxStaleness, 10*time.Second) }

// want asks the current watch to say when the store has reached rev.
func (f *Follower) want(rev store.Revision) {
	if w := f.watch.Load(); w != nil {
		w.Want(rev)
	}
}
