package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// Doubt takes guards that have failed at a revision that the cache has reached. If that was for
// a lost event, a write that starts from the cache's entry fails again and again, so it cannot
// wait for the round to come to the key. Doubt does not block; such a write soon calls again.
func (d *Driver) Doubt(failed []store.Guard) {
	select {
	case d.doubts <- failed:
	default:
	}
}

// keepAudited compares one slice of the cache with the store in each staleness bound. A slice
// that cannot be compared is tried again; confirmations report any trouble with the store.
func (d *Driver) keepAudited() {
	var round state.Round
	bound, doubts := d.config.MaxStaleness, d.doubts
	timer := time.NewTimer(bound)
	defer timer.Stop()
	for {
		select {
		case <-d.life.Done():
			return
		case failed := <-doubts:
			wasted := d.auditGuards(failed)
			if wasted { // safeguard: doubt-takes-the-place-of-a-slice
				doubts = nil
				timer.Reset(2 * bound)
			}
		case <-timer.C:
			next := round
			_, err := d.auditPart(func(read state.Reader) (found *state.Findings, err error) {
				found, next, err = d.state.AuditSlice(read, round, d.config.Store.Limits().MaxOps)
				return found, err
			})
			if err == nil {
				round = next
			}
			doubts = d.doubts
			timer.Reset(bound)
		}
	}
}

// auditGuards reports whether it has asked the store, and repaired nothing.
func (d *Driver) auditGuards(failed []store.Guard) (wasted bool) {
	for _, g := range failed {
		found, err := d.auditPart(func(read state.Reader) (*state.Findings, error) { return d.state.AuditGuard(read, g) })
		if err != nil || found.Checked > 0 {
			return err != nil || found.Mismatched == 0
		}
	}
	return false
}

// auditPart makes a small comparison, if the cache is live. If that finds a difference it audits
// everything, since only the whole shows how many keys are wrong, and whether the store was restored.
func (d *Driver) auditPart(compare func(state.Reader) (*state.Findings, error)) (*state.Findings, error) {
	if d.Status().Phase != follow.Live || !d.state.Head().Serving() {
		return new(state.Findings), nil
	}
	found, err := compare(d.readByPage)
	switch {
	case err != nil:
	case found.Mismatched > 0:
		_, err = d.Audit(d.life, state.StoredBytes)
	default:
		d.Audited.Add(uint64(found.Checked))
	}
	return found, err
}

// auditTries bounds how often an audit starts again because the cache has moved on.
const auditTries = 3

var errOvertaken = errors.New("the cache reloaded meanwhile")

// Audit compares all that the cache holds with the store. If anything differs, it has the
// cache reload, and waits for that. It returns findings with an error if that wait fails.
func (d *Driver) Audit(ctx context.Context, depth state.Depth) (*state.Findings, error) {
	ctx, cancel := d.Bind(ctx)
	defer cancel()
	found, err := d.auditOnce(ctx, depth)
	for try := 1; try < auditTries && overtaken(err); try++ {
		err = d.Sync(ctx)
		if err == nil {
			err = d.awaitFollowing(ctx)
		}
		if err != nil {
			break
		}
		found, err = d.auditOnce(ctx, depth)
	}
	if err == nil && found.Mismatched > 0 { // safeguard: audit-waits-for-its-repair
		if err = d.awaitFollowing(ctx); err != nil {
			err = fmt.Errorf("%d keys differ, and are not repaired yet: %w", found.Mismatched, err)
		}
	}
	if err != nil && d.life.Err() != nil {
		err = store.ErrClosed
	}
	return found, err
}

// overtaken reports whether an audit has failed because the entries that it compared are gone,
// or the store no longer has their revision.
func overtaken(err error) bool { return errors.Is(err, errOvertaken) || RevisionLost(err) }

func (d *Driver) auditOnce(ctx context.Context, depth state.Depth) (*state.Findings, error) {
	found, err := d.state.Audit(d.Reader(ctx), depth)
	if err == nil && found.Mismatched > 0 {
		// The answers may be from another store, which the watch has not met yet. It must have
		// its say first: a repair would close it, and then take that store for the cache's own.
		err = d.Sync(ctx) // safeguard: audit-lets-the-watch-speak
		if err == nil {
			err = d.repair(found)
		}
	}
	if err != nil {
		return nil, err
	}
	d.Audited.Add(uint64(found.Checked))
	return found, nil
}

// repair reports an audit's differences, and starts the reload that ends them.
func (d *Driver) repair(found *state.Findings) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.machine.Phase().Following() || d.state.Head().Reloads != found.Head.Reloads { // safeguard: one-repair-for-each-fault
		return errOvertaken
	}
	first := found.Differences[0]
	cause := fmt.Errorf("an audit at revision %d found that %d of %d keys differ, such as %q: %s",
		found.Head.Revision, found.Mismatched, found.Checked, first.Prefix+first.Key, first.Problem)
	d.Mismatched.Add(uint64(found.Mismatched))
	d.config.Log.LogAttrs(context.Background(), slog.LevelError, "cache differs from the store",
		slog.String("prefix", d.config.Prefix), slog.Int("count", found.Mismatched), slog.Any("cause", cause))
	d.state.Distrust(found)
	if found.Restored {
		d.stepLocked(follow.Lost{Epoch: found.Head.Epoch, Cause: fmt.Errorf("%w: %w", store.ErrRestored, cause)})
	} else {
		d.stepLocked(follow.Mismatched{Cause: cause})
	}
	return nil
}

// awaitFollowing waits until no reload is under way. It fails if the cache goes stale first.
func (d *Driver) awaitFollowing(ctx context.Context) error {
	for {
		_, _, next := d.TransitionsAfter(-1)
		if d.Status().Phase.Following() {
			return nil
		}
		if d.state.Head().Stale {
			return d.staleError()
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
