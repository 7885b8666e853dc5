package cache

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/metacache/metacache/store"
)

var errStopped = errors.New("not written, since the work stopped")

// settle acts on the result of a batch's commit.
func (b *bulk) settle(t *batch) {
	refused, byGuard := errors.AsType[*GuardError](t.err) // safeguard: bulk-is-not-resent
	switch {
	case t.err == nil:
		b.conclude(t.plans)
	case errors.Is(t.err, ErrUnknownOutcome):
		b.stop(t.err)
		for _, p := range t.plans {
			if p.verdict == nil {
				b.outcomes[p.item] = t.err
			}
		}
	case overtaken(t.err):
		b.retry(t.plans)
	case b.fatal(t.err):
		b.stop(t.err)
	case byGuard:
		b.blame(t.plans, refused)
	case len(t.plans) == 1:
		item := t.plans[0].item
		b.outcomes[item] = t.err
		if !errors.Is(t.err, ErrTooLarge) && !t.lostItemSession(b.c) {
			if b.refused[item] = true; b.refusalsAround(item) >= bulkRefusals {
				b.stop(t.err)
			}
		}
	default: // halving finds the item at fault, or a size that the store takes
		for _, p := range t.plans {
			b.share[p.item], b.again = len(t.plans)/2, append(b.again, p.item)
		}
	}
}

// refusalsAround counts the refused items in the row that item is part of. The row ends
// at an item that is committed or yet may be, and passes over those that failed otherwise.
// It goes by position, since halving leaves all the refusals to come last in time.
func (b *bulk) refusalsAround(item int) int {
	n := 1
	for _, step := range []int{-1, 1} {
		for i := item + step; i >= 0 && i < len(b.outcomes); i += step {
			if outcome := b.outcomes[i]; outcome == nil || outcome == errStopped { //nolint:errorlint // as in explainStop
				break
			}
			if b.refused[i] {
				n++
			}
		}
	}
	return n
}

// conclude gives their outcomes to plans that the store has accepted.
func (b *bulk) conclude(plans []*plan) {
	before := b.committed
	for _, p := range plans {
		delete(b.share, p.item)
		if b.outcomes[p.item] = p.verdict; p.verdict == nil {
			b.committed++
		}
	}
	if b.committed > before {
		for _, report := range b.progress {
			report(b.committed)
		}
	}
}

// overtaken reports whether a plan failed only since what it read has changed.
func overtaken(err error) bool { return errors.Is(err, errOwnGuard) || errors.Is(err, errNewEpoch) }

// retry has the items of a batch that was overtaken run again. A first loss may mean
// only that the cache was behind. After each further one the batches are half as large,
// so that a key that keeps changing holds up only the items that use it.
func (b *bulk) retry(plans []*plan) {
	for _, p := range plans {
		share := len(plans)
		if _, lostBefore := b.share[p.item]; lostBefore {
			share /= 2
		}
		b.share[p.item], b.again = share, append(b.again, p.item)
	}
}

func (b *bulk) shareOf(item int) int {
	if share, ok := b.share[item]; ok {
		return share
	}
	return math.MaxInt
}

// blame fails the items whose own guards have failed, and has the others run again. So
// does an item that may have chosen its guards from the writes of one that has failed.
func (b *bulk) blame(plans []*plan, refused *GuardError) {
	blamed := false
	for _, p := range plans {
		failed := slices.DeleteFunc(slices.Clone(p.guards), func(g Guard) bool { return !slices.Contains(refused.failed, g) })
		switch {
		case len(failed) == 0, blamed && p.tx.inherited:
			b.again = append(b.again, p.item)
			continue
		case failed[0].outdated():
			b.outcomes[p.item] = newGuardError(failed, ErrRestored)
		default:
			b.outcomes[p.item] = newGuardError(failed)
		}
		blamed = true
	}
}

// fatal reports whether err would fail the remaining items too, or leaves it unknown
// what they should see.
func (b *bulk) fatal(err error) bool {
	if err == nil {
		return false
	}
	if refused, ok := errors.AsType[*GuardError](err); ok {
		return slices.ContainsFunc(refused.failed, func(g Guard) bool { return slices.Contains(b.cfg.guards, g) })
	}
	_, unusable := b.c.addGuards(store.Txn{}, writeConfig{sessions: b.cfg.sessions})
	return cmp.Or(unusable, b.ctx.Err(), b.c.life.Err()) != nil || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrUnknownOutcome)
}

func (b *bulk) stop(cause error) { b.stopped = cmp.Or(b.stopped, cause) }

// explainStop gives the cause to the items that the work has not reached.
func (b *bulk) explainStop() {
	cause := b.stopped
	if errors.Is(cause, ErrUnknownOutcome) { // which these items must not match
		cause = cmp.Or(b.ctx.Err(), errors.New("the outcome of an earlier transaction is unknown"))
	}
	err := fmt.Errorf("%w: %w", errStopped, cause)
	for i, outcome := range b.outcomes {
		if outcome == errStopped { //nolint:errorlint // a function's error may wrap that of another Bulk
			b.outcomes[i] = err
		}
	}
}

// tooLarge returns the error for a plan that fits in no transaction. It names the key
// that takes the most room.
func tooLarge(p *plan, cfg writeConfig, limits store.Limits) error {
	t := newBatch(cfg)
	t.add(p, store.Limits{MaxOps: math.MaxInt, MaxBytes: math.MaxInt}, 1)
	txn := t.txn()
	for _, g := range t.cfg.guards {
		txn.Guards = append(txn.Guards, g.cond)
	}
	name, most := "", -1
	for key, k := range p.tx.keys {
		if n := len(key) + len(k.written.Value); n > most || n == most && key < name {
			name, most = key, n
		}
	}
	if most < 0 {
		return txn.Validate(limits)
	}
	return fmt.Errorf("the item with the key %.4096q: %w", name, txn.Validate(limits))
}
