// Package postgres is a [store.Store] on PostgreSQL 14 or later, with the whole contract.
//
// It needs no extension, superuser or logical replication, and works through PgBouncer in
// transaction mode. It makes its tables on first use, in a schema of their own. The programs
// that use it also compact its history and end its expired leases, so there is nothing else
// to deploy. docs/postgres.md says how to run it.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/store"
)

// limits allow what etcd's defaults do, so that a program can move between the two, but for
// long keys: an entry of a B-tree holds about 2,700 bytes.
var limits = store.Limits{MaxOps: 128, MaxBytes: 1536<<10 - 1<<10, MaxKeyBytes: 2600}

var errClosed = fmt.Errorf("postgres: store is %w", store.ErrClosed)

// A Store keeps its keys in one schema of a PostgreSQL database. It is safe for concurrent use.
//
// The logic is in the server, in the routines of the directory sql, and each request is one
// call of one of them. No request leaves anything behind in its session.
type Store struct {
	pool     *pgxpool.Pool
	schema   string
	quoted   string // the schema, as an identifier in SQL
	timeout  time.Duration
	history  time.Duration
	readOnly bool
	invalid  error  // from New's arguments; every call returns it
	sender   string // marks the notifications of this Store's commits

	life       context.Context // ends with Close
	end        context.CancelFunc
	goroutines sync.WaitGroup

	// server is where the last request went. It is nil until the tables have been found.
	server atomic.Pointer[server]
	// lateAnswer says that an earlier server has answered since. See [Store.remember].
	lateAnswer atomic.Bool
	// lastLoss is the newest error by which a restore ended a cache's watch. See [fence].
	lastLoss atomic.Pointer[error]
	// outage is why requests fail, until one succeeds.
	outage atomic.Pointer[error]
	// lostConnection is when a connection last broke.
	lostConnection atomic.Pointer[time.Time]
	// listening says that notifications announce the commits of others.
	listening atomic.Bool
	// granted wakes the upkeep, since there is a new lease.
	granted chan struct{}
	commits commitQueue

	mu struct {
		sync.Mutex
		watchers     map[*watcher]struct{} // until they are closed, even if they have ended
		answered     map[server]mark       // the newest of each server, until the next has been checked for it
		stopListener context.CancelFunc    // nil while there is no watcher
	}
}

var _ store.Store = (*Store)(nil)

// An Option configures a [Store].
type Option func(*Store)

// WithSchema names the schema that holds the tables. The default is "metacache". Stores in
// different schemas share nothing.
func WithSchema(name string) Option { return func(s *Store) { s.schema = name } }

// WithTimeout sets how long a call tries to reach the server before it fails with
// [store.ErrUnavailable], and how long it waits for each answer. The default is 5 s.
func WithTimeout(d time.Duration) Option { return func(s *Store) { s.timeout = d } }

// WithHistory sets how long changes are kept. A cache that is cut off for longer reloads. The
// default is 5 minutes. Among the Stores that share a schema, the shortest applies.
func WithHistory(d time.Duration) Option { return func(s *Store) { s.history = d } }

// WithReadOnly makes a Store that changes nothing, as a tool that only looks should. It refuses
// commits and leases, makes no tables, compacts no history and ends no expired lease. If there are
// no tables, its calls fail with [ErrNoStore].
func WithReadOnly() Option { return func(s *Store) { s.readOnly = true } }

// New returns a Store that uses pool, which must lead to a primary. It does no I/O, so a cache
// can start while the server is down. If an argument is invalid, every call says so.
//
// While it has a watch, the Store also keeps one connection outside the pool, to listen on.
func New(pool *pgxpool.Pool, opts ...Option) *Store {
	s := &Store{
		pool: pool, schema: "metacache", timeout: 5 * time.Second, history: 5 * time.Minute,
		sender: rand.Text(), granted: make(chan struct{}, 1),
	}
	for _, opt := range opts {
		opt(s)
	}
	s.quoted, s.invalid = pgx.Identifier{s.schema}.Sanitize(), s.validate()
	s.life, s.end = context.WithCancel(context.Background())
	s.mu.watchers = make(map[*watcher]struct{})
	s.mu.answered = make(map[server]mark)
	return s
}

func (s *Store) validate() error {
	switch {
	case s.pool == nil:
		return errors.New("postgres: the pool is nil")
	case s.schema == "" || len(s.schema) > 63 || strings.ContainsRune(s.schema, 0) || s.schema == "$user":
		return fmt.Errorf("postgres: WithSchema: %q cannot name a schema: it takes 1 to 63 bytes, without NUL, and not $user", s.schema)
	case s.timeout <= 0:
		return fmt.Errorf("postgres: WithTimeout: %v is not positive", s.timeout)
	case s.history <= 0:
		return fmt.Errorf("postgres: WithHistory: %v is not positive", s.history)
	}
	return nil
}

// Limits implements [store.Store]. A commit may hold 128 operations and 1,535 KiB, and a key
// 2,600 bytes.
func (s *Store) Limits() store.Limits { return limits }

// Close ends the Store's watches and calls, and waits for its goroutines. It leaves the pool
// open, and leases to expire. It may be called more than once, and returns nil.
func (s *Store) Close() error {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.goroutines.Wait()
	return nil
}

// spawnLocked runs fn in a goroutine that Close waits for. It reports false if s is closed.
func (s *Store) spawnLocked(fn func()) bool {
	if s.life.Err() != nil {
		return false
	}
	s.goroutines.Go(fn)
	return true
}

// admit returns the reason not to begin a call, or nil. invalid is what Validate returned.
func (s *Store) admit(ctx context.Context, invalid error) error {
	switch {
	case s.invalid != nil:
		return s.invalid
	case invalid != nil:
		return invalid
	case s.life.Err() != nil:
		return errClosed
	}
	return ctx.Err()
}

func (s *Store) checkWritable() error {
	if s.readOnly {
		return errors.New("postgres: the store was opened WithReadOnly")
	}
	return nil
}

// signal wakes whoever waits on c, which has room for one value.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
