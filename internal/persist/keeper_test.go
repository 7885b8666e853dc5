package persist

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

type noSessions struct{}

func (noSessions) Apply(store.Batch)                                      {}
func (noSessions) Confirm(time.Time)                                      {}
func (noSessions) LoseBefore(state.Epoch)                                 {}
func (noSessions) Verify(context.Context, store.Store, state.Point) error { return nil }

// open returns a keeper that writes only when the test says so, and its cache's Close.
func open(t *testing.T, st store.Store, dir string) (*Keeper, func()) {
	log := slog.New(slog.DiscardHandler)
	s := state.New(state.Config{MaxBytes: 1, Checkpoints: true})
	d := driver.New(s, driver.Config{Store: st, MaxStaleness: time.Minute, Log: log, Sessions: noSessions{}})
	k, err := Open(dir, "", s, d, log)
	require.NoError(t, err)
	require.NoError(t, d.Start(t.Context(), k))
	return k, func() { d.Stop(); d.Join(); k.Close(); s.Release() }
}

func (k *Keeper) openMirror(t *testing.T, prefix string) *state.Mirror[[]byte] {
	schema := state.Schema[[]byte]{Prefix: prefix, Decode: func(_ string, data []byte) ([]byte, error) { return data, nil }}
	seed, opened := k.Seed(schema.Range(), nil)
	m, err := driver.OpenMirror(t.Context(), k.driver, schema, 0, seed)
	require.NoError(t, err)
	opened(m.ID())
	return m
}

func (k *Keeper) put(t *testing.T, st store.Store, key string) store.Revision {
	result, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: key}}})
	require.NoError(t, err)
	require.NoError(t, k.driver.Sync(t.Context()))
	return result.Revision
}

// revisions returns those of the file's sections, by prefix.
func (k *Keeper) revisions() map[string]store.Revision {
	all := map[string]store.Revision{}
	for _, s := range k.index.Sections {
		all[string(s.Prefix)] = s.Revision
	}
	return all
}

func TestAMirrorThatOpensDuringAWriteIsInTheNext(t *testing.T) {
	st, dir := memory.New(), t.TempDir()
	k, closeCache := open(t, st, dir)
	k.openMirror(t, "a/")
	k.openMirror(t, "b/")
	closeCache()

	k, closeCache = open(t, st, dir)
	k.openMirror(t, "a/")
	rev := k.put(t, st, "a/k")
	underWay := k.outline(nil, false)
	k.openMirror(t, "b/")
	require.NoError(t, k.carryOut(t.Context(), underWay))
	require.Less(t, k.revisions()["b/"], rev)
	closeCache()
	require.Equal(t, map[string]store.Revision{"a/": rev, "b/": rev}, k.revisions())
}

func TestClosingAMirrorPinsTheLastCheckpoint(t *testing.T) {
	st := memory.New()
	k, closeCache := open(t, st, t.TempDir())
	a, b := k.openMirror(t, "a/"), k.openMirror(t, "b/")
	pinned := k.put(t, st, "a/k")
	for _, m := range []*state.Mirror[[]byte]{a, b} {
		k.Pin()
		m.Close()
		k.put(t, st, "b/k")
	}
	closeCache()
	require.Equal(t, map[string]store.Revision{"a/": pinned, "b/": pinned}, k.revisions())
}
