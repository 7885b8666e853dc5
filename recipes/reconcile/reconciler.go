package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/metacache/metacache/cache"
)

const defaultMaxRemovals = 100

// Errors to test for with [errors.Is].
var (
	// ErrUnverified means that the store cannot be shown to be the one that the
	// resources were made from, so the pass stopped. The error names the cause.
	ErrUnverified = errors.New("the store is unverified")
	// ErrMassRemoval means that more resources were to be removed than
	// [Config.MaxRemovals], so none was. The rest of the pass was carried out.
	ErrMassRemoval = errors.New("mass removal refused")
)

// Config configures a [Reconciler]. Only Server is required.
type Config struct {
	// Prefix is where servers keep their records. It is relative to the cache's,
	// is empty or ends in a slash, and is outside the mirror.
	Prefix string
	// Server names this set of resources. It stays the same across restarts, and
	// no other Reconciler under Prefix has it.
	Server string

	// MaxRemovals is how many resources one pass may remove. Zero means 100.
	MaxRemovals int
	// AllowMassRemoval lifts that limit. It never overrides [ErrUnverified].
	AllowMassRemoval bool
	// DryRun makes passes report what they would do, and write nothing.
	DryRun bool

	// Logger is told of each change, and of the failures that Run retries. Nil
	// means no logging.
	Logger *slog.Logger
	// OnPass, if set, gets the outcome of each pass of Run, on Run's goroutine.
	OnPass func(Report, error)
}

// A Report lists, in order, what a pass did, even if the pass also failed. For a
// dry run it lists what the mirror calls for, even if that would be refused.
type Report struct {
	Created  []ID
	Removed  []ID
	SetAside []string // as [Resources.List] named them
	// Renamed is filled only by a dry run on a copy of the store. It lists the resources that
	// [Reconciler.Accept] would rename, and SetAside then includes those that it would set aside.
	Renamed []ID
}

// A Reconciler keeps resources in step with a mirror. It is safe for concurrent
// use, and needs no closing.
type Reconciler struct {
	cache        *cache.Cache
	source       source
	resources    Resources
	config       Config
	mirrorPrefix string // relative to the cache's

	turn       chan struct{} // held throughout a pass; guards what follows
	tokens     tokens
	removals   removals
	held       inventory // as of the last List, and the changes since
	storeMoves uint64    // the store's count of moves, as of the last plan
	refusing   bool      // a mass removal is outstanding
}

// New returns a Reconciler that gives each key of mirror, which belongs to c,
// one of resources. It does no I/O.
func New[T any](c *cache.Cache, mirror *cache.Mirror[T], resources Resources, config Config) (*Reconciler, error) {
	switch {
	case c == nil || mirror == nil || resources == nil:
		return nil, errors.New("reconcile: the cache, the mirror or the resources are nil")
	case config.Server == "":
		return nil, errors.New("reconcile: Config.Server is empty")
	case config.MaxRemovals < 0:
		return nil, fmt.Errorf("reconcile: Config.MaxRemovals is %d", config.MaxRemovals)
	}
	if _, err := mirror.At(c.Snapshot()).Len(); err != nil {
		return nil, fmt.Errorf("reconcile: the mirror: %w", err)
	}
	stored, err := cache.NewMap(c, config.Prefix, cache.Bytes())
	if err != nil {
		return nil, fmt.Errorf("reconcile: Config.Prefix: %w", err)
	}
	config.MaxRemovals = cmp.Or(config.MaxRemovals, defaultMaxRemovals)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	r := &Reconciler{
		cache: c, source: mirrorSource[T]{c, mirror}, resources: resources, config: config,
		mirrorPrefix: mirror.StorePrefix()[len(stored.StorePrefix())-len(config.Prefix):],
		removals:     removals{cache: c, prefix: config.Prefix + removalsPrefix, mirror: mirror.StorePrefix()},
		turn:         make(chan struct{}, 1),
		tokens:       tokens{stored: stored, key: cache.Escape(config.Server), local: resources, mirror: cache.Escape(mirror.StorePrefix())},
	}
	for _, whole := range []string{r.tokens.wholeKey(), stored.StorePrefix() + removalsPrefix + movesKey} {
		for i := range len(whole) {
			if r.source.wholeKey(whole[i:]) == whole {
				_ = stored.Close()
				return nil, fmt.Errorf("reconcile: Config.Prefix puts the key %q inside the mirror", whole)
			}
		}
	}
	return r, nil
}

// Reconcile makes one pass over every key and every resource, as a server does
// at start. If it returns nil, the resources reflect every write committed
// before the call, except for keys that have changed again since. A key whose
// value is broken keeps what it has, and gets nothing new.
//
// A resource that fails does not stop the others; the error joins them all.
func (r *Reconciler) Reconcile(ctx context.Context) (Report, error) {
	out := r.pass(ctx, nil)
	return out.report, out.err()
}

// Accept declares that the store is right as it now is, and so ends
// [ErrUnverified]. The next pass removes whatever that store does not have,
// within [Config.MaxRemovals]; a dry run shows what that will be.
//
// If the store is a copy, or has no token, Accept instead hands each resource to
// the key of its name. It sets aside those whose keys are absent, or are known to
// have been created again. That needs resources that are a [Mover]. For others
// Accept fails, unless the store has neither the token nor any of their keys: the next
// pass then removes them.
//
// Call it on an operator's order only, and never as a part of starting up. If
// it fails, it may have taken effect, or may yet, and it is safe to repeat.
func (r *Reconciler) Accept(ctx context.Context) error {
	if err := r.accept(ctx); err != nil {
		return fmt.Errorf("reconcile: accept: %w", err)
	}
	r.config.Logger.WarnContext(ctx, "accepted the store", "token", r.tokens.wholeKey())
	return nil
}

func (r *Reconciler) accept(ctx context.Context) error {
	if r.config.DryRun {
		return errors.New("a dry run writes nothing")
	}
	unlock, err := r.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	// Planning brings the cache up to date, and finds the mirror's prefix.
	plan, err := r.plan(ctx, nil)
	if err != nil {
		return err
	}
	now, err := r.tokens.read(ctx)
	if err != nil {
		return err
	}
	if r.moved(now, plan) {
		return r.adopt(ctx, now)
	}
	return r.tokens.advance(ctx, anyStore, r.keepUp(ctx))
}

// A lockable is a [Dirs], or a type that embeds one.
type lockable interface {
	lock(context.Context) (unlock func(), err error)
}

// lock keeps other passes out: this Reconciler's and, where it can, other processes'.
func (r *Reconciler) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	endTurn := func() { <-r.turn }
	dirs, ok := r.resources.(lockable)
	if !ok || r.config.DryRun {
		return endTurn, nil
	}
	unlockDirs, err := dirs.lock(ctx)
	if err != nil {
		endTurn()
		return nil, err
	}
	return func() {
		unlockDirs()
		endTurn()
	}, nil
}
