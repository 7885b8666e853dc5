package cmdlog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/metacache/metacache/cache"
)

// Errors to test for with [errors.Is].
var (
	// ErrUnreadable means that the log holds something that this program cannot
	// decode or apply, or that a part of it is missing. The error names the key.
	// Nothing is skipped: the log goes on once the key is repaired.
	ErrUnreadable = errors.New("log is unreadable")
	// ErrOutsideNamespace means that an effect names a resource that is not
	// within [Machine.Namespace].
	ErrOutsideNamespace = errors.New("resource is outside the log's namespace")
)

// closeGrace is how long Close lets a snapshot go on, so that a log whose
// writers are all short-lived is compacted too.
const closeGrace = 2 * time.Second

// A Log is one server's replica of a command log. It is safe for concurrent use.
type Log[S, C, E any] struct {
	c       *cache.Cache
	prefix  string
	keys    *cache.Mirror[[]byte]
	machine Machine[S, C, E]
	config

	life      context.Context // ends when Close is called
	close     func() error
	appending waitLock
	executing waitLock
	sealed    chan replica[S] // the latest state that awaits a snapshot

	mu       sync.Mutex
	replica  replica[S]
	replayed *cache.Entry[[]byte] // the head that replica has reached, if known
}

// Open replays the log under prefix, which is relative to the cache's, ends in a
// slash, and belongs to the log alone. It writes nothing and performs no effect.
// ctx bounds the loading and the replay. Close the log before the cache.
//
// A log that can be replayed only in part still opens: see [Log.State].
func Open[S, C, E any](ctx context.Context, c *cache.Cache, prefix string, m Machine[S, C, E], opts ...Option) (*Log[S, C, E], error) {
	cfg, err := newConfig(opts)
	if err = errors.Join(err, m.validate()); err != nil {
		return nil, fmt.Errorf("cmdlog: open %q: %w", prefix, err)
	}
	keys, err := cache.NewMirror(ctx, c, prefix, cache.Bytes())
	if err != nil {
		return nil, fmt.Errorf("cmdlog: open %q: %w", prefix, err)
	}
	life, end := context.WithCancel(context.Background())
	l := &Log[S, C, E]{
		c: c, prefix: prefix, keys: keys, machine: m, config: cfg, life: life,
		appending: make(waitLock, 1), executing: make(waitLock, 1), sealed: make(chan replica[S], 1),
	}
	err = l.checkLimits()
	if err == nil {
		_, _, _ = l.catchUp(ctx) // State reports a failure
		err = ctx.Err()
	}
	if err != nil {
		end()
		return nil, errors.Join(l.wrap("open", err), keys.Close())
	}

	grace, abort := context.WithCancel(context.Background())
	var snapshots sync.WaitGroup
	snapshots.Go(func() { l.takeSnapshots(grace) })
	l.close = sync.OnceValue(func() error {
		defer abort()
		defer time.AfterFunc(closeGrace, abort).Stop()
		end()
		snapshots.Wait()
		return keys.Close()
	})
	return l, nil
}

// Close frees the log and makes [Log.Execute] return. It waits at most 2 s for a
// snapshot that is being written. Later calls fail with [cache.ErrClosed]. Close
// may be called more than once.
func (l *Log[S, C, E]) Close() error { return l.close() }

// State returns the state after every command that the cache has seen; call
// [cache.Cache.Sync] first to see all. The state never changes. It is shared
// with other readers, who must not change it either.
//
// With an error, the state is still the latest that the log could reach. That is
// the one before the offending command for [ErrUnreadable], and the last one
// known for [cache.ErrStale].
func (l *Log[S, C, E]) State() (S, error) {
	r, _, err := l.catchUp(context.Background())
	if err == nil {
		err = l.fresh()
	}
	return r.state, l.wrap("state", err)
}

// fresh fails if the cache is stale or closed.
func (l *Log[S, C, E]) fresh() error {
	if _, err := l.keys.Get(context.Background(), headKey); !errors.Is(err, cache.ErrNotFound) {
		return err
	}
	return nil
}

func (l *Log[S, C, E]) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cmdlog: %s %q: %w", op, l.prefix, err)
}

// A waitLock is a lock that a caller can stop waiting for.
type waitLock chan struct{}

func (t waitLock) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t waitLock) release() { <-t }
