// Package zookeeper is a [store.Store] on plain znodes, which other programs may go
// on reading and writing. It needs ZooKeeper 3.6 or later.
//
// A key is a node's whole path, and a revision is a zxid. A persistent node with null
// data is a directory, and is not a key. The store holds a copy of all that is below
// its root, and shows only states that the tree really had.
//
// It is weaker than the etcd store: it may merge commits, other programs can slip
// past its guards, and it falls behind a tree that changes too fast. Read
// docs/zookeeper.md before you choose it.
package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
)

// A Store is a connection to an ensemble, and a copy of the tree below a root. It
// reconnects by itself. Any number of caches may share it.
type Store struct {
	cfg     Config
	layout  plan.Layout
	servers *ensemble

	life        context.Context // ends when Close is called
	end         context.CancelFunc
	following   sync.WaitGroup
	probing     *semaphore.Weighted // held while checkMaxRequest asks a server
	scaffolding chan struct{}       // holds a token while a commit makes the root or the stamps
	onPlanned   func()              // for tests: called between the making of a plan and its use

	takesMaxRequest atomic.Bool // a server has taken a request of cfg.MaxRequestBytes
	resumesSessions atomic.Bool // a server has resumed a session

	mu        sync.Mutex
	history   tree.History
	era       *era
	restores  int           // eras that a restore has ended
	link      *link         // the connection that history follows; nil between connections
	outage    error         // why the last connection, or attempt at one, failed
	blind     bool          // history may lack changes that an ACL hid
	scanned   int           // the most nodes that any connection has read in its first scan
	changed   chan struct{} // closed at the next change of the fields above; nil if nobody waits
	links     int           // how many connections history has followed
	deletions uint64        // rises whenever a node may have been deleted
	wanted    wanted
	verifiers map[*watcher]struct{} // the open watchers whose request had Verifies
	leases    map[store.LeaseID]*lease
}

// An era is a stretch of unbroken history. A watcher lasts no longer than its era.
type era struct{ ended error }

var _ store.Store = (*Store)(nil)

// Dial connects and reads the tree below the root. It writes no node. ctx bounds
// the call only. It fails with [store.ErrUnavailable] if no server has answered
// for cfg.Timeout.
func Dial(ctx context.Context, cfg Config) (*Store, error) {
	cfg, layout, err := cfg.complete()
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	s := &Store{
		cfg: cfg, layout: layout, servers: newEnsemble(cfg), scaffolding: make(chan struct{}, 1),
		probing: semaphore.NewWeighted(1), history: tree.History{Root: cfg.Root, Stamps: cfg.Stamps},
		era: new(era), leases: map[store.LeaseID]*lease{}, verifiers: map[*watcher]struct{}{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.following.Go(s.follow)
	for scanned := 0; ; {
		err := s.call(ctx, "dial", func(ctx context.Context) error {
			_, err := s.connected(ctx)
			return err
		})
		if err == nil {
			return s, nil
		}
		s.mu.Lock()
		scanning := s.scanned > scanned
		scanned = s.scanned
		s.mu.Unlock()
		if !scanning || !errors.Is(err, store.ErrUnavailable) { // a large tree may take longer than one call
			_ = s.Close() // it never fails
			return nil, err
		}
	}
}

// Close ends the store's connections and watchers, and waits for its goroutines.
// Leases that were not revoked are left to expire, so close the caches first. It
// may be called more than once, and returns nil.
func (s *Store) Close() error {
	s.end()
	s.following.Wait()
	s.mu.Lock()
	s.era.ended = store.ErrClosed
	s.notifyLocked()
	leases := s.leases
	s.leases = nil
	s.mu.Unlock()
	for _, l := range leases {
		l.disconnect()
	}
	return nil
}

// Limits implements [store.Store].
func (s *Store) Limits() store.Limits {
	return store.Limits{
		MaxOps:         maxOps,
		MaxBytes:       s.layout.MaxRequest - planAllowance,
		MaxDeleteBytes: s.layout.MaxRequest,
		MaxLeaseBytes:  s.layout.MaxRequest,
		MergesCommits:  true,
		NoRangeGuards:  true,
		LocalLeases:    true,
		PathsUnder:     plan.Below(s.layout.Root),
	}
}

const (
	maxOps = 1024
	// planAllowance is the part of a request that Limits keeps for what a plan adds
	// to a transaction: stamps, parents and ACLs.
	planAllowance = 16 << 10
)

// call runs fn for at most the store's timeout, and names the cause if it fails.
// fn returns its context's error if that is why it gave up.
func (s *Store) call(ctx context.Context, op string, fn func(context.Context) error) error {
	err := ctx.Err()
	if err == nil {
		bounded, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
		defer cancel()
		err = fn(bounded)
		if err == nil {
			return nil
		}
		switch {
		case errors.Is(err, store.ErrUnknownOutcome):
		case s.life.Err() != nil:
			err = store.ErrClosed
		case bounded.Err() == nil || !errors.Is(err, bounded.Err()):
		case ctx.Err() != nil:
			err = fmt.Errorf("%w: %s", ctx.Err(), s.delay(err))
		default:
			err = fmt.Errorf("%w: after %v, %s", store.ErrUnavailable, s.cfg.Timeout, s.delay(err))
		}
	}
	return fmt.Errorf("zookeeper: %s: %w", op, err)
}

// A delayed error is a context's error, with what the call was waiting for.
type delayed struct {
	error
	reason string
}

func (d delayed) Unwrap() error { return d.error }

// delay says what held up a call that ended with a context's error.
func (s *Store) delay(err error) string {
	if d, ok := errors.AsType[delayed](err); ok {
		return d.reason
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outage != nil {
		return "there is no connection: " + s.outage.Error()
	}
	return "ZooKeeper has not answered"
}

// await waits until ready, which it calls with the lock held, returns true or an error.
func (s *Store) await(ctx context.Context, ready func() (bool, error)) error {
	for {
		s.mu.Lock()
		ok, err := ready()
		if ok || err != nil {
			s.mu.Unlock()
			return err
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) notifyLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// connected waits for a connection whose tree has been read.
func (s *Store) connected(ctx context.Context) (l *link, err error) {
	err = s.await(ctx, func() (bool, error) {
		l = s.link
		switch {
		case s.life.Err() != nil:
			return false, store.ErrClosed
		case isRefusal(s.outage):
			return false, s.outage
		}
		return l != nil && l.conn.Err() == nil, nil
	})
	return l, err
}
