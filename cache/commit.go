package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/internal/follow"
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
func (c *Cache) commit(ctx context.Context, epoch core.Epoch, txn store.Txn, cfg writeConfig) (store.Result, core.Epoch, error) {
	var none store.Result
	mark := c.state.Begin()
	if mark.Epoch != epoch {
		return none, 0, errNewEpoch
	}
	own := len(txn.Guards)
	planned := txn
	for _, g := range cfg.guards {
		if g.outdated() {
			return none, 0, newGuardError([]Guard{g}, ErrRestored)
		}
		txn.Guards = append(slices.Clip(txn.Guards), g.forStore())
	}
	for _, s := range cfg.sessions {
		if s.c != c {
			return none, 0, errors.New("WithSession: the session belongs to another cache")
		}
		if err := s.Err(); err != nil {
			return none, 0, err
		}
	}
	res, err := c.send(ctx, txn)
	if errors.Is(err, store.ErrLeaseNotFound) {
		for _, s := range cfg.sessions {
			if !slices.ContainsFunc(txn.Puts, func(p store.Put) bool { return p.Lease != 0 && p.Lease != s.id }) {
				s.lose(store.ErrLeaseNotFound) // it can be no other
			}
		}
		return none, 0, fmt.Errorf("%w: %w", ErrSessionLost, err)
	}

	if conflict, ok := errors.AsType[*store.ConflictError](err); ok {
		c.conflicts.Add(1)
		at := core.Mark{Epoch: c.follower.Observe(mark, conflict.Revision), Revision: conflict.Revision}
		if err := c.follower.Wait(ctx, at, follow.WaitProgress); follow.Restored(err) {
			return none, 0, errNewEpoch
		} else if err != nil {
			return none, 0, fmt.Errorf("nothing was written: %w", err)
		}
		var failed []Guard
		for _, i := range conflict.Failed {
			if i < own {
				continue
			}
			if held, err := c.stillHeld(ctx, cfg.guards[i-own], txn.Guards[i]); err != nil {
				return none, 0, fmt.Errorf("nothing was written: %w", err)
			} else if !held {
				failed = append(failed, cfg.guards[i-own])
			}
		}
		switch {
		case len(failed) > 0:
			return none, 0, newGuardError(failed)
		case slices.Min(conflict.Failed) < own:
			return none, 0, errOwnGuard
		}
		return c.commit(ctx, epoch, planned, cfg)
	}
	if err != nil {
		return none, 0, err
	}

	if len(txn.Puts) == 0 && res.Deleted == 0 {
		at := core.Mark{Epoch: c.follower.Observe(mark, res.Revision), Revision: res.Revision}
		if err = c.follower.Wait(ctx, at, follow.WaitProgress); follow.Restored(err) || at.Epoch != epoch {
			err = errNewEpoch
		}
		return res, at.Epoch, err
	}
	// The commit made a new revision, so the store was one short of it before.
	at := core.Mark{Epoch: c.follower.Observe(mark, res.Revision-1), Revision: res.Revision}
	if err := c.follower.Wait(ctx, at, follow.WaitEvent); err != nil {
		return none, 0, &CommittedError{Revision: res.Revision, cause: err}
	}
	return res, at.Epoch, nil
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
	res, err := c.st.Commit(bound, txn)
	done(res, err)
	unknown := errors.Is(err, ErrUnknownOutcome)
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
func (c *Cache) retry(ctx context.Context, attempt func(core.Epoch) error) error {
	pause := backoff.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	for first := true; ; first = false {
		epoch, err := c.follower.Settled(ctx)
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
