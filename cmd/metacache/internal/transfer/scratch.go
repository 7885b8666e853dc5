package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/store"
)

// scratchTTL is how long scratch keys outlive a crash. ZooKeeper's default allows 4 to 40 s.
const scratchTTL = 10 * time.Second

// A scratch is some keys of our own in the target. They are on a lease, so none is left behind.
type scratch struct {
	st       store.Store
	lease    store.LeaseID
	key      string // which the others begin with
	stop     context.CancelFunc
	renewing sync.WaitGroup
}

// newScratch writes a key under the first of some prefixes where that is allowed.
func newScratch(ctx context.Context, st store.Store, prefixes ...string) (*scratch, error) {
	lease, err := st.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: scratchTTL})
	if err != nil {
		return nil, fmt.Errorf("a session for a scratch key: %w", err)
	}
	s := &scratch{st: st, lease: lease.ID}
	ctx, s.stop = context.WithCancel(ctx)
	s.renewing.Go(func() { s.keepAlive(ctx) })
	for _, prefix := range slices.Compact(prefixes) {
		s.key = prefix + ".metacache-copy-" + rand.Text()
		_, err = s.put(ctx, 0)
		if err == nil {
			return s, nil
		}
	}
	s.close(ctx)
	return nil, fmt.Errorf("writing a scratch key: %w", err)
}

func (s *scratch) keepAlive(ctx context.Context) {
	ticker := time.NewTicker(scratchTTL / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C: // if the lease is lost, the next put says so
			_, _ = s.st.Lease(ctx, store.LeaseRequest{Op: store.Renew, ID: s.lease})
		}
	}
}

func (s *scratch) name(n int) string { return s.key + "-" + strconv.Itoa(n) }

// put writes the nth key, and returns the revision that this has brought the store to.
func (s *scratch) put(ctx context.Context, n int) (store.Revision, error) {
	result, err := s.st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: s.name(n), Lease: s.lease}}})
	return result.Revision, err
}

func (s *scratch) close(ctx context.Context) {
	s.stop()
	s.renewing.Wait()
	_, _ = s.st.Lease(context.WithoutCancel(ctx), store.LeaseRequest{Op: store.Revoke, ID: s.lease}) // or else it expires
}

// scratchPrefixes returns root, where a program's caches are least likely to see a scratch
// key, and then a place among the copied keys, for a user who may write only there.
func (p *Plan) scratchPrefixes(root string) []string {
	if i := slices.IndexFunc(p.cover, func(r store.Range) bool { return r.Prefix }); i >= 0 {
		return []string{root, p.cover[i].Key}
	}
	return []string{root}
}

// ErrSameStore means that a copy's source is its target. The copy would undo whatever was
// written between its read of the one and its read of the other.
var ErrSameStore = errors.New("the source and the target are the same store")

// CheckApart returns [ErrSameStore] if a scratch key in the target shows up in source.
// Neither addresses nor cluster IDs can tell: a store has many of the first, and shares the
// second with its restored backups and with any etcd that was set up alike.
func (p *Plan) CheckApart(ctx context.Context, source store.Store) error {
	shared := snapshot.Prefix(source.Limits().PathsUnder).Intersect(snapshot.Prefix(p.target.Limits().PathsUnder))
	if len(shared) == 0 {
		return nil
	}
	var err error
	for _, prefix := range slices.Compact(p.scratchPrefixes(shared[0].Key)) {
		err = p.probe(ctx, source, prefix)
		if err == nil || errors.Is(err, ErrSameStore) {
			break
		}
	}
	return err
}

func (p *Plan) probe(ctx context.Context, source store.Store, prefix string) error {
	s, err := newScratch(ctx, p.target, prefix)
	if err != nil {
		return err
	}
	defer s.close(ctx)
	for _, err := range snapshot.Read(ctx, source, snapshot.Cover{{Key: s.name(0)}}, 0) {
		if err != nil {
			return fmt.Errorf("looking for a scratch key in the source: %w", err)
		}
		return ErrSameStore
	}
	return nil
}
