// Package driver runs the follower, which package follow defines, against a real store and
// a real clock. It also makes the cache's reads of the store, and wakes the callers that
// wait for a revision. Nothing else advances a state.
package driver

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/recheck"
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
	// OfflineAfter, if not nil, is how long Start waits for the store before it goes offline.
	OfflineAfter *time.Duration
	// NoBackgroundAudit leaves audits to the program.
	NoBackgroundAudit bool
}

// Sessions is told what a cache's sessions need to know, before readers can see it.
type Sessions interface {
	// Apply takes a batch of the watch.
	Apply(b store.Batch)
	// Confirm says that the cache has every commit from before a time.
	Confirm(asOf time.Time)
	// LoseBefore says that a restore has begun an epoch.
	LoseBefore(epoch state.Epoch)
	// Verify says that events up to a point may have been missed.
	Verify(ctx context.Context, st store.Store, at state.Point) error
}

// A Checkpoint is what a cache starts from.
type Checkpoint interface {
	Saved() follow.Saved
	// Vet checks it against the store, just before the first reload.
	Vet(read state.Reader, to state.Target) error
}

// A Driver advances one state. One goroutine does the machine's tasks, one after another.
type Driver struct {
	config     Config
	state      *state.State
	checkpoint Checkpoint // nil if there is none

	// life ends when Stop is called. Every goroutine and request heeds it.
	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup

	watch    atomic.Pointer[watch] // the newest
	pauses   backoff.Backoff       // for the goroutine that does the tasks
	waiters  waiters
	confirms *load.Batcher[struct{}]
	doubts   chan []store.Guard // for the background audit
	// searching holds a token while a confirmation searches a refused store.
	searching chan struct{}

	// Audited counts the keys that audits have compared, and Mismatched those that differed.
	Audited, Mismatched atomic.Uint64

	// mu guards the fields below it. It is taken before the state's lock.
	mu      sync.Mutex
	machine *follow.Machine
	timer   *time.Timer
	stopped bool
	journal journal
}

// New returns a driver that has not started.
func New(s *state.State, config Config) *Driver {
	d := &Driver{config: config, state: s, pauses: backoff.Reconnect(), doubts: make(chan []store.Guard, 1)}
	d.searching = make(chan struct{}, 1) // safeguard: one-search-at-a-time
	d.life, d.end = context.WithCancel(context.Background())
	d.waiters.init(s, d.want, d.Timeout())
	d.confirms = load.NewBatcher(1, d.confirm) // a second read would only split the callers between two
	return d
}

// Start returns once the state has every write that was committed before the call, or is
// offline. checkpoint may be nil. The driver must be stopped even if it fails.
func (d *Driver) Start(ctx context.Context, checkpoint Checkpoint) error {
	config := follow.Config{MaxStaleness: d.config.MaxStaleness}
	if checkpoint != nil {
		d.checkpoint, config.Saved = checkpoint, checkpoint.Saved()
	}
	patient := ctx
	if wait := d.config.OfflineAfter; wait != nil {
		config.OfflineAt = time.Now().Add(*wait)
		var cancel context.CancelFunc
		patient, cancel = context.WithDeadline(ctx, config.OfflineAt)
		defer cancel()
	}
	d.machine = follow.New(config)

	// The first tasks are done here, so that they heed the caller's context.
	task := d.step(follow.Started{})
	for d.Status().Phase == follow.Connecting {
		if giveUp, ok := task.(follow.GiveUp); ok {
			return giveUp.Err
		}
		result := d.do(patient, task)
		if failed, ok := result.(follow.Failed); ok && ctx.Err() != nil {
			return failed.Err
		} else if ok && patient.Err() != nil {
			result = follow.Failed{Err: noAnswer(*d.config.OfflineAfter)}
		}
		task = d.step(result)
	}
	status := d.Status()
	d.goroutines.Go(func() { d.run(task) })
	d.goroutines.Go(d.keepConfirmed)
	if !d.config.NoBackgroundAudit {
		d.goroutines.Go(d.keepAudited)
	}
	if status.Phase != follow.Offline && time.Since(status.Confirmed) > d.config.MaxStaleness/2 { // the opening was slow
		return d.Sync(ctx)
	}
	return nil
}

func noAnswer(within time.Duration) error {
	return fmt.Errorf("%w: no answer within %v", store.ErrUnavailable, within)
}

// run does one task after another, until the driver is stopped.
func (d *Driver) run(task follow.Task) {
	for task != nil {
		task = d.step(d.do(d.life, task))
	}
}

// step gives the machine an input, and does at once all that it calls for, except that it
// returns the next task, if there is one. A driver that is stopped does nothing.
func (d *Driver) step(input follow.Input) follow.Task {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stepLocked(input)
}

func (d *Driver) stepLocked(input follow.Input) (next follow.Task) {
	if d.stopped {
		return nil
	}
	for _, action := range d.machine.Step(time.Now(), input) {
		switch a := action.(type) {
		case follow.BeginEpoch:
			d.config.Sessions.LoseBefore(a.Epoch)
			d.state.BeginEpoch(a.Epoch)
		case follow.CloseWatch:
			d.watch.Load().close()
		case follow.GoOffline:
			d.state.StartOffline(a.Saved.Revision, a.Saved.Cluster)
		case follow.Refuse:
			d.state.Refuse(a.Err)
		case follow.SetStale:
			d.state.SetStale(a.Stale)
		case follow.SetTimer:
			d.setTimerLocked(a.At)
		case follow.Report:
			d.reportLocked(a)
		case follow.Task:
			next = a
		}
	}
	d.waiters.wake()
	return next
}

