// Package election chooses one leader, or one holder of a lock, among processes
// that share a store. Candidates win in the order that they arrived.
//
// A leader can be deposed without knowing, while it is paused or cut off. So put
// [Term.Guard] on its writes to the store, and send [Term.Token] with its
// requests to anything else.
package election

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

var (
	// ErrNoLeader means that there is no candidate.
	ErrNoLeader = errors.New("no leader")
	// ErrDeposed means that a term is over.
	ErrDeposed = errors.New("deposed")
)

// A candidate is the record of one campaign. Its key is random, and its place in
// the queue is the revision that created it.
type candidate struct {
	record.Header
	Name string `json:"name"`
}

var candidateCodec = record.Codec[candidate]()

// An Election is one process's view of the candidates under a prefix.
type Election struct {
	c   *cache.Cache
	ttl time.Duration
	// The records are kept as bytes: one that cannot be decoded still has its
	// place, and to pass over it would make two leaders.
	candidates *cache.Mirror[[]byte]
}

// An Option configures [Open] and [Lock].
type Option struct{ apply func(*Election) }

// WithTTL sets how long a candidate keeps its place after the store last heard
// from it. The default is 10 seconds.
func WithTTL(ttl time.Duration) Option { return Option{func(e *Election) { e.ttl = ttl }} }

// Open follows the election under prefix, which is relative to the cache's, ends
// in a slash, and holds nothing else. ctx bounds the opening only.
func Open(ctx context.Context, c *cache.Cache, prefix string, opts ...Option) (*Election, error) {
	e := &Election{c: c, ttl: 10 * time.Second}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(e)
		}
	}
	if e.ttl <= 0 {
		return nil, fmt.Errorf("election: WithTTL(%v): the value must be positive", e.ttl)
	}
	var err error
	// What lies deeper may be another election, such as "locks/db/t1/" under "locks/db/".
	if e.candidates, err = cache.NewMirror(ctx, c, prefix, cache.Bytes(), cache.WithKeyFilter(isSegment)); err != nil {
		return nil, fmt.Errorf("election: %w", err)
	}
	return e, nil
}

// Close ends this process's campaigns and terms in the election.
func (e *Election) Close() error { return e.candidates.Close() }

// A Leader describes a term. The zero Leader stands for none.
type Leader struct {
	Name  string         // as given to Campaign
	Token cache.Revision // as from Term.Token
}

// Leader returns who leads as far as the cache knows. It fails with
// [ErrNoLeader] if nobody does, and with [cache.ErrStale] if the cache is stale.
func (e *Election) Leader() (Leader, error) {
	first, err := earliest(e.candidates.All())
	if err == nil && first == nil {
		err = ErrNoLeader
	}
	if err != nil {
		return Leader{}, fmt.Errorf("election: %w", err)
	}
	return describe(first)
}

// Watch yields the leader, or the zero Leader, now and whenever it changes. A
// slow loop may skip some. An error is the end.
func (e *Election) Watch(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		last := Leader{Token: -1}
		for view, err := range e.views(ctx) {
			var first *cache.Entry[[]byte]
			var leader Leader
			if err == nil {
				first, err = earliest(view.All())
			}
			if first != nil {
				leader, err = describe(first)
			}
			if err != nil {
				yield(Leader{}, err)
				return
			}
			if leader != last && !yield(leader, nil) {
				return
			}
			last = leader
		}
	}
}

// views yields the candidates now, and after each change.
func (e *Election) views(ctx context.Context) iter.Seq2[cache.View[[]byte], error] {
	return func(yield func(cache.View[[]byte], error) bool) {
		for change, err := range e.c.Watch(ctx, e.candidates) {
			if !yield(e.candidates.At(change.Snapshot()), err) {
				return
			}
		}
	}
}

func earliest(candidates iter.Seq2[*cache.Entry[[]byte], error]) (first *cache.Entry[[]byte], _ error) {
	for e, err := range candidates {
		if err != nil {
			return nil, err
		}
		if first == nil || e.Created() < first.Created() {
			first = e
		}
	}
	return first, nil
}

func describe(e *cache.Entry[[]byte]) (Leader, error) {
	c, err := candidateCodec.Decode(e.Key(), e.Value())
	if err != nil {
		return Leader{}, fmt.Errorf("election: the leader's record %q: %w", e.Key(), err)
	}
	return Leader{Name: c.Name, Token: e.Created()}, nil
}
