package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// Only a group of several members can give these errors. No caller sees them.
var (
	// errNotItsFault means that another member has kept the group from being committed.
	errNotItsFault = errors.New("another write of the group failed")
	// errSplit means that the store has refused the group, and not said for whose sake.
	errSplit = errors.New("the store refused the group")
)

// An answer is what became of a group.
type answer struct {
	err    error // nil if the guards held
	unsent bool  // whether err says why no write at all can be sent
	unfit  bool  // whether it was not sent, since a member failed its check
	// at is the point at which the store committed or found a conflict, and otherwise zero.
	at      state.Point
	changed bool          // whether the commit made a revision
	failed  []store.Guard // in a conflict

	describe  []string
	described []store.KeyValue
}

// An outcome is what became of a request.
type outcome struct {
	at      state.Point
	created store.Revision // if the request asked
	err     error
}

// commit sends g, once. It then waits until the watch has brought the result: the write
// itself or, after a conflict, the one that won. It returns the error of that wait, and
// leaves the store's answer in g. The caller must have room in the pipeline.
func (w *Writer) commit(ctx context.Context, g *group) (late error) {
	a := w.send(ctx, g)
	g.answer.Store(a)
	switch {
	case a.changed:
		late = w.config.Follower.Wait(ctx, a.at, driver.ForEvent) // safeguard: write-waits-for-its-event
	case a.at.Revision != 0: // no event will come
		late = w.config.Follower.Wait(ctx, a.at, driver.ForProgress)
	}
	if a.failed != nil && late == nil {
		w.config.Follower.Doubt(a.failed) // safeguard: conflict-asks-for-an-audit
	}
	switch {
	case a.at.Revision != 0 && late == nil:
		w.pipeline.answered.Store(int64(w.pipeline.now()))
	case ctx.Err() == nil && unanswered(cmp.Or(late, a.err)):
		w.pipeline.expire(w.config.Timeout)
	}
	return late
}

func unanswered(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrUnknownOutcome)
}

// send gives g to the store, unless something has changed while its members waited.
func (w *Writer) send(ctx context.Context, g *group) *answer {
	if _, err := w.currentEpoch(ctx); err != nil { // safeguard: waiting-write-rechecks-the-store
		return &answer{err: err, unsent: true}
	}
	known := w.config.Known()
	if slices.ContainsFunc(g.members, func(r *request) bool { return w.check(r, known.Epoch) != nil }) {
		return &answer{unfit: true}
	}
	a := &answer{at: state.Point{Epoch: known.Epoch}}
	if g.size == (size{}) {
		return a
	}
	txn := g.txn()
	if limits := w.config.Store.Limits(); !g.size.within(limits) {
		a.err = txn.Validate(limits) // which names the limit
		return a
	}
	res, err := w.roundTrip(ctx, txn, known.Epoch)
	a.err, a.describe, a.described = err, txn.Describe, res.Described
	switch conflict, isConflict := errors.AsType[*store.ConflictError](err); {
	case isConflict:
		w.Conflicts.Add(1)
		a.at = state.Point{Epoch: w.config.Follower.Observe(known, conflict.Revision), Revision: conflict.Revision}
		for _, i := range conflict.Failed {
			a.failed = append(a.failed, txn.Guards[i])
		}
	case errors.Is(err, store.ErrUnknownOutcome):
		w.Unknown.Add(1)
	case errors.Is(err, store.ErrRestored):
		// The store has sent nothing, and may have noticed before the cache. A Sync lasts until the
		// cache has followed the new history, or fails if the cache refuses it.
		w.Failed.Add(1)
		a.err, a.unsent = cmp.Or(w.config.Follower.Sync(ctx), errNewEpoch), true
	case err != nil:
		w.Failed.Add(1)
	default:
		w.Succeeded.Add(1)
		before := res.Revision // which the store had reached before the commit
		a.changed = len(txn.Puts) > 0 || res.Deleted > 0
		if a.changed {
			before--
		}
		a.at = state.Point{Epoch: w.config.Follower.Observe(known, before), Revision: res.Revision}
	}
	return a
}

