package zookeeper

import (
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
)

// A page ends once it has either of these.
const (
	pageKeys  = 2048
	pageBytes = 4 << 20
)

// Read implements [store.Store]. It answers from the store's copy of the tree, which
// it first brings up to date with one write to ZooKeeper's log. A key under the root
// that is not a legal path is absent.
//
// The past revisions that can be read are the recent ones at which this store saw
// the tree whole. They include all that its reads and watchers have returned.
func (s *Store) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		var (
			page   store.Page
			t      *tree.Tree
			ranges = make([]store.Range, len(req.Ranges))
		)
		err := s.call(ctx, "read", func(ctx context.Context) (err error) {
			if err = req.Validate(); err != nil {
				return err
			}
			for i, r := range req.Ranges {
				if ranges[i], err = s.layout.CheckRange(r); err != nil {
					return err
				}
			}
			t, page.Revision, err = s.treeAt(ctx, req.Revision)
			return err
		})
		if err != nil {
			yield(store.Page{}, err)
			return
		}
		bytes := 0
		for _, r := range ranges {
			for key, n := range t.Between(r, req.From, req.To) {
				if !n.IsKey() {
					continue
				}
				if len(page.KVs) == pageKeys || bytes >= pageBytes {
					more := yield(page, nil)
					if !more {
						return
					} else if err := ctx.Err(); err != nil {
						yield(store.Page{}, fmt.Errorf("zookeeper: read: %w", err))
						return
					}
					page.KVs, bytes = nil, 0
				}
				kv := n.Describe(key)
				if !req.KeysOnly {
					kv = n.KeyValue(key)
				}
				page.KVs, bytes = append(page.KVs, kv), bytes+len(kv.Key)+len(kv.Value)
			}
		}
		yield(page, nil)
	}
}

// treeAt returns the tree at rev, or linearizably if rev is zero.
func (s *Store) treeAt(ctx context.Context, rev store.Revision) (*tree.Tree, store.Revision, error) {
	s.mu.Lock()
	known := rev != 0 && int64(rev) <= s.history.Head() && !s.blind && s.life.Err() == nil
	s.mu.Unlock()
	if !known {
		if err := s.sync(ctx); err != nil {
			return nil, 0, err
		}
	}
	s.mu.Lock()
	head := store.Revision(s.history.Head())
	if rev == 0 {
		rev = head
	}
	build, err := s.history.At(int64(min(rev, head)))
	s.mu.Unlock()
	if rev > head {
		return nil, 0, fmt.Errorf("%w: %d is after %d", store.ErrFutureRevision, rev, head)
	} else if err != nil {
		return nil, 0, err
	}
	return build(), rev, nil
}
