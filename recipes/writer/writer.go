// Package writer applies numbered batches exactly once.
//
// Each batch commits together with its writer's next sequence number, even if it
// changes nothing else. So after an error, [cache.ErrUnknownOutcome] above all,
// the caller sends the same batch again, to any replica: it is either applied
// then, or reported as a duplicate.
package writer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

// The reasons for which a batch is refused. The store confirms each, so every
// replica gives the same one.
var (
	// ErrDuplicate means that the batch has been applied already.
	ErrDuplicate = errors.New("duplicate batch")
	// ErrGap means that an earlier batch has not been applied yet.
	ErrGap = errors.New("gap in the sequence")
	// ErrFenced means that the writer has been registered again since.
	ErrFenced = errors.New("writer is fenced by a newer instance")
	// ErrExpired means that the writer has expired, or was never registered.
	ErrExpired = errors.New("writer is expired or unknown")
)

// A Batch names one batch of one instance of a writer.
type Batch struct {
	Writer   string // any name
	Epoch    int64  // the instance, as from Register
	Sequence uint64
}

// Next returns the batch that follows b.
func (b Batch) Next() Batch {
	b.Sequence++
	return b
}

// A state is the record of one writer.
type state struct {
	record.Header
	// Epoch names the latest instance. Earlier releases stored zero until the instance's
	// first batch, which stands for the record's version.
	Epoch int64  `json:"epoch"`
	Next  uint64 `json:"next"`
	// Prior is the last earlier epoch that applied a batch, and First is where its batches end.
	Prior   int64     `json:"prior"`
	First   uint64    `json:"first"`
	Active  time.Time `json:"active"`
	Expired bool      `json:"expired"`
}

var stateCodec = record.Codec[state]()

func stateOf(e *cache.Entry[state]) state {
	s := e.Value()
	if s.Epoch == 0 {
		s.Epoch = int64(e.Modified())
		if s.Epoch == s.Prior { // by chance, in a copy of the store; that instance stays fenced
			s.Epoch++
		}
	}
	return s
}

// A Registry holds the writers under a prefix. Any number of processes may share it.
type Registry struct {
	c       *cache.Cache
	writers *cache.Map[state]
	kept    *kept
}

// New returns the registry under prefix, which is relative to the cache's, ends
// in a slash, and holds nothing else. It mirrors them, so that checkpoints have them.
func New(c *cache.Cache, prefix string) (*Registry, error) {
	writers, err := cache.NewMap(c, prefix, stateCodec)
	if err != nil {
		return nil, fmt.Errorf("writer: %w", err)
	}
	return &Registry{c, writers, keep(c, prefix)}, nil
}

// Close frees the registry's memory. The writers stay registered.
func (r *Registry) Close() error { return errors.Join(r.kept.close(), r.writers.Close()) }

// Register starts a new instance of a writer, fences all earlier ones, and
// returns the batch to send first. The sequence carries on from the last instance,
// so it tells a successor how far that one got, unless [Registry.Expire] has
// deleted the writer: then it starts from zero. After an error, register again.
func (r *Registry) Register(ctx context.Context, writer string) (Batch, error) {
	key := cache.Escape(writer)
	r.kept.await(ctx)
	first := Batch{Writer: writer}
	_, err := r.c.Txn(ctx, func(tx *cache.Tx) error {
		s, err := r.read(tx, key)
		if err != nil {
			return err
		}
		first.Epoch, first.Sequence = r.epochAfter(max(s.Epoch, s.Prior)), s.Next
		if s.Next > s.First { // an instance that applied nothing has nothing to ask about
			s.Prior, s.First = s.Epoch, s.Next
		}
		return r.writers.In(tx).Put(key, state{Epoch: first.Epoch, Next: s.Next, Prior: s.Prior, First: s.First, Active: now()})
	})
	if err != nil {
		return Batch{}, fmt.Errorf("writer: register %q: %w", writer, err)
	}
	return first, nil
}

// epochAfter returns an epoch above last. It must not repeat one that was deleted, or lost with
// a store. The clock sees to that where revisions start again, the revision where the clock
// stands still, and chance where last is from a clock that was ahead.
func (r *Registry) epochAfter(last int64) int64 {
	if epoch := time.Now().UnixMicro() + int64(r.c.Revision()); epoch > last {
		return epoch
	}
	return last + 1 + rand.Int64N(1<<24)
}

// Apply commits what fn writes, if b is its writer's next batch, and returns the
// revision. fn is as for [cache.Cache.Txn], and is nil for an empty batch. If fn
// or a guard fails, the sequence does not advance. The writer's own record takes
// one operation and one guard of the store's limits.
func (r *Registry) Apply(ctx context.Context, b Batch, fn func(*cache.Tx) error, guards ...cache.Guard) (cache.Revision, error) {
	key := cache.Escape(b.Writer)
	r.kept.await(ctx)
	opts := make([]cache.WriteOption, len(guards))
	for i, g := range guards {
		opts[i] = g
	}
	rev, err := r.c.Txn(ctx, func(tx *cache.Tx) error {
		s, err := r.admit(tx, key, b)
		if err != nil {
			return err
		}
		s.Next, s.Active = s.Next+1, now() // safeguard: empty-batch-counts
		if err := r.writers.In(tx).Put(key, s, opts...); err != nil || fn == nil {
			return err
		}
		return fn(tx)
	})
	if errors.Is(err, cache.ErrConflict) {
		// A guard may fail on a batch that is applied already, if this replica did
		// not know. To report only the guard would say that it never was.
		if _, refusal := r.c.Txn(ctx, func(tx *cache.Tx) error {
			_, err := r.admit(tx, key, b)
			return err
		}); refusal != nil {
			err = refusal
		}
	}
	if err != nil {
		return 0, fmt.Errorf("writer: batch %d of %q: %w", b.Sequence, b.Writer, err)
	}
	return rev, nil
}

// admit returns the writer's state if b is its next batch.
func (r *Registry) admit(tx *cache.Tx, key string, b Batch) (state, error) {
	s, err := r.read(tx, key)
	switch {
	case err != nil:
	case s.Epoch == 0 || b.Epoch <= 0:
		err = ErrExpired
	case b.Epoch == s.Epoch && b.Sequence < s.Next, b.Epoch == s.Prior && b.Sequence < s.First:
		err = ErrDuplicate
	case b.Epoch > max(s.Epoch, s.Prior): // Prior is the higher if an earlier release has registered since
		err = ErrExpired
	case b.Epoch != s.Epoch: // safeguard: old-instance-is-fenced
		err = ErrFenced
	case s.Expired:
		err = ErrExpired
	case b.Sequence > s.Next:
		err = fmt.Errorf("%w: the next batch is %d", ErrGap, s.Next)
	}
	return s, err
}

// read returns a writer's state, which is zero if it is unknown.
func (r *Registry) read(tx *cache.Tx, key string) (state, error) {
	e, err := r.writers.In(tx).Get(key)
	if errors.Is(err, cache.ErrNotFound) {
		return state{}, nil
	} else if err != nil {
		return state{}, err
	}
	return stateOf(e), nil
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