func (d *Driver) setTimerLocked(at time.Time) {
	if d.timer == nil {
		d.timer = time.AfterFunc(time.Until(at), func() { d.step(follow.TimerFired{}) })
		return
	}
	d.timer.Reset(time.Until(at))
}

// do does a task, and returns its result.
func (d *Driver) do(ctx context.Context, task follow.Task) follow.Input {
	var result follow.Input = follow.Done{}
	var err error
	switch t := task.(type) {
	case follow.Watch:
		result, err = d.openWatch(ctx)
	case follow.Search:
		var found state.Evidence
		found, err = d.state.Search(d.Reader(d.watch.Load().life), t.Revision)
		result = follow.Searched{Evidence: found}
	case follow.Reload:
		err = d.reload(ctx, t.Target)
	case follow.Follow:
		result, err = follow.Unproven{}, d.applyUntilUnproven(t.Epoch)
	case follow.Await:
		result, err = follow.Unproven{}, d.discountUntilReconnect(t.Epoch)
	case follow.Verify:
		err = d.verify(t.Epoch)
	case follow.Pause:
		d.pause(ctx, t)
	}
	if err != nil {
		return follow.Failed{Err: err}
	}
	return result
}

func (d *Driver) reload(ctx context.Context, to state.Target) error {
	ctx, cancel := bind(ctx, d.watch.Load().life)
	defer cancel()
	if h := d.state.Head(); d.checkpoint != nil && (h.Reloads == 0 || h.Offline) {
		if err := d.checkpoint.Vet(d.Reader(ctx), to); err != nil {
			return err
		}
	}
	if err := d.config.Sessions.Verify(ctx, d.config.Store, to.Point); err != nil {
		return err
	}
	if err := d.state.Reload(d.Reader(ctx), to, func() error { return d.isWatched(ctx, to.Point) }); err != nil {
		return err
	}
	d.config.Sessions.Confirm(d.watch.Load().began) // safeguard: reload-ends-a-doubt
	d.waiters.askAgain()
	return nil
}

func (d *Driver) verify(epoch state.Epoch) error {
	ctx := d.watch.Load().life
	d.stagger(ctx)
	if err := d.state.Verify(d.Reader(ctx)); err != nil {
		return err
	}
	return d.config.Sessions.Verify(ctx, d.config.Store, state.Point{Epoch: epoch, Revision: d.state.Head().Revision})
}

// pause ends early if ctx does. The next task reports that.
func (d *Driver) pause(ctx context.Context, p follow.Pause) {
	if p.Fresh {
		d.pauses.Reset()
	}
	if p.Staggered {
		d.stagger(ctx)
	}
	_ = d.pauses.Wait(ctx)
}

// stagger waits a random time before the cache reads again all that it holds. The more it
// holds, the longer it may wait.
func (d *Driver) stagger(ctx context.Context) {
	const perKey = 10 * time.Microsecond // about what a key costs etcd
	var keys int
	for _, c := range d.state.Stats().Collections {
		keys += c.Entries
	}
	_ = backoff.Sleep(ctx, rand.N(1+min(time.Duration(keys)*perKey, d.config.MaxStaleness/4)))
}

// Stop shuts the state, and makes all of the driver's work end.
func (d *Driver) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	if d.timer != nil {
		d.timer.Stop()
	}
	d.state.Shut()
	d.end()
	d.waiters.wake()
}

// Join waits for the goroutines of a driver that was stopped.
func (d *Driver) Join() {
	d.confirms.Close() // first, since a confirmation may start a goroutine
	d.goroutines.Wait()
}

// Head returns what the cache publishes now.
func (d *Driver) Head() *state.Head { return d.state.Head() }

// Life returns a context that ends when the driver is stopped.
func (d *Driver) Life() context.Context { return d.life }

// Bind returns a context that also ends when the driver is stopped.
func (d *Driver) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return bind(ctx, d.life)
}

// BindWrite is Bind for a commit or a grant that was planned in an epoch. The store does not
// send it once that epoch has ended; see package recheck.
func (d *Driver) BindWrite(ctx context.Context, epoch state.Epoch) (context.Context, context.CancelFunc) {
	return d.Bind(recheck.With(ctx, func() error {
		if d.state.Head().Epoch != epoch {
			return fmt.Errorf("%w, so the request was not sent", store.ErrRestored)
		}
		return nil
	}))
}

// bind returns a context that also ends when other does.
func bind(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}

// minTimeout keeps a short staleness bound from failing requests to a slow store.
const minTimeout = 10 * time.Second

// Timeout is how long the cache waits for an answer that is due, from the store or
// the watch, when no caller's context ends the wait first.
func (d *Driver) Timeout() time.Duration { return max(d.config.MaxStaleness, minTimeout) }
