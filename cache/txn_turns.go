package cache

import (
	"context"
	"errors"
	"slices"

	"github.com/metacache/metacache/store"
)

// errWaited means that a transaction has waited for its turn, so what it read is
// likely to be outdated, and its function is to run again.
var errWaited = errors.New("the transaction had to wait")

// txTurns has the turns that a transaction holds, over all runs of its function.
// They are taken in key order, so that two transactions never wait for each other.
type txTurns struct {
	c        *Cache
	held     []*turn
	edited   []string // by the last run
	taken    bool
	conflict bool
}

// beforeCommit takes, once, the turns of the keys that are both read and written. A
// key that is only read may be read by many transactions at once.
func (t *txTurns) beforeCommit(ctx context.Context, edited []string) error {
	if t.edited = edited; t.taken || len(edited) > t.c.Limits().MaxOps { // which the commit refuses
		return nil
	}
	t.taken = true
	waited, err := t.take(ctx, edited)
	if waited && err == nil {
		return errWaited
	}
	return err
}

// afterConflict takes, once, the turns of all keys that were read: the one that
// changed may be among those that are not written.
func (t *txTurns) afterConflict(ctx context.Context, read []store.Guard) error {
	if t.conflict || len(read) == len(t.held) {
		return nil
	}
	t.conflict = true
	t.end(false)
	keys := make([]string, len(read))
	for i, g := range read {
		keys[i] = g.Key
	}
	_, err := t.take(ctx, keys)
	return err
}

func (t *txTurns) take(ctx context.Context, sorted []string) (waited bool, _ error) {
	for _, key := range sorted {
		turn, err := t.c.turns.take(ctx, t.c.life, key)
		if err != nil {
			return false, err
		}
		t.held, waited = append(t.held, turn), waited || turn.waited
	}
	return waited, nil
}

func (t *txTurns) end(committed bool) {
	for _, turn := range t.held {
		_, edited := slices.BinarySearch(t.edited, turn.key)
		turn.end(committed && edited)
	}
	t.held = nil
}
