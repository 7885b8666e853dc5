package session_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// A world takes a cache's writes and its follower through their steps, in a random order.
// A key has one write in flight at a time.
type world struct {
	*bed
	rand     *rand.Rand
	sessions []*session.Session
	flying   map[string]*flight
	bound    map[string]*session.Session // in the store
	vouched  map[string]bool             // whether a key is as the cache was told, with no doubt
	now      store.Revision
	watch    []store.Batch  // that the follower has yet to take
	gap      store.Revision // where the follower will jump to, or zero
	steps    []string
}

// A flight is a write that has been sent. It binds its key to a session, or deletes it.
type flight struct {
	to     *session.Session
	txn    store.Txn
	done   func(store.Result, error)
	result store.Result // zero until it is applied
}

var worldKeys = []string{"a", "b"}

func newWorld(b *bed, seed uint64) *world {
	w := &world{
		bed: b, rand: rand.New(rand.NewPCG(seed, 0)), now: 1, steps: []string{fmt.Sprint("seed ", seed)},
		flying: map[string]*flight{}, bound: map[string]*session.Session{}, vouched: map[string]bool{},
	}
	for range 2 {
		s, err := b.start()
		require.NoError(b.t, err)
		w.sessions = append(w.sessions, s)
	}
	return w
}

func (w *world) step() {
	key := worldKeys[w.rand.IntN(len(worldKeys))]
	switch n := w.rand.IntN(12); {
	case n < 7:
		w.advanceWrite(key)
	case n < 10:
		w.follow()
	case n < 11:
		w.breakWatch()
	default:
		w.confirm()
	}
}

// advanceWrite sends a write, or has the store apply it, or returns its answer.
func (w *world) advanceWrite(key string) {
	switch f := w.flying[key]; {
	case f == nil:
		f = &flight{txn: store.Txn{Deletes: []store.Range{{Key: key}}}}
		if n := w.rand.IntN(3); n < len(w.sessions) {
			f.to, f.txn = w.sessions[n], store.Txn{Puts: []store.Put{{Key: key, Lease: w.sessions[n].ID()}}}
		}
		f.done, w.flying[key] = w.Writing(f.txn), f
		w.steps = append(w.steps, fmt.Sprint("send ", f.txn))
	case f.result.Revision == 0 && w.rand.IntN(4) > 0:
		w.commit(key, f)
	case w.rand.IntN(3) == 0:
		w.answer(key, store.ErrUnknownOutcome)
	default:
		w.answer(key, nil)
	}
}

func (w *world) commit(key string, f *flight) {
	var err error
	f.result, err = w.direct.Commit(w.t.Context(), f.txn)
	require.NoError(w.t, err)
	w.steps = append(w.steps, fmt.Sprint("commit ", key, " at ", f.result.Revision))
	kv := store.KeyValue{Key: key, Modified: f.result.Revision}
	delete(w.bound, key)
	if f.to != nil {
		kv.Lease, w.bound[key] = f.to.ID(), f.to
	}
	if f.result.Revision > w.now {
		w.now, w.watch = f.result.Revision, append(w.watch, batch(kv, f.to == nil))
	}
	w.vouched[key] = false
}

// answer ends a write with err, or else with its true outcome.
func (w *world) answer(key string, err error) {
	f := w.flying[key]
	delete(w.flying, key)
	switch {
	case err != nil:
		f.result, w.vouched[key] = store.Result{}, false
	case f.result.Revision == 0:
		err = store.ErrUnavailable
	default:
		w.vouched[key] = true
	}
	f.done(f.result, err)
	w.steps = append(w.steps, fmt.Sprint("answer ", key, ": ", err))
}

func (w *world) breakWatch() {
	w.gap, w.watch = w.now, nil
	w.steps = append(w.steps, fmt.Sprint("gap until ", w.gap))
}

// follow takes one step of the follower, and reports whether there was one.
func (w *world) follow() bool {
	switch {
	case w.gap != 0:
		require.NoError(w.t, w.Verify(w.t.Context(), w.store, state.Point{Revision: w.gap}))
		w.steps, w.gap = append(w.steps, "verify"), 0
	case len(w.watch) > 0:
		w.Apply(w.watch[0])
		w.steps, w.watch = append(w.steps, fmt.Sprint("apply ", w.watch[0].Revision)), w.watch[1:]
	default:
		return false
	}
	return true
}

func (w *world) confirm() {
	for w.follow() {
	}
	time.Sleep(time.Millisecond)
	w.Confirm(time.Now())
	w.steps = append(w.steps, "confirm")
}

// finish answers every write, and lets the follower catch up.
func (w *world) finish() {
	for _, key := range slices.Sorted(maps.Keys(w.flying)) {
		w.answer(key, nil)
	}
	w.confirm()
}

// tracked returns the keys that a gap makes the cache read.
func (w *world) tracked() (keys []string) {
	defer w.store.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeRead {
			for _, r := range call.Read.Ranges {
				keys = append(keys, r.Key)
			}
		}
		return nil
	})()
	w.breakWatch()
	w.follow()
	return keys
}

func TestASessionEndsOnlyAndAlwaysIfTheStoreLosesAKey(t *testing.T) {
	var losses int
	for seed := range uint64(1500) {
		onBed(t, func(t *testing.T, b *bed) {
			w := newWorld(b, seed)
			for range 5 + w.rand.IntN(40) {
				w.step()
			}
			if seed%2 == 0 {
				w.finish()
				require.ElementsMatch(t, slices.Collect(maps.Keys(w.bound)), w.tracked(), "%q", w.steps)
				w.vouched["a"] = true
			}
			var loser *session.Session
			if w.vouched["a"] && w.bound["a"] != nil {
				loser, losses = w.bound["a"], losses+1
				w.now = w.delete("a")
				w.breakWatch()
				w.follow()
			}
			w.finish()
			for _, s := range w.sessions {
				require.Equal(t, s == loser, s.Err() != nil, "%v after %q", s.Err(), w.steps)
			}
		})
	}
	require.Greater(t, losses, 300)
}

// merging is a store whose watch may skip versions.
type merging struct{ store.Store }

func (merging) Limits() store.Limits { return store.Limits{MergesCommits: true} }

func TestAKeyThatTheWatchPassesUnseenIsLostUnlessTheStoreMergesCommits(t *testing.T) {
	for _, merges := range []bool{false, true} {
		onBed(t, func(t *testing.T, b *bed) {
			if merges {
				b.store = storetest.Wrap(merging{b.direct})
			}
			w := newWorld(b, 0)
			s := b.withKey("k")
			w.now = b.delete("k")
			b.Apply(store.Batch{Revision: w.now})
			require.Equal(t, merges, s.Err() == nil)
			require.Empty(t, w.tracked())
		})
	}
}

func TestAWriteOfALostHistoryHidesNoLoss(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		done := b.Writing(store.Txn{Puts: []store.Put{{Key: "k"}}})
		b.LoseBefore(1)
		b.head.Epoch = 1
		s := b.withKey("k")
		done(store.Result{Revision: 50}, nil)
		require.NoError(t, b.Verify(t.Context(), b.store, state.Point{Epoch: 1, Revision: b.delete("k")}))
		require.ErrorIs(t, s.Err(), session.ErrLost)
	})
}
