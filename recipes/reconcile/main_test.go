package reconcile_test

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/store"
)

func TestMain(m *testing.M) { testmain.Run(m) }

const (
	parts    = "/b/parts/"
	tokenKey = "/b/reconcile/s1"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A setup is how a server is started. The zero value is the usual way.
type setup struct {
	reconcile.Config
	cachePrefix, mirrorPrefix string
	options                   []cache.CollectionOption
	hook                      hook
}

// A server is one life of a process.
type server struct {
	*reconcile.Reconciler
	t     *testing.T
	cache *cache.Cache
	dirs  *reconcile.Dirs
	root  string
}

func start(t *testing.T, st store.Store, root string, s setup) *server {
	t.Helper()
	if s.cachePrefix == "" {
		s.cachePrefix = "/b/"
	}
	if s.mirrorPrefix == "" {
		s.mirrorPrefix = "parts/"
	}
	s.Prefix, s.Server = "reconcile/", cmp.Or(s.Server, "s1")
	c := must(cache.Open(t.Context(), st, s.cachePrefix))
	t.Cleanup(func() { c.Close() })
	m := must(cache.NewMirror(t.Context(), c, s.mirrorPrefix, cache.JSON[int](), s.options...))
	dirs := must(reconcile.OpenDirs(root))
	var resources reconcile.Resources = dirs
	if s.hook != nil {
		resources = hooked{dirs, s.hook}
	}
	return &server{must(reconcile.New(c, m, resources, s.Config)), t, c, dirs, root}
}

// seed creates keys, and returns the root of a stopped server that has them.
func seed(t *testing.T, b *testbed.Bed, keys ...string) (root string, ids []reconcile.ID) {
	t.Helper()
	for _, key := range keys {
		ids = append(ids, put(b, key))
	}
	s := start(t, b.Direct, t.TempDir(), setup{})
	require.ElementsMatch(t, ids, s.pass().Created)
	require.NoError(t, s.cache.Close())
	return s.root, ids
}

func put(b *testbed.Bed, key string) reconcile.ID {
	return reconcile.ID{Key: key, Created: b.Put(parts+key, "1")}
}

func (s *server) path(id reconcile.ID) string { return s.dirs.Path(id.Key, id.Created) }

func (s *server) pass() reconcile.Report {
	s.t.Helper()
	report, err := s.Reconcile(s.t.Context())
	require.NoError(s.t, err)
	return report
}

// refuses checks that a pass fails for a cause, and changes nothing.
func (s *server) refuses(cause string) {
	s.t.Helper()
	before := s.glob("live/*")
	report, err := s.Reconcile(s.t.Context())
	require.ErrorIs(s.t, err, reconcile.ErrUnverified)
	require.ErrorContains(s.t, err, cause)
	require.Zero(s.t, report)
	require.Equal(s.t, before, s.glob("live/*"))
}

// holds checks that the live directories are exactly those of ids.
func (s *server) holds(ids ...reconcile.ID) {
	s.t.Helper()
	var want []string
	for _, id := range ids {
		want = append(want, s.path(id))
	}
	require.ElementsMatch(s.t, want, s.glob("live/*"))
}

func (s *server) glob(pattern string) []string {
	return must(filepath.Glob(filepath.Join(s.root, pattern)))
}

func write(t *testing.T, data string, path ...string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(path...), []byte(data), 0o600))
}

// A hook is called before and after each change to resources, with a step such
// as "remove a" or "remove a done", and may fail it.
type hook func(step string) error

type hooked struct {
	*reconcile.Dirs
	hook hook
}

func (h hooked) around(step string, do func() error) error {
	if err := h.hook(step); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return h.hook(step + " done")
}

func (h hooked) Create(ctx context.Context, id reconcile.ID) error {
	return h.around("create "+id.Key, func() error { return h.Dirs.Create(ctx, id) })
}

func (h hooked) Remove(ctx context.Context, id reconcile.ID) error {
	return h.around("remove "+id.Key, func() error { return h.Dirs.Remove(ctx, id) })
}

func (h hooked) SetAside(ctx context.Context, name string) error {
	return h.around("aside", func() error { return h.Dirs.SetAside(ctx, name) })
}

func (h hooked) Rename(ctx context.Context, id reconcile.ID, created cache.Revision) error {
	return h.around("rename "+id.Key, func() error { return h.Dirs.Rename(ctx, id, created) })
}

func (h hooked) Shelve(ctx context.Context, id reconcile.ID) error {
	return h.around("shelve "+id.Key, func() error { return h.Dirs.Shelve(ctx, id) })
}

func (h hooked) Tidy(ctx context.Context) error {
	return h.around("tidy", func() error { return h.Dirs.Tidy(ctx) })
}

func (h hooked) SaveToken(ctx context.Context, token []byte) error {
	return h.around("save", func() error { return h.Dirs.SaveToken(ctx, token) })
}
