package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/spool"
	"github.com/metacache/metacache/store"
)

const (
	// inFlight is how many transactions are sent at once, so that they share the store's syncs.
	inFlight = 4
	// maxTries bounds the sending of one transaction to a store that does not answer.
	maxTries = 3
	// maxConflicts bounds the resending of one whose keys others touch, without spoiling them.
	maxConflicts = 128
)

// txnOf returns the transaction that takes some steps, if their keys are as the plan saw them.
func txnOf(steps ...spool.Record) (txn store.Txn) {
	for _, s := range steps {
		guard := store.Guard{Key: s.Key, Condition: store.ModifiedAt, Revision: s.Modified}
		if s.Modified == 0 {
			guard.Condition = store.Absent
		}
		txn.Guards = append(txn.Guards, guard)
		if Action(s.Tag) == Delete {
			txn.Deletes = append(txn.Deletes, store.Range{Key: s.Key})
		} else {
			txn.Puts = append(txn.Puts, store.Put{Key: s.Key, Value: s.Value})
		}
	}
	return txn
}

// Write carries out a plan that refuses no key.
func (p *Plan) Write(ctx context.Context) error {
	p.progress.Phase("writing", p.Writes())
	if p.target.Limits().PathsUnder == "" {
		return p.write(ctx, p.stepsOf(Create, Overwrite, Delete), inFlight)
	}
	// In a tree, children must go before their parents, and come after them.
	var deletes []spool.Record
	for step, err := range p.stepsOf(Delete) {
		if err != nil {
			return err
		}
		deletes = append(deletes, step)
	}
	childrenFirst := func(yield func(spool.Record, error) bool) {
		for _, step := range slices.Backward(deletes) {
			if !yield(step, nil) {
				return
			}
		}
	}
	if err := p.write(ctx, childrenFirst, 1); err != nil {
		return err
	}
	return p.write(ctx, p.stepsOf(Create, Overwrite), 1)
}

func (p *Plan) stepsOf(wanted ...Action) iter.Seq2[spool.Record, error] {
	return func(yield func(spool.Record, error) bool) {
		for step, err := range p.steps.All() {
			if (err != nil || slices.Contains(wanted, Action(step.Tag))) && !yield(step, err) {
				return
			}
		}
	}
}

// write packs steps into transactions that are as large as the target allows.
func (p *Plan) write(ctx context.Context, steps iter.Seq2[spool.Record, error], atOnce int) error {
	limits := p.target.Limits()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	var batch []spool.Record
	var batchBytes int
	send := func() {
		full := batch
		group.Go(func() error { return p.commit(ctx, full) })
		batch, batchBytes = make([]spool.Record, 0, limits.MaxOps), 0
	}
	for step, err := range steps {
		if err != nil {
			return errors.Join(err, group.Wait())
		}
		if ctx.Err() != nil { // which the last commit reports
			break
		}
		size := txnOf(step).Size()
		if len(batch) == limits.MaxOps || batchBytes+size > limits.MaxBytes {
			send()
		}
		batch, batchBytes = append(batch, step), batchBytes+size
	}
	send()
	return group.Wait()
}

// commit takes some steps. It may send them again, since their guards let them apply only once.
func (p *Plan) commit(ctx context.Context, steps []spool.Record) error {
	for try := 1; len(steps) > 0; try++ {
		_, err := p.target.Commit(ctx, txnOf(steps...))
		unanswered := errors.Is(err, store.ErrUnknownOutcome) || errors.Is(err, store.ErrUnavailable)
		switch {
		case err == nil:
			p.progress.Advance(len(steps))
			return nil
		case errors.Is(err, store.ErrTooLarge) && len(steps) > 1: // the server's limits are lower than we were told
			if err := p.commit(ctx, steps[:len(steps)/2]); err != nil {
				return err
			}
			return p.commit(ctx, steps[len(steps)/2:])
		case errors.Is(err, store.ErrConflict):
			steps, err = p.remaining(ctx, steps)
		case unanswered && try < maxTries:
			err = nil
		}
		if err != nil {
			return err
		}
		if len(steps) > 0 && try > maxTries+maxConflicts {
			return fmt.Errorf("another writer keeps changing the keys from %q on", steps[0].Key)
		}
	}
	return ctx.Err()
}

// remaining drops the steps whose keys have come to be as the plan wants them, as by a try
// whose answer was lost. It fails if a key has changed in any other way.
func (p *Plan) remaining(ctx context.Context, steps []spool.Record) (left []spool.Record, _ error) {
	var keys []store.Range
	for _, step := range steps {
		keys = append(keys, store.Range{Key: step.Key})
	}
	now := map[string]*snapshot.Entry{}
	for e, err := range snapshot.Read(ctx, p.target, snapshot.NewCover(keys...), 0) {
		if err != nil {
			return nil, err
		}
		now[e.Key] = &e
	}
	for _, step := range steps {
		switch e := now[step.Key]; {
		case isDone(step, e):
			p.progress.Advance(1)
		case e == nil && step.Modified == 0, e != nil && e.Modified == step.Modified:
			left = append(left, step)
		default:
			return nil, fmt.Errorf("another writer changed %q in the target during the copy, and its change stands", step.Key)
		}
	}
	return left, nil
}

// isDone reports whether e, which is nil for an absent key, is what step asks for.
func isDone(step spool.Record, e *snapshot.Entry) bool {
	if Action(step.Tag) == Delete {
		return e == nil
	}
	return e != nil && !e.OnSession() && bytes.Equal(e.Value, step.Value)
}