// check returns why r must not be sent in an epoch, or nil. Once it fails, it always will.
func (w *Writer) check(r *request, epoch state.Epoch) error {
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case int64(r.submitted) < w.pipeline.expired.Load():
		return fmt.Errorf("%w: earlier writes got no answer, and this one was not sent within %v", store.ErrUnavailable, w.config.Timeout)
	case r.epoch != epoch:
		return errNewEpoch
	}
	for _, g := range r.opts.Guards {
		if g.outdated() { // safeguard: restore-voids-guards
			return &GuardError{Failed: []Guard{g}, Restored: true}
		}
	}
	return w.checkSessions(r.opts)
}

func (w *Writer) checkSessions(opts Options) error {
	for _, s := range opts.Sessions {
		if err := w.config.Sessions.Check(s); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) roundTrip(ctx context.Context, txn store.Txn, epoch state.Epoch) (store.Result, error) {
	ctx, cancel := w.config.Follower.BindWrite(ctx, epoch)
	defer cancel()
	done := w.config.Sessions.Writing(txn)
	ctx, call := w.config.Recorder.Begin(ctx, observe.Commit, "commit", "")
	res, err := w.config.Store.Commit(ctx, txn)
	call.End(err)
	done(res, err)
	if errors.Is(err, store.ErrLeaseNotFound) {
		err = fmt.Errorf("%w: %w", session.ErrLost, err)
	}
	return res, err
}

// outcomeOf returns what a group's answer means for its member r. late is the error of
// the wait for the watch.
func (w *Writer) outcomeOf(r *request, g *group, late error) outcome {
	a := g.answer.Load()
	out := outcome{at: a.at}
	switch {
	case a.unfit:
		out.err = cmp.Or(w.check(r, w.config.Known().Epoch), errNotItsFault)
	case a.failed != nil:
		out.err = lost(r, a.failed, late)
	case a.err != nil:
		out.err = w.failed(r, a.err, len(g.members) > 1 && !a.unsent)
	case a.changed && r.writes() && late != nil:
		out.err = &CommittedError{Revision: a.at.Revision, Cause: late}
	case a.changed && r.writes():
		if r.describe {
			out.created = a.described[slices.Index(a.describe, r.changes[0].Key)].Created
		}
	case driver.EpochEnded(late) || a.at.Epoch != r.epoch: // its reads were checked against another history
		out.err = errNewEpoch
	default:
		out.err = late
	}
	return out
}

// lost returns r's error in a conflict, in which these guards failed.
func lost(r *request, failed []store.Guard, late error) error {
	callers := slices.DeleteFunc(slices.Clone(r.opts.Guards), func(g Guard) bool { return !slices.Contains(failed, g.Guard) })
	changed := slices.ContainsFunc(r.reads, func(g store.Guard) bool { return slices.Contains(failed, g) })
	switch {
	case len(callers) == 0 && !changed: // safeguard: conflict-fails-only-its-owner
		return errNotItsFault
	case driver.EpochEnded(late):
		return errNewEpoch
	case late != nil:
		return fmt.Errorf("nothing was written: %w", late)
	case len(callers) > 0:
		return &GuardError{Failed: callers}
	}
	return errChanged
}

// failed returns r's error when its group has failed with err, which is no conflict.
func (w *Writer) failed(r *request, err error, shared bool) error {
	unknown := errors.Is(err, store.ErrUnknownOutcome)
	switch {
	case unknown && r.writes():
		return err // safeguard: unknown-outcome-is-not-retried
	case w.config.Follower.Life().Err() != nil:
		return store.ErrClosed
	case unknown && r.ctx.Err() != nil:
		return r.ctx.Err()
	case unknown: // but r had nothing to write
		return fmt.Errorf("%w: %s", store.ErrUnavailable, err.Error())
	case shared && !errors.Is(err, store.ErrUnavailable):
		return errSplit
	}
	return err
}
