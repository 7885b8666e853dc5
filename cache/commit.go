package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

var (
	// errOwnGuard means that one of a transaction's own guards failed, and none
	// of the caller's. The cache has caught up with the write that won.
	errOwnGuard = errors.New("the key changed meanwhile")
	// errNewEpoch means that nothing was written because the store was restored.
	errNewEpoch = errors.New("the store was restored meanwhile")
)

// commit is the one way that the cache writes. txn, with its own guards, was
// planned from the state of an epoch; cfg has the caller's guards.
//
// It installs nothing. It commits, then waits until the watch has brought the
// outcome: the write itself or, after a conflict, the one that won.
func (c *Cache) commit(ctx context.Context, epoch state.Epoch, txn store.Txn, cfg writeConfig) (store.Result, state.Epoch, error) {
	known := c.state.Known()
	if known.Epoch != epoch {
		return store.Result{}, 0, errNewEpoch
	}
	guarded, err := c.addGuards(txn, cfg)
	if err != nil {
		return store.Result{}, 0, err
	}
	res, err := c.send(ctx, guarded)
	if conflict, ok := errors.AsType[*store.ConflictError](err); ok {
		err = c.explain(ctx, known, conflict, len(txn.Guards), cfg.guards)
	} else if errors.Is(err, store.ErrLeaseNotFound) {
		for _, s := range cfg.sessions {
			if !slices.ContainsFunc(txn.Puts, func(p store.Put) bool { return p.Lease != 0 && p.Lease != s.id }) {
				s.lose(store.ErrLeaseNotFound) // the transaction names no other lease
			}
		}
		err = fmt.Errorf("%w: %w", ErrSessionLost, err)
	}
	if err != nil {
		return store.Result{}, 0, err
	}

	if len(txn.Puts) == 0 && res.Deleted == 0 { // nothing changed, so no event will come
		at := state.Point{Epoch: c.follower.Observe(known, res.Revision), Revision: res.Revision}
		if err = c.follower.Wait(ctx, at, driver.ForProgress); driver.EpochEnded(err) || at.Epoch != epoch {
			err = errNewEpoch
		}
		return res, at.Epoch, err
	}
	// The commit made a new revision, so the store was one short of it before.
	at := state.Point{Epoch: c.follower.Observe(known, res.Revision-1), Revision: res.Revision}
	if err := c.follower.Wait(ctx, at, driver.ForEvent); err != nil { // safeguard: write-waits-for-its-event
		return store.Result{}, 0, &CommittedError{Revision: res.Revision, cause: err}
	}
	return res, at.Epoch, nil
}

// addGuards returns txn with the caller's guards after its own, unless a guard or a
// session is known to have ended.
func (c *Cache) addGuards(txn store.Txn, cfg writeConfig) (store.Txn, error) {
	txn.Guards = slices.Clip(txn.Guards)
	for _, g := range cfg.guards {
		if g.outdated() { // safeguard: restore-voids-guards
			return txn, newGuardError([]Guard{g}, ErrRestored)
		}
		txn.Guards = append(txn.Guards, g.cond)
	}
	for _, s := range cfg.sessions {
		if s.c != c {
			return txn, errors.New("WithSession: the session belongs to another cache")
		}
		if err := s.Err(); err != nil {
			return txn, err
		}
	}
	return txn, nil
}

// explain waits until the cache shows the write that won a conflict, and returns the
// error for it. The transaction had own guards before those of the callers.
func (c *Cache) explain(ctx context.Context, known state.Point, conflict *store.ConflictError, own int, callers []Guard) error {
	c.conflicts.Add(1)
	at := state.Point{Epoch: c.follower.Observe(known, conflict.Revision), Revision: conflict.Revision}
	err := c.follower.Wait(ctx, at, driver.ForProgress)
	var failed []Guard
	for _, i := range conflict.Failed {
		if i >= own {
			failed = append(failed, callers[i-own])
		}
	}
	switch {
	case driver.EpochEnded(err):
		return errNewEpoch
	case err != nil:
		return fmt.Errorf("nothing was written: %w", err)
	case len(failed) > 0:
		return newGuardError(failed)
	}
	return errOwnGuard
}

// send gives txn to the store, once.
func (c *Cache) send(ctx context.Context, txn store.Txn) (store.Result, error) {
	if err := txn.Validate(c.st.Limits()); err != nil {
		return store.Result{}, err
	}
	if err := ctx.Err(); err != nil {
		return store.Result{}, err
	}
	bound, cancel := c.follower.Bind(ctx)
	defer cancel()
	done := c.sessions.writing(txn)
	bound, call := c.recorder.Begin(bound, observe.Commit, "commit", "")
	res, err := c.st.Commit(bound, txn)
	call.End(err)
	c.commits.count(err)
	done(res, err)
	unknown := errors.Is(err, ErrUnknownOutcome) // safeguard: unknown-outcome-is-not-retried
	switch {
	case err == nil, unknown && len(txn.Puts)+len(txn.Deletes) > 0:
		return res, err
	case c.life.Err() != nil:
		return res, ErrClosed
	case unknown && ctx.Err() != nil:
		return res, ctx.Err()
	case unknown: // but there was nothing to write
		return res, fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	}
	return res, err
}

// retry runs attempt until it is overtaken by neither a write nor a restore.
func (c *Cache) retry(ctx context.Context, attempt func(state.Epoch) error) error {
	pause := backoff.Conflict()
	for first := true; ; first = false {
		if err := ctx.Err(); err != nil {
			return err
		}
		epoch, err := c.follower.CurrentEpoch(ctx)
		if err != nil {
			return err
		}
		if err = attempt(epoch); !errors.Is(err, errOwnGuard) && !errors.Is(err, errNewEpoch) {
			return err
		}
		// A first conflict may mean only that the cache was behind.
		if !first {
			if err := pause.Wait(ctx); err != nil {
				return fmt.Errorf("nothing was written, since other writers kept winning: %w", err)
			}
		}
	}
}
