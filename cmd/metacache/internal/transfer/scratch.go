package transfer

import (
	"context"
	"crypto/rand"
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
	for _, prefix := range prefixes {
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
func scratchPrefixes(root string, copied snapshot.Cover) []string {
	if i := slices.IndexFunc(copied, func(r store.Range) bool { return r.Prefix }); i >= 0 {
		return slices.Compact([]string{root, copied[i].Key})
	}
	return []string{root}
}
