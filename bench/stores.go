package main

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/metacache/metacache/store"
)

// A gate lets goroutines pass unless it is held.
type gate struct{ mu sync.RWMutex }

func (g *gate) hold()    { g.mu.Lock() }
func (g *gate) release() { g.mu.Unlock() }

func (g *gate) pass() {
	g.mu.RLock()
	defer g.mu.RUnlock()
}

// rangesPerRequest is how many ranges fit in one request to etcd, by default.
const rangesPerRequest = 128

// A heldStore is a store whose reads, commits and watches can be made to wait.
type heldStore struct {
	store.Store
	reads, commits, watches gate
	readDelay               time.Duration // for each request that etcd would need
}

func (s *heldStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		s.reads.pass()
		requests := (len(req.Ranges) + rangesPerRequest - 1) / rangesPerRequest
		time.Sleep(time.Duration(requests) * s.readDelay)
		s.Store.Read(ctx, req)(yield)
	}
}

func (s *heldStore) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	s.commits.pass()
	return s.Store.Commit(ctx, txn)
}

func (s *heldStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	return heldWatcher{w, &s.watches}, nil
}

type heldWatcher struct {
	store.Watcher
	gate *gate
}

func (w heldWatcher) Next() (store.Batch, error) {
	defer w.gate.pass() // last, since Next may be waiting already when the gate is held
	return w.Watcher.Next()
}
