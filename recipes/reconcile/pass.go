package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/cache"
)

// An outcome is how a pass went.
type outcome struct {
	report   Report
	failures []error // that the pass went on after
	halt     error   // what stopped it
}

func (o *outcome) err() error {
	if err := errors.Join(append(o.failures, o.halt)...); err != nil {
		return fmt.Errorf("reconcile: %w", err)
	}
	return nil
}

// succeeded reports whether err is nil, and otherwise records it.
func (o *outcome) succeeded(what string, err error) bool {
	if err != nil {
		o.failures = append(o.failures, fmt.Errorf("%s: %w", what, err))
	}
	return err == nil
}

// pass reconciles keys. If keys is nil it is a full pass, which lists the
// resources afresh and covers every key.
func (r *Reconciler) pass(ctx context.Context, keys []string) (out outcome) {
	unlock, err := r.lock(ctx)
	if err != nil {
		return outcome{halt: err}
	}
	defer unlock()
	defer func() {
		if errors.Is(out.halt, cache.ErrStale) && r.cache.Stats().Refused {
			out.halt = fmt.Errorf("%w: %w", ErrUnverified, out.halt)
		}
	}()
	full := keys == nil
	plan, err := r.plan(ctx, keys)
	if err != nil {
		return outcome{halt: err}
	}
	// With nothing to lose, and no token to say otherwise, any store will do.
	blank := len(r.held)+len(plan.SetAside) == 0
	verify := func(s standing) error { return r.tokens.verify(s, blank, r.moved(s, plan)) }
	now, err := r.tokens.read(ctx)
	if err == nil && r.config.DryRun {
		out.report, err = r.preview(ctx, now, plan)
	}
	if err == nil {
		err = verify(now)
	}
	out.halt = err
	if err != nil {
		return out
	}
	if err := r.limit(len(plan.Removed), full); err != nil {
		out.failures = append(out.failures, err)
		plan.Removed = nil
	}
	if r.config.DryRun {
		return out
	}
	if full {
		out.succeeded("tidy", r.resources.Tidy(ctx))
	}
	if plan.empty() && !now.outdated() {
		return out
	}
	// The plan is older than the token, so any backup that has the token also has
	// every write that the plan follows from.
	out.halt = r.tokens.advance(ctx, verify, r.keepUp(ctx))
	if out.halt == nil {
		out.halt = r.apply(ctx, plan, &out)
	}
	return out
}

// preview returns a dry run's report.
func (r *Reconciler) preview(ctx context.Context, s standing, plan Report) (Report, error) {
	if !r.moved(s, plan) {
		return plan, nil
	}
	a, err := r.planAdoption(ctx, s)
	return a.preview(plan), err
}

// plan compares the resources with the mirror, as fresh as the call.
func (r *Reconciler) plan(ctx context.Context, keys []string) (plan Report, err error) {
	var unidentified []string
	full := keys == nil
	if full {
		if unidentified, err = r.list(ctx); err != nil {
			return plan, err
		}
	}
	if err := r.cache.Sync(ctx); err != nil { // safeguard: sync-before-removing
		return plan, err
	}
	if err := r.removals.open(ctx); err != nil {
		return plan, err
	}
	if r.storeMoves, err = r.removals.moves(ctx); err != nil {
		return plan, err
	}
	v := r.source.view()
	if full {
		if keys, err = v.keys(); err != nil {
			return plan, err
		}
		keys = append(keys, r.held.keys()...)
	}
	plan, err = r.held.plan(v, keys)
	plan.SetAside = unidentified
	return plan, err
}

// list renews the inventory, and returns what could not be identified.
func (r *Reconciler) list(ctx context.Context) ([]string, error) {
	ids, unidentified, err := r.resources.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list: %w", err)
	}
	r.held = make(inventory, len(ids))
	for _, id := range ids {
		r.held.add(id)
	}
	return slices.Sorted(slices.Values(unidentified)), nil
}

// limit refuses n removals if they are too many. A refusal stands until a full
// pass, which counts all that are due, finds few enough.
func (r *Reconciler) limit(n int, full bool) error {
	r.refusing = r.refusing && !full
	switch {
	case r.config.AllowMassRemoval || n == 0:
		return nil
	case n > r.config.MaxRemovals:
		r.refusing = true
		return fmt.Errorf("%w: %d resources are to be removed, and the limit is %d", ErrMassRemoval, n, r.config.MaxRemovals)
	case r.refusing:
		return fmt.Errorf("%w: %d more resources are to be removed", ErrMassRemoval, n)
	}
	return nil
}

// apply carries out plan. Setting aside comes first and creating last, since
// each may free a name or the space that the next needs.
func (r *Reconciler) apply(ctx context.Context, plan Report, out *outcome) error {
	log := r.config.Logger
	for _, name := range plan.SetAside {
		if err := r.tokens.stillHeld(ctx); err != nil {
			return err
		}
		if out.succeeded(fmt.Sprintf("set aside %q", name), r.resources.SetAside(ctx, name)) {
			out.report.SetAside = append(out.report.SetAside, name)
			log.WarnContext(ctx, "set aside an unidentified resource", "name", name)
		}
	}
	for _, id := range plan.Removed {
		says, err := r.recheck(ctx, id)
		if err == nil && says.condemns(id) {
			err = r.removals.add(ctx, id, r.tokens.moves)
		}
		if err == nil { // again, since that write takes time
			says, err = r.recheck(ctx, id)
		}
		if err != nil {
			return err
		}
		if says.condemns(id) && out.succeeded("remove "+id.String(), r.resources.Remove(ctx, id)) {
			r.held.drop(id)
			out.report.Removed = append(out.report.Removed, id)
			log.InfoContext(ctx, "removed a resource", "key", id.Key, "created", id.Created)
		}
	}
	for _, id := range plan.Created {
		says, err := r.recheck(ctx, id)
		if err != nil {
			return err
		}
		if says.wants(id) && out.succeeded("create "+id.String(), r.resources.Create(ctx, id)) {
			r.held.add(id)
			out.report.Created = append(out.report.Created, id)
			log.InfoContext(ctx, "created a resource", "key", id.Key, "created", id.Created)
		}
	}
	return nil
}

// recheck asks the cache again just before a change, since the store may have
// been restored after the plan was made: before the token was written, or since.
func (r *Reconciler) recheck(ctx context.Context, id ID) (verdict, error) {
	says, err := r.source.view().verdict(id.Key)
	if err != nil {
		return says, err
	}
	return says, r.tokens.stillHeld(ctx)
}
