// Package transfer makes a store hold the durable keys of a snapshot.
//
// It reads the source once, into a [Plan] that it checks in full before the first write. Each
// write is guarded by the version of its key that the plan saw. Nothing is remembered between
// runs: after a crash, the next plan finds the keys that were written to be equal.
package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/cmd/metacache/internal/spool"
	"github.com/metacache/metacache/store"
)

// An Action is what a plan does about one key.
type Action int

// The actions.
const (
	Same      Action = iota // the target has the key already
	Create                  // the target lacks it
	Overwrite               // the target has another value
	Delete                  // only the target has it

	Differs // the target has another value, which stays
	Extra   // only the target has it, and it stays
	Refuse  // it stands in the way of the whole copy

	SourceSession // the source has it on a session
	TargetSession // only the target has it, on a session
	NoValue       // the source has only its name, and the target lacks it
	Unchecked     // the source has only its name, and the target has it

	actions
)

// Options say what may be done to keys that the target has.
type Options struct {
	Overwrite, KeepDiffering, Delete bool
	// Report, if not nil, is told of each key. The reason is for Refuse.
	Report func(key string, a Action, reason error)
}

// Progress is told how far the work has come.
type Progress interface {
	Phase(name string, total int64)
	Advance(n int)
}

// The reasons for Refuse that a user can lift.
var (
	ErrDiffers = errors.New("the target has another value")
	ErrHeld    = errors.New("the target has it on a session")
)

// A Plan is what a copy will do. It must be closed.
type Plan struct {
	// Counts has the number of keys for each Action.
	Counts [actions]int64

	target   *connect.Store
	cover    snapshot.Cover
	progress Progress
	// steps has the source's durable keys, and those to delete. A step's Tag is its Action, and
	// its Modified is that of the target's version, or zero.
	steps spool.Spool
}

// Writes returns the number of keys that p writes or deletes.
func (p *Plan) Writes() int64 { return p.Counts[Create] + p.Counts[Overwrite] + p.Counts[Delete] }

// Close frees what p holds.
func (p *Plan) Close() { p.steps.Close() }

// NewPlan compares source with target, and writes nothing.
func NewPlan(ctx context.Context, source snapshot.Snapshot, target *connect.Store, o Options, progress Progress) (*Plan, error) {
	limits := target.Limits()
	p := &Plan{target: target, cover: source.Cover.Intersect(snapshot.Prefix(limits.PathsUnder)), progress: progress}
	existing := p.readTarget(ctx)
	if target.Unmade != nil {
		existing = func(func(snapshot.Entry, error) bool) {}
	}
	var paths tree
	progress.Phase("planning", 0)
	for pair, err := range snapshot.Join(source.Entries, existing) {
		if err != nil {
			p.Close()
			return nil, err
		}
		action, reason := o.decide(pair.Left, pair.Right)
		step := stepFor(action, pair)
		if action == Create || action == Overwrite || action == Delete {
			reason = p.checkFit(step, limits)
		}
		if reason == nil && limits.PathsUnder != "" {
			reason = paths.add(pair.Key, action, pair.Right)
		}
		if reason != nil {
			action = Refuse
		}
		p.Counts[action]++
		progress.Advance(1)
		if o.Report != nil {
			o.Report(pair.Key, action, reason)
		}
		if action > Differs {
			continue
		}
		if err := p.steps.Add(step); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *Plan) readTarget(ctx context.Context) snapshot.Entries {
	return func(yield func(snapshot.Entry, error) bool) {
		for e, err := range snapshot.Read(ctx, p.target, p.cover, 0) {
			if err != nil {
				err = fmt.Errorf("the target: %w", err)
			}
			if !yield(e, err) {
				return
			}
		}
	}
}

// decide takes a key's version in the source and in the target. One of them may be nil.
func (o Options) decide(from, to *snapshot.Entry) (Action, error) {
	switch {
	case from.OnSession() && (to == nil || to.OnSession() || !o.Delete):
		return SourceSession, nil
	case from == nil && to.OnSession():
		return TargetSession, nil
	case (from == nil || from.OnSession()) && o.Delete:
		return Delete, nil
	case from == nil:
		return Extra, nil
	case from.NameOnly && to == nil:
		return NoValue, nil
	case from.NameOnly:
		return Unchecked, nil
	case to == nil:
		return Create, nil
	case !to.OnSession() && bytes.Equal(from.Value, to.Value):
		return Same, nil
	case o.KeepDiffering:
		return Differs, nil
	case to.OnSession(): // its owner counts on it, and it goes when that ends
		return Refuse, ErrHeld
	case o.Overwrite:
		return Overwrite, nil
	}
	return Refuse, ErrDiffers
}

func stepFor(action Action, pair snapshot.Pair[snapshot.Entry]) spool.Record {
	step := spool.Record{Tag: int64(action)}
	step.Key = pair.Key
	if pair.Left != nil && action != Delete {
		step.Value = pair.Left.Value
	}
	if pair.Right != nil {
		step.Modified = pair.Right.Modified
	}
	return step
}

// checkFit returns the reason why the target could never take a step.
func (p *Plan) checkFit(step spool.Record, limits store.Limits) error {
	size := txnOf(step).Size()
	switch {
	case limits.MaxKeyBytes > 0 && len(step.Key) > limits.MaxKeyBytes:
		return fmt.Errorf("the key has %d bytes, and the target's limit is %d", len(step.Key), limits.MaxKeyBytes)
	case size > limits.MaxBytes:
		return fmt.Errorf("it is too large: writing it takes %d bytes, and the target's limit is %d", size, limits.MaxBytes)
	case p.target.CheckKey != nil:
		return p.target.CheckKey(step.Key)
	}
	return nil
}
