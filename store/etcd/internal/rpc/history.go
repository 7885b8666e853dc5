package rpc

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/store"
)

// ErrReplaced fails work that began in a history that has ended.
var ErrReplaced = fmt.Errorf("%w, or another has taken its place", store.ErrRestored)

// ErrStranded fails work that may have been planned from a history that has ended.
var ErrStranded = fmt.Errorf("%w, and a watch of the earlier one has yet to be closed", ErrReplaced)

// A History is one cluster's sequence of revisions, and what the client has seen of
// it. It ends when the endpoints lead only to another cluster, or to one that lacks
// what was seen, as after a restore or the loss of a volume.
type History struct {
	cluster atomic.Uint64 // its ID; zero before the first contact
	ctx     context.Context
	end     context.CancelCauseFunc

	mu       sync.Mutex
	watchers int32
	revision store.Revision // the highest seen
	newest   version        // the most recently written of the keys seen
}

func newHistory(cluster uint64) *History {
	h := new(History)
	h.cluster.Store(cluster)
	h.ctx, h.end = context.WithCancelCause(context.Background())
	return h
}

// A version names one write of a key.
type version struct {
	key      string
	modified store.Revision
}

// Cluster returns the cluster's ID, as etcd writes it.
func (h *History) Cluster() string { return formatCluster(h.cluster.Load()) }

func formatCluster(id uint64) string { return strconv.FormatUint(id, 16) }

// Err returns why h has ended, or nil.
func (h *History) Err() error { return context.Cause(h.ctx) }

// SawRevision notes that the store has reached rev.
func (h *History) SawRevision(rev store.Revision) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.revision = max(h.revision, rev)
}

// SawKey notes that the store has, or had, kv.
func (h *History) SawKey(kv store.KeyValue) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if kv.Modified > h.newest.modified {
		h.newest = version{kv.Key, kv.Modified}
	}
}

func (h *History) seen() (store.Revision, version) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.revision, h.newest
}

// History returns the history that the client now takes for the store's.
func (s *Client) History() *History { return s.history.Load() }

// Follow registers a watcher of h, and calls end with the reason when h ends.
//
// From then until the watcher calls release, nothing is written, and nothing is read at
// a past revision. Its owner, such as a cache, plans both from what it has watched. It has
// to learn that this no longer holds, and decide what to make of the new store. release may
// be called repeatedly.
func (s *Client) Follow(h *History, end context.CancelCauseFunc) (release func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Err() != nil {
		return nil, ErrReplaced
	}
	h.watchers++
	stop := context.AfterFunc(h.ctx, func() { end(h.Err()) })
	return sync.OnceFunc(func() {
		stop()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.watchers--
		if h.Err() != nil {
			s.stranded.Add(-1)
		}
	}), nil
}

// Stranded reports whether a watcher of a history that has ended is still open.
func (s *Client) Stranded() bool { return s.stranded.Load() > 0 }

// replaceHistory ends h, and begins a history of the given cluster.
func (s *Client) replaceHistory(h *History, cluster uint64, reason string) *History {
	s.Log.Warn("etcd was restored, emptied or replaced; its watches are ended", "cause", reason)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end(fmt.Errorf("%w: %s", store.ErrRestored, reason))
	s.stranded.Add(h.watchers)
	next := newHistory(cluster)
	s.history.Store(next) // last, so that a write that finds it also finds the stranded watchers
	return next
}
