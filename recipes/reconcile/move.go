package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/metacache/metacache/cache"
)

// A copy of a store gives every key a new Created, and so every resource seems to
// belong to a dropped incarnation. A pass can tell that the store is a copy. It cannot
// tell whether the copy is complete, or whether a key was dropped and created again
// while no server was watching. So it refuses the store, and leaves it to Accept to give
// the resources their new numbers.

// moved reports whether the store's revisions may be other than those in the resources' IDs.
// plan is what the mirror calls for if they are the same.
func (r *Reconciler) moved(s standing, plan Report) bool {
	if s.saved == nil && len(r.held) == 0 {
		return false
	}
	if s.stored == nil {
		return true
	}
	saved, _ := decodeToken(s.saved) // a broken token says nothing, as the zero one does
	stored, _ := decodeToken(s.stored.Value())
	switch {
	case saved.Moving || stored.Moving:
		return true
	case saved.Created == 0:
		return r.looksCopied(s.stored, saved, stored, plan)
	case r.storeMoves < saved.Moves: // a checkpoint was copied over the store, and has left the token as it was
		return true
	}
	// A copy may give the token its old revisions by chance. But it writes the key
	// once, and advance never leaves it so.
	return s.stored.Created() != saved.Created ||
		s.stored.Created() == s.stored.Modified() ||
		stored.Nonce == saved.Nonce && s.stored.Modified() != saved.Modified ||
		stored.Nonce != "" && stored.Home != saved.Home
}

// looksCopied is moved for a saved token that lacks its revisions, as an earlier release's
// does. It looks for what could not be so in the store that the resources were made from.
func (r *Reconciler) looksCopied(e *cache.Entry[[]byte], saved, stored token, plan Report) bool {
	if len(plan.Removed) == 0 {
		return false
	}
	noneMatches := !r.held.anyWanted(r.source.view())
	switch {
	case e.Created() == e.Modified() && (stored.Serial > 1 || noneMatches):
		return true
	case saved.Nonce != "" && stored.Previous == saved.Nonce: // the pass that wrote it changed nothing
		return false
	case stored.Nonce != saved.Nonce:
		return noneMatches
	}
	// Each resource is older than the token, and whatever has replaced one is newer.
	return slices.ContainsFunc(plan.Removed, func(id ID) bool { return id.Created >= e.Modified() }) ||
		slices.ContainsFunc(plan.Created, func(id ID) bool { return id.Created <= e.Modified() && len(r.held[id.Key]) > 0 })
}

// An adoption is what accepting a copy does to the resources. It destroys none.
type adoption struct {
	renames []rename
	orphans []ID // whose incarnations the copy does not have
}

type rename struct {
	from ID
	to   cache.Revision
}

// planAdoption gives each key its newest resource, unless another server saw that one dropped.
func (r *Reconciler) planAdoption(ctx context.Context, s standing) (a adoption, err error) {
	keys := slices.Sorted(maps.Keys(r.held))
	now, err := r.incarnations(ctx, keys)
	if err != nil {
		return a, err
	}
	moves := s.last().Moves
	for i, key := range keys {
		held := slices.Sorted(slices.Values(r.held[key]))
		newest := ID{key, held[len(held)-1]}
		for _, created := range held[:len(held)-1] {
			a.orphans = append(a.orphans, ID{key, created})
		}
		dropped, err := r.removals.has(ctx, newest, moves)
		if err != nil {
			return a, err
		}
		if dropped || now[i] == 0 { // safeguard: dropped-resource-is-not-adopted
			a.orphans = append(a.orphans, newest)
		} else if now[i] != newest.Created {
			a.renames = append(a.renames, rename{newest, now[i]})
		}
	}
	return a, nil
}

// incarnations returns each key's Created, or zero if it is absent. It reads past the
// mirror, which hides those of keys that are broken or filtered out.
func (r *Reconciler) incarnations(ctx context.Context, keys []string) ([]cache.Revision, error) {
	raw, err := cache.NewMap(r.cache, r.mirrorPrefix, cache.Bytes(), cache.WithBarePrefix())
	if err != nil {
		return nil, err
	}
	defer raw.Close()
	created := make([]cache.Revision, len(keys))
	entries, err := raw.GetMany(ctx, keys...)
	for i, e := range entries {
		if e != nil {
			created[i] = e.Created()
		}
	}
	return created, err
}

// preview returns plan as it will be if the copy is accepted.
func (a adoption) preview(plan Report) Report {
	report, adopted := Report{SetAside: plan.SetAside}, map[ID]bool{}
	for _, id := range a.orphans {
		report.SetAside = append(report.SetAside, id.String())
	}
	for _, rn := range a.renames {
		report.Renamed = append(report.Renamed, rn.from)
		adopted[ID{rn.from.Key, rn.to}] = true
	}
	for _, id := range plan.Created {
		if !adopted[id] {
			report.Created = append(report.Created, id)
		}
	}
	return report
}

// adopt accepts a copy. From its first token to its last, every store is unverified, the
// old one too. So if it is cut short, no pass acts on resources that are half renamed.
func (r *Reconciler) adopt(ctx context.Context, s standing) error {
	a, err := r.planAdoption(ctx, s)
	if err != nil {
		return err
	}
	mover, ok := r.resources.(Mover)
	moves := s.last().Moves
	if !ok && len(a.renames)+len(a.orphans) > 0 {
		if s.stored == nil && len(a.orphans) == r.held.count() { // no copy, but an empty store
			if err := r.removals.countMove(ctx, moves); err != nil {
				return err
			}
			return r.tokens.advance(ctx, anyStore, r.keepUp(ctx))
		}
		return errors.New("the store is a copy, and the resources are no reconcile.Mover: implement that, " +
			"or rename and set aside by hand what a dry run lists, and accept again")
	}
	err = r.tokens.advance(ctx, anyStore, func(t *token) error {
		t.Home, t.Moves, t.Moving = rand.Text(), moves, true
		return nil
	})
	if err != nil {
		return err
	}
	for _, id := range a.orphans { // first, since one may have the name that another needs
		if err := mover.Shelve(ctx, id); err != nil {
			return fmt.Errorf("set aside %v: %w", id, err)
		}
		r.held.drop(id)
		r.config.Logger.WarnContext(ctx, "set aside a resource that the copy does not have", "key", id.Key, "created", id.Created)
	}
	for _, rn := range a.renames {
		if err := mover.Rename(ctx, rn.from, rn.to); err != nil {
			return fmt.Errorf("rename %v: %w", rn.from, err)
		}
		r.held.drop(rn.from)
		r.held.add(ID{rn.from.Key, rn.to})
		r.config.Logger.InfoContext(ctx, "renamed a resource", "key", rn.from.Key, "was", rn.from.Created, "created", rn.to)
	}
	if err := r.removals.countMove(ctx, moves+1); err != nil {
		return err
	}
	return r.tokens.advance(ctx, func(standing) error { return r.tokens.stillHeld(ctx) }, r.keepUp(ctx))
}

func anyStore(standing) error { return nil }

// keepUp returns an edit that brings a token's count of moves up to the store's.
func (r *Reconciler) keepUp(ctx context.Context) func(*token) error {
	return func(t *token) error {
		moves, err := r.removals.moves(ctx)
		t.Moves = max(t.Moves, moves)
		return err
	}
}
