package reconcile_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/store/storetest"
)

// naiveStart expects metadata for every directory that it finds.
func naiveStart(s *server, b *testbed.Bed) error {
	held, _, err := s.dirs.List(s.t.Context())
	for _, id := range held {
		if _, ok := b.Dump(parts)[parts+id.Key]; !ok {
			return fmt.Errorf("no schema for %s", id.Key)
		}
	}
	return err
}

func TestF4_LeftoversDoNotStopARestart(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "db/t1/0", "db/t2/0")
		b.Delete(parts + "db/t1/0")
		s := start(t, b.Store, root, setup{})
		write(t, "records", s.path(ids[0]), "log")
		require.EqualError(t, naiveStart(s, b), "no schema for db/t1/0")

		require.Equal(t, reconcile.Report{Removed: ids[:1]}, s.pass())
		s.holds(ids[1])
		require.Empty(t, s.glob(".reconcile-scratch/*"))

		rev := b.Revision()
		require.Zero(t, s.pass())
		require.Equal(t, rev, b.Revision(), "a pass with nothing to do writes nothing")
	})
}

func TestF4_NothingIsRemovedWithoutASync(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "a")
		b.Delete(parts + "a")
		s := start(t, b.Store, root, setup{})
		s.holds(ids...)
		c := put(b, "c")
		require.Equal(t, reconcile.Report{Created: []reconcile.ID{c}, Removed: ids}, s.pass())

		b.Delete(parts + "c") // the token is in memory now, so only a Sync reads
		require.NoError(t, s.cache.Sync(t.Context()))
		defer b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeRead {
				return cache.ErrUnavailable
			}
			return nil
		})()
		_, err := s.Reconcile(t.Context())
		require.ErrorIs(t, err, cache.ErrUnavailable)
		s.holds(c)
	})
}

func TestC3_DroppedRecreatedAndUnidentified(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "dropped", "recreated", "unlabelled", "untouched")
		b.Delete(parts + "dropped")
		b.Delete(parts + "recreated")
		again := put(b, "recreated")
		s := start(t, b.Store, root, setup{})
		for _, id := range ids {
			write(t, id.Key, s.path(id), "log")
		}
		require.NoError(t, os.Remove(filepath.Join(s.path(ids[2]), ".reconcile.json")))
		want := reconcile.Report{Created: []reconcile.ID{again, ids[2]}, Removed: ids[:2], SetAside: []string{filepath.Base(s.path(ids[2]))}}

		rev := b.Revision()
		dry := start(t, b.Store, root, setup{Config: reconcile.Config{DryRun: true}})
		require.Equal(t, want, dry.pass())
		require.ErrorContains(t, dry.Accept(t.Context()), "dry run")
		require.Equal(t, rev, b.Revision())
		s.holds(ids...)

		require.Equal(t, want, s.pass())
		s.holds(again, ids[2], ids[3])
		require.Equal(t, []string{filepath.Join(s.path(ids[3]), "log")}, s.glob("live/*/log"))
		require.Equal(t, "unlabelled", string(must(os.ReadFile(s.glob("aside/*/*/log")[0]))))
	})
}

func TestBrokenAndFilteredKeysKeepTheirResources(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "broken", "filtered")
		b.Put(parts+"broken", "{")
		b.Put(parts, "1") // the prefix itself is no key
		born := reconcile.ID{Key: "new", Created: b.Put(parts+"new", "{")}
		filter := cache.WithKeyFilter(func(key string) bool { return key != "filtered" })
		s := start(t, b.Store, root, setup{options: []cache.CollectionOption{filter}})
		require.Zero(t, s.pass())
		s.holds(ids...)
		put(b, "new")
		require.Equal(t, reconcile.Report{Created: []reconcile.ID{born}}, s.pass())
	})
}

func TestMassRemovalIsRefusedUnlessAllowed(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "a", "b", "c", "d")
		s := start(t, b.Store, root, setup{Config: reconcile.Config{MaxRemovals: 1}})
		b.Delete(parts + "a")
		require.Equal(t, ids[:1], s.pass().Removed)
		b.Delete(parts + "b")
		b.Delete(parts + "c")
		e := put(b, "e")
		for range 2 {
			_, err := s.Reconcile(t.Context())
			require.ErrorIs(t, err, reconcile.ErrMassRemoval)
			s.holds(ids[1], ids[2], ids[3], e)
		}
		s = start(t, b.Store, root, setup{Config: reconcile.Config{MaxRemovals: 1, AllowMassRemoval: true}})
		require.Equal(t, ids[1:3], s.pass().Removed)
	})
}

func TestNewRefusesBadInput(t *testing.T) {
	b := testbed.Memory(t)
	s, other := start(t, b.Store, t.TempDir(), setup{}), start(t, b.Store, t.TempDir(), setup{})
	m := must(cache.NewMirror(t.Context(), s.cache, "parts/", cache.String()))
	for cause, config := range map[string]reconcile.Config{
		"Server":               {Prefix: "r/"},
		"must be empty or end": {Prefix: "r", Server: "s"},
		"MaxRemovals":          {Prefix: "r/", Server: "s", MaxRemovals: -1},
		"inside the mirror":    {Prefix: "parts/r/", Server: "s"},
	} {
		_, err := reconcile.New(s.cache, m, s.dirs, config)
		require.ErrorContains(t, err, cause)
	}
	_, err := reconcile.New(other.cache, m, s.dirs, reconcile.Config{Server: "s"})
	require.ErrorContains(t, err, "the mirror")
	_, err = reconcile.New(s.cache, m, nil, reconcile.Config{Server: "s"})
	require.ErrorContains(t, err, "nil")
	_, err = reconcile.OpenDirs("")
	require.ErrorContains(t, err, "empty")
}
