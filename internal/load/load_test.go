package load_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A rig is a map at revision 5, and a store whose every read waits for the test's answer.
type rig struct {
	*state.State
	lazy   *state.Map[string]
	loader *load.Loader
	reads  chan read
}

type read struct {
	keys   []store.Range
	answer chan error
}

func newRig(t *testing.T) *rig {
	r := &rig{State: state.New(state.Config{MaxBytes: 1 << 20}), reads: make(chan read, 16)}
	require.NoError(t, r.Reload(nil, state.Target{Point: state.Point{Revision: 5}}, nil))
	var err error
	r.lazy, err = state.NewMap(r.State, state.Schema[string]{Decode: func(_ string, data []byte) (string, error) { return string(data), nil }})
	require.NoError(t, err)
	r.loader = load.NewLoader(r.State, r, new(observe.Recorder))
	t.Cleanup(func() { r.Shut(); r.loader.Close(); r.Release() })
	return r
}

func (r *rig) Fetch(keys []store.Range) (_ state.Point, found []store.KeyValue, _ error) {
	answer := make(chan error)
	r.reads <- read{keys, answer}
	for _, key := range keys {
		found = append(found, store.KeyValue{Key: key.Key, Value: []byte("read"), Created: 1, Modified: 1})
	}
	return state.Point{Revision: 5}, found, <-answer
}

func (*rig) AwaitDue(state.Point, bool) error { return nil }

// get starts a miss, and returns a function that waits for its value.
func (r *rig) get(ctx context.Context, key string) func() (string, error) {
	var entries []*state.Entry[string]
	done := make(chan error, 1)
	go func() {
		var err error
		entries, err = load.Entries(ctx, r.loader, r.lazy, key)
		done <- err
	}()
	synctest.Wait()
	return func() (string, error) {
		if err := <-done; err != nil {
			return "", err
		}
		return entries[0].Value, nil
	}
}

func requireValue(t *testing.T, want string, get func() (string, error)) {
	t.Helper()
	got, err := get()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestMissesOfAKeyShareAReadThatOutlivesItsStarter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		ctx, cancel := context.WithCancel(t.Context())
		starter, other := r.get(ctx, "k"), r.get(t.Context(), "k")
		cancel()
		_, err := starter()
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, r.reads, 1)
		(<-r.reads).answer <- nil
		requireValue(t, "read", other)
	})
}

func TestMissesGatherWhileTwoReadsAreInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		var gets []func() (string, error)
		for _, key := range []string{"a", "b", "c", "d", "e"} {
			gets = append(gets, r.get(t.Context(), key))
		}
		for _, keys := range []int{1, 1, 3} {
			next := <-r.reads
			require.Len(t, next.keys, keys)
			next.answer <- nil
		}
		for _, get := range gets {
			requireValue(t, "read", get)
		}
	})
}

func TestAFailureIsNotCachedAndAnEventEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		get := r.get(t.Context(), "k")
		(<-r.reads).answer <- store.ErrUnavailable
		_, err := get()
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.EqualValues(t, 1, r.loader.Failed())

		get = r.get(t.Context(), "k")
		event := store.Event{KeyValue: store.KeyValue{Key: "k", Value: []byte("event"), Created: 1, Modified: 6}}
		require.NoError(t, r.Apply(0, store.Batch{Revision: 6, Events: []store.Event{event}}))
		requireValue(t, "event", get)
		(<-r.reads).answer <- nil
		synctest.Wait()
		require.Equal(t, "event", r.lazy.Peek("k").Value)
	})
}
