package history_test

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/proxy"
)

// restart makes a fault that closes a node's cache, changes the store, and opens the
// cache again from its checkpoint. An offline one is cut off until the fault is healed,
// and its workers read and write meanwhile.
func restart(offline bool) func(*run, *worker) func() {
	return func(r *run, w *worker) func() {
		r.stopWork()
		r.stopWork = func() {}
		n := r.nodes[w.rand.IntN(len(r.nodes))]
		r.retire(n)

		ctx, cancel := context.WithTimeout(r.t.Context(), patience)
		defer cancel()
		for range 5 {
			w.writeOutside(ctx)
		}
		w.touch()
		if w.rand.IntN(2) == 0 {
			r.backend.compact(&r.checker.truth)
		}

		heal := func() {}
		if offline {
			heal = disturb(n.links[:], (*proxy.Proxy).Cut)
			n.open(r.t, cache.WithOfflineStart(time.Millisecond))
			r.hire(n).readSnapshot(0, indexTerms[0]) // however little the workers get done
		} else {
			n.open(r.t)
		}
		stats := n.cache.Stats()
		require.Equal(r.t, offline, stats.Offline)
		require.NoError(r.t, stats.Checkpoint.ReadErr, "a sound checkpoint was dropped")
		require.Positive(r.t, stats.Checkpoint.Revision, "there was no checkpoint")
		r.stopWork = r.startWork()
		return heal
	}
}

// retire closes a node's cache, and keeps what its subscribers got for the checker.
func (r *run) retire(n *node) {
	if n.session != nil {
		r.hire(n).closeSession()
	}
	stats := n.cache.Stats()
	require.Equal(r.t, n.restores, stats.Restores, "P6: a fault was taken for a restore")
	require.Zero(r.t, stats.Mismatched, "an audit found a difference")
	n.restores = 0
	n.audited += stats.Audited
	n.evictions, n.reloads = n.evictions+stats.Evictions, n.reloads+stats.Reloads
	n.close()
	for _, s := range n.subscribers {
		f, err := s.take()
		require.ErrorIs(r.t, err, cache.ErrClosed, "P10: the subscription to %s", f.name)
		f.ended = true
		r.retired = append(r.retired, f)
	}
	// The next cache owes its readers nothing that this one showed.
	n.subscribers, n.written, n.shown, n.synced = nil, mark{}, mark{}, mark{}
}
