package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/cmdlog"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/recipes/writer"
)

// A broker is one process. All brokers serve every request; the leader also
// does the cluster's chores. Each name in a key is escaped.
type broker struct {
	config
	url     string
	started time.Time
	log     *slog.Logger
	hangUp  func() error // closes the store
	cache   *cache.Cache
	offline atomic.Bool // it started without the store, and has not joined the cluster yet

	databases  *cache.Mirror[struct{}]    // databases/<db>
	tables     *cache.Mirror[storedTable] // tables/<db>/<table>
	partitions *cache.Mirror[struct{}]    // partitions/<db>/<table>/<n>
	ends       *cache.Map[int64]          // ends/<db>/<table>/<n>: the next offset
	records    *cache.Map[string]         // records/<db>/<table>/<n>/<offset>
	kept       map[string]bool            // the prefixes that keepMaps has mirrored

	members      *ownership.Registry[string] // brokers/<id>: its URL
	owners       *ownership.Registry[string] // owners/<db>/<table>/<n>: a broker's id
	registration *ownership.Claim[string]

	election   *election.Election
	writers    *writer.Registry
	dirs       *reconcile.Dirs
	reconciler *reconcile.Reconciler
	commands   *cmdlog.Log[streams, command, effect]
}

func openBroker(ctx context.Context, cfg config, url string, log *slog.Logger, opts ...cache.Option) (*broker, error) {
	b := &broker{config: cfg, url: url, started: time.Now(), log: log, kept: map[string]bool{}}
	st, hangUp, err := dialStore(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	b.hangUp = hangUp
	opts = append(opts, cache.WithLogger(log), cache.WithCheckpoint(filepath.Join(cfg.dir, "metadata")))
	if b.cache, err = cache.Open(ctx, st, cfg.prefix, opts...); err != nil {
		return nil, errors.Join(err, hangUp())
	}
	if err = b.openCollections(ctx); err == nil {
		err = b.openData()
	}
	if b.offline.Store(b.cache.Stats().Offline); err == nil && !b.offline.Load() { // or else run joins, once the store answers
		err = b.join(ctx)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *broker) openCollections(ctx context.Context) error {
	c := b.cache
	var errs [10]error
	b.members, errs[0] = b.openRegistry(ctx, "brokers/", "sessions")
	b.databases, errs[1] = cache.NewMirror(ctx, c, "databases/", cache.JSON[struct{}]())
	b.tables, errs[2] = cache.NewMirror(ctx, c, "tables/", cache.JSON[storedTable]())
	b.partitions, errs[3] = cache.NewMirror(ctx, c, "partitions/", cache.JSON[struct{}]())
	b.ends, errs[4] = cache.NewMap(c, "ends/", cache.JSON[int64]())
	b.records, errs[5] = cache.NewMap(c, "records/", cache.String())
	b.writers, errs[6] = writer.New(c, "writers/")
	b.election, errs[7] = election.Open(ctx, c, "leader/", election.WithTTL(b.ttl))
	b.commands, errs[8] = cmdlog.Open(ctx, c, "commands/", streamMachine,
		cmdlog.WithErrorHandler(func(err error) { b.log.Warn("the command log will try again", "cause", err) }))
	b.owners, errs[9] = b.openRegistry(ctx, "owners/", "owner-sessions")
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	_ = b.keepMaps(ctx) // a checkpoint that lacks them must not stop an offline start; join tries again
	return nil
}

// keepMaps mirrors the maps' keys too, for the checkpoint's sake. It holds only mirrors, and
// a lost store can be rebuilt from it only if it has every key.
func (b *broker) keepMaps(ctx context.Context) error {
	for _, prefix := range []string{"ends/", "records/"} {
		if !b.kept[prefix] {
			if _, err := cache.NewMirror(ctx, b.cache, prefix, cache.Bytes()); err != nil {
				return err
			}
			b.kept[prefix] = true
		}
	}
	return nil
}

func (b *broker) openRegistry(ctx context.Context, prefix, sessionFile string) (*ownership.Registry[string], error) {
	return ownership.Open(ctx, b.cache, prefix, cache.String(),
		ownership.WithTTL(b.ttl), ownership.WithSessionFile(filepath.Join(b.dir, sessionFile)))
}

func (b *broker) openData() (err error) {
	if b.dirs, err = reconcile.OpenDirs(filepath.Join(b.dir, "partitions")); err != nil {
		return err
	}
	b.reconciler, err = reconcile.New(b.cache, b.partitions, b.dirs, reconcile.Config{
		Prefix: "reconcile/", Server: b.id, AllowMassRemoval: b.allowMassRemoval, Logger: b.log,
	})
	return err
}

// join registers the broker, and brings its data directory in step with the partitions.
// It may be called again after a failure.
func (b *broker) join(ctx context.Context) error {
	if err := b.keepMaps(ctx); err != nil {
		return err
	}
	if b.registration == nil {
		if err := b.register(ctx); err != nil {
			return err
		}
	}
	if b.acceptStore {
		if err := b.reconciler.Accept(ctx); err != nil {
			return err
		}
	}
	if _, err := b.reconciler.Reconcile(ctx); errors.Is(err, reconcile.ErrUnverified) {
		return fmt.Errorf("%w; if this store is the right one, start once with -accept-store", err)
	} else if err != nil { // no leftover stops a start, and Run tries again
		b.log.Warn("the data directory is not in step yet", "cause", err)
	}
	return nil
}

// close leaves it to the cache to end the claims and the term. Their mirrors thus stay
// open to the last, and the final checkpoint has them all at one revision.
func (b *broker) close() {
	if b.commands != nil {
		b.commands.Close()
	}
	b.cache.Close()
	_ = b.hangUp() // the process is about to end
}

// run serves until ctx ends or something fails for good.
func (b *broker) run(ctx context.Context, serveHTTP func(context.Context) error) error {
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return serveHTTP(running) })
	group.Go(func() error {
		if b.offline.Load() {
			if err := b.joinLate(running); err != nil {
				return err
			}
			b.offline.Store(false)
		}
		for _, job := range []func(context.Context) error{b.reconciler.Run, b.stayRegistered, b.ownPartitions, b.campaign} {
			group.Go(func() error { return job(running) })
		}
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// joinLate is join after an offline start. It gives up only for what would have stopped
// a start with the store up.
func (b *broker) joinLate(ctx context.Context) error {
	for {
		err := b.join(ctx)
		if err == nil || errors.Is(err, errDuplicateID) || errors.Is(err, reconcile.ErrUnverified) || !b.retry(ctx, "not joined", err) {
			return err
		}
	}
}

// campaign leads whenever it can.
func (b *broker) campaign(ctx context.Context) error {
	for {
		term, err := b.election.Campaign(ctx, b.id)
		if err == nil {
			err = b.lead(ctx, term)
		}
		if !b.retry(ctx, "not leading", err) {
			return ctx.Err()
		}
	}
}

// writerIdle is how long a writer may be idle before it expires.
const writerIdle = 10 * time.Minute

func (b *broker) lead(ctx context.Context, term *election.Term) error {
	defer term.Resign() //nolint:errcheck // the term expires otherwise
	group, leading := errgroup.WithContext(term.Context())
	group.Go(func() error { return b.commands.Execute(leading, term.Guard(), b.carryOut) })
	group.Go(func() error {
		for tick := time.Tick(writerIdle / 4); ; {
			select {
			case <-tick:
				if _, err := b.writers.Expire(leading, writerIdle); err != nil {
					b.log.Warn("writers were not expired", "cause", err)
				}
			case <-leading.Done():
				return term.Err()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	return group.Wait()
}

// retry logs err and pauses. It returns false if ctx ends.
func (b *broker) retry(ctx context.Context, what string, err error) bool {
	if ctx.Err() == nil {
		b.log.Warn(what, "cause", err)
	}
	select {
	case <-time.After(b.ttl / 10):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
