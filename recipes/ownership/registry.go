// Package ownership gives each of many keys, such as partitions or brokers' ids,
// one owner among processes that share a store. A registry's claims share as few
// sessions as the store can bear, and cost no goroutine each.
//
// An owner can lose a claim without knowing, while it is paused or cut off. So put
// [Claim.Guard] on its writes to the store, and send [Claim.Token] with its
// requests to anything else.
package ownership

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

var (
	// ErrOwned means that a key has an owner. The error names both.
	ErrOwned = errors.New("the key is owned")
	// ErrLost means that a claim is over, for whatever reason.
	ErrLost = errors.New("the claim is over")
)

// An entry is a key as the store has it. A value that the codec cannot read still
// has an owner, and a typed entry would hide its session and its incarnation.
type entry = cache.Entry[string]

// A Registry is one process's claims under a prefix, and its view of everyone's.
// It is safe for concurrent use.
type Registry[T any] struct {
	config
	c      *cache.Cache
	codec  cache.Codec[T]
	keys   *cache.Mirror[string]
	owners *cache.Mirror[T]
	limits store.Limits

	fileLock *flock.Flock // nil without a session file
	fileMu   sync.Mutex   // keeps the file from being unlocked during a write

	life    context.Context // ends, with cache.ErrClosed, when the registry or its cache closes
	end     context.CancelCauseFunc
	running sync.WaitGroup // follow, sweep, and the closing of sessions

	starting turns         // to start a session
	sweepNow chan struct{} // tells sweep that unwanted has grown

	mu       sync.Mutex
	live     []*lease          // oldest first; at most one has no keys
	unclosed map[*lease]bool   // those that have ended, and whose keys may still exist
	placed   map[string]*lease // the live lease that each key is on, or is being created on
	ours     []cache.SessionID // of this registry and its session file, oldest first
	claims   map[string]*Claim[T]
	calls    map[string]*calls // by the key that they are for
	unwanted map[string]*entry // keys on a live session that no claim has
	heard    cache.Revision    // of the last change that follow has handled
	rechecks []recheck         // in order of revision
}

type config struct {
	ttl    time.Duration
	file   string
	layout cache.CollectionOption
}

// An Option configures [Open].
type Option struct{ apply func(*config) error }

// WithTTL sets how long claims last after the store last heard from their owner.
// The default is 10 seconds.
func WithTTL(ttl time.Duration) Option {
	return Option{func(cfg *config) error {
		cfg.ttl = ttl
		if ttl <= 0 {
			return fmt.Errorf("WithTTL(%v): the value must be positive", ttl)
		}
		return nil
	}}
}

// WithSessionFile keeps the ids of the registry's sessions in a file, whose
// directory must exist. After a crash the registry then knows its own old keys, and
// can take them again without waiting for them to expire.
//
// [Open] locks path+".lock", and fails if another open registry has the file. Nor may one
// use a copy of it: each would take the other's keys.
func WithSessionFile(path string) Option {
	return Option{func(cfg *config) error {
		cfg.file = path
		if path == "" {
			return errors.New("WithSessionFile: the path is empty")
		}
		return nil
	}}
}

// WithBarePrefix lets the prefix end in any character, as [cache.WithBarePrefix] does.
func WithBarePrefix() Option {
	return Option{func(cfg *config) error {
		cfg.layout = cache.WithBarePrefix()
		return nil
	}}
}

// Open follows the claims under prefix, which is relative to the cache's and ends in
// a slash. It writes nothing, and starts no session until one is needed. ctx bounds
// the opening only.
func Open[T any](ctx context.Context, c *cache.Cache, prefix string, codec cache.Codec[T], opts ...Option) (*Registry[T], error) {
	r := newRegistry(c, codec)
	if err := r.open(ctx, prefix, opts); err != nil {
		r.end(err)
		r.unlockFile()
		return nil, fmt.Errorf("ownership: open %q: %w", prefix, err)
	}
	r.running.Go(func() {
		r.follow()
		r.unlockFile()
	})
	r.running.Go(r.sweep)
	return r, nil
}

func newRegistry[T any](c *cache.Cache, codec cache.Codec[T]) *Registry[T] {
	r := &Registry[T]{
		config: config{ttl: 10 * time.Second}, c: c, codec: codec,
		starting: turns{lock: newSemaphore()}, sweepNow: make(chan struct{}, 1),
		unclosed: map[*lease]bool{}, placed: map[string]*lease{},
		claims: map[string]*Claim[T]{}, calls: map[string]*calls{}, unwanted: map[string]*entry{},
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	return r
}

func (r *Registry[T]) open(ctx context.Context, prefix string, opts []Option) (err error) {
	for _, opt := range opts {
		if opt.apply != nil {
			if err := opt.apply(&r.config); err != nil {
				return err
			}
		}
	}
	if r.file != "" {
		if r.fileLock, err = lockSessions(ctx, r.file); err != nil {
			return err
		}
		if r.ours, err = readSessions(r.file); err != nil {
			return err
		}
	}
	if r.owners, err = cache.NewMirror(ctx, r.c, prefix, r.codec, r.layout); err != nil {
		return err
	}
	if r.keys, err = cache.NewMirror(ctx, r.c, prefix, cache.String(), r.layout); err != nil {
		return errors.Join(err, r.owners.Close())
	}
	r.limits = r.c.Limits()
	return nil
}

func (r *Registry[T]) unlockFile() {
	r.fileMu.Lock()
	defer r.fileMu.Unlock()
	if r.fileLock != nil {
		_ = r.fileLock.Unlock() // at worst, the lock goes with the process
	}
}

// Owners returns a mirror of everyone's claims, to read, index and watch. An entry's
// Created is its claim's token. A write through it is an outsider's, and makes no
// claim. It closes with the registry.
func (r *Registry[T]) Owners() *cache.Mirror[T] { return r.owners }

// Close ends every claim, and then frees their keys, session by session. It returns
// nil only once they are free. If the store does not answer within a few seconds it
// fails, and the keys are freed when the store does, provided that the cache is
// still open. Close may be called more than once.
func (r *Registry[T]) Close() error {
	r.mu.Lock()
	r.end(cache.ErrClosed)
	r.endIfAnyIsOverLocked() // logs a loss that nobody has noticed yet
	r.endLeasesLocked(cache.ErrClosed)
	var closing errgroup.Group
	for l := range r.unclosed {
		closing.Go(l.session.Close)
	}
	r.mu.Unlock()
	r.running.Wait()
	err := errors.Join(closing.Wait(), r.keys.Close(), r.owners.Close())
	if err != nil {
		return fmt.Errorf("ownership: close: %w", err)
	}
	return nil
}

// keyError says what failed, and for which key. A huge key is cut short.
func keyError(op, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ownership: %s %.1024q: %w", op, key, err)
}

// ownedError names the owner of e by the start of its value, and by its session.
func ownedError(e *entry) error {
	if e.Session() == 0 {
		return fmt.Errorf("%w by %.200q, which has no session and so will not expire", ErrOwned, e.Value())
	}
	return fmt.Errorf("%w by %.200q (session %d, token %d)", ErrOwned, e.Value(), e.Session(), e.Created())
}
