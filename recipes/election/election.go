// Package election chooses one leader, or one holder of a lock, among processes
// that share a store. Candidates win in the order that they arrived.
//
// A leader can be deposed without knowing, while it is paused or cut off. So put
// [Term.Guard] on its writes to the store, and send [Term.Token] with its
// requests to anything else.
package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/record"
)

var (
	// ErrNoLeader means that there is no candidate.
	ErrNoLeader = errors.New("no leader")
	// ErrDeposed means that a term is over.
	ErrDeposed = errors.New("deposed")
)

const defaultTTL = 10 * time.Second

// A candidate is the record of one campaign. Its key is random, and its place in
// the queue is the revision that created it.
type candidate struct {
	record.Header
	Name string `json:"name"`
}

var candidateCodec = record.Codec[candidate]()

// An Election is one process's view of the candidates under a prefix.
type Election struct {
	c          *cache.Cache
	ttl        time.Duration
	hasTTL     bool // whether WithTTL was given
	shared     bool // whether campaigns use session, and not one each
	session    *cache.Session
	queue      *queue
	*campaigns // behind a pointer, so that an Election is comparable
}

// campaigns is what Close ends.
type campaigns struct {
	life context.Context // ends at Close, with cache.ErrClosed
	end  context.CancelCauseFunc

	mu    sync.Mutex
	terms map[*Term]struct{} // whose places may not be free yet, campaigns too
}

// An Option configures [Open] and [Lock].
type Option struct{ apply func(*Election) }

// WithTTL sets how long a candidate keeps its place after the store last heard
// from it. The default is 10 seconds.
func WithTTL(ttl time.Duration) Option {
	return Option{func(e *Election) { e.ttl, e.hasTTL = ttl, true }}
}

// WithSession binds every campaign to s, a session of the same cache, so that many
// elections and locks share one lease and its time to live. The caller closes s. Once
// it has ended, so have the terms, and campaigns fail with [cache.Session.Err]. It cannot be
// combined with [WithTTL].
func WithSession(s *cache.Session) Option {
	return Option{func(e *Election) { e.shared, e.session = true, s }}
}

// Open follows the election under prefix, which is relative to the cache's, ends
// in a slash, and holds nothing else. ctx bounds the opening only.
func Open(ctx context.Context, c *cache.Cache, prefix string, opts ...Option) (*Election, error) {
	e, err := open(ctx, c, prefix, opts)
	if err != nil {
		return nil, err
	}
	if _, err := e.queue.candidates.Len(); errors.Is(err, cache.ErrStale) && c.Stats().Offline {
		return e, nil // PeekLeader answers from the checkpoint, and a campaign waits for the store
	}
	if err := c.Sync(ctx); err != nil { // the queue may have been open already
		_ = e.Close() // it has no term to fail on
		return nil, fmt.Errorf("election: %w", err)
	}
	return e, nil
}

func open(ctx context.Context, c *cache.Cache, prefix string, opts []Option) (*Election, error) {
	e := &Election{c: c, ttl: defaultTTL, campaigns: &campaigns{terms: map[*Term]struct{}{}}}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(e)
		}
	}
	if e.ttl <= 0 {
		return nil, fmt.Errorf("election: WithTTL(%v): the value must be positive", e.ttl)
	}
	if e.shared && e.session == nil {
		return nil, errors.New("election: WithSession: the session is nil")
	}
	if e.shared && e.hasTTL {
		return nil, errors.New("election: WithTTL cannot change the time to live of the session from WithSession")
	}
	var err error
	if e.queue, err = openQueue(ctx, c, prefix); err != nil {
		return nil, fmt.Errorf("election: %w", err)
	}
	e.life, e.end = context.WithCancelCause(context.Background())
	return e, nil
}

// Close ends the campaigns and terms that were begun through e, and gives up their
// places as [Term.Resign] does. It returns nil only once all of them are free.
func (e *Election) Close() error {
	e.mu.Lock()
	if e.life.Err() == nil {
		e.end(cache.ErrClosed)
		defer e.queue.release()
	}
	terms := slices.Collect(maps.Keys(e.terms))
	e.mu.Unlock()
	for _, t := range terms { // all of them first, so that none wins from another
		t.quit(cache.ErrClosed)
	}
	var leaving errgroup.Group
	for _, t := range terms {
		leaving.Go(t.leave)
	}
	if err := leaving.Wait(); err != nil {
		return fmt.Errorf("election: close: %w", err)
	}
	return nil
}

// A Leader describes a term. The zero Leader stands for none.
type Leader struct {
	Name  string         // as given to Campaign
	Token cache.Revision // as from Term.Token
}

// Leader returns who leads as far as the cache knows. It fails with
// [ErrNoLeader] if nobody does, and with [cache.ErrStale] if the cache is stale.
func (e *Election) Leader() (Leader, error) { return e.leader(e.queue.candidates.All()) }

// PeekLeader is Leader that keeps answering while the cache is stale, with the last
// leader that it knew of.
func (e *Election) PeekLeader() (Leader, error) {
	return e.leader(e.queue.candidates.At(e.c.Snapshot()).All())
}

func (e *Election) leader(candidates iter.Seq2[*entry, error]) (Leader, error) {
	first, err := earliest(candidates)
	err = cmp.Or(context.Cause(e.life), err)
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
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(e.life, cancel)()
		last, order := Leader{Token: -1}, newOrder()
		for ev, err := range e.queue.candidates.Watch(ctx) {
			if err = cmp.Or(context.Cause(e.life), err); err != nil {
				yield(Leader{}, fmt.Errorf("election: %w", err))
				return
			}
			order.apply(ev)
			if !ev.Last {
				continue
			}
			var leader Leader
			if first := order.first(); first != nil {
				if leader, err = describe(first); err != nil {
					yield(Leader{}, err)
					return
				}
			}
			if leader != last && !yield(leader, nil) {
				return
			}
			last = leader
		}
	}
}

func earliest(candidates iter.Seq2[*entry, error]) (first *entry, _ error) {
	for e, err := range candidates {
		if err != nil {
			return nil, err
		}
		if first == nil || arrivedBefore(e, first) {
			first = e
		}
	}
	return first, nil
}

func describe(e *entry) (Leader, error) {
	c, err := candidateCodec.Decode(e.Key(), e.Value())
	if err != nil {
		return Leader{}, fmt.Errorf("election: the leader's record %q: %w", e.Key(), err)
	}
	return Leader{Name: c.Name, Token: e.Created()}, nil
}
