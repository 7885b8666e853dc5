package reconcile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/store/storetest"
)

func TestNamesStayNames(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		long := strings.Repeat("long", 600)
		keys := []string{"a", "A", "a/b", "a_b", "a b", "a/", "/a", ".", "..", "../../x", `..\x`, "nul", "表", "\u00e9", "e\u0301", "\xff\x00", long + "1", long + "2"}
		root, ids := seed(t, b, keys...)
		s := start(t, b.Store, root, setup{})
		require.Zero(t, s.pass())
		s.holds(ids...)
		for _, id := range ids {
			require.Regexp(t, `^[a-z0-9_-]{1,120}$`, filepath.Base(s.path(id)))
			b.Delete(parts + id.Key)
		}
		require.ElementsMatch(t, ids, s.pass().Removed)
		s.holds()
	})
}

func TestC3_WhatIsNotIdentifiedIsKept(t *testing.T) {
	b := testbed.Memory(t)
	root, ids := seed(t, b, "copied", "garbled", "linked", "newer")
	s := start(t, b.Store, root, setup{})
	require.NoError(t, os.CopyFS(filepath.Join(root, "live", "copy"), os.DirFS(s.path(ids[0]))))
	write(t, "{", s.path(ids[1]), ".reconcile.json")
	outside := filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(s.path(ids[2]), outside))
	require.NoError(t, os.Symlink(outside, s.path(ids[2])))
	write(t, `{"format":2}`, s.path(ids[3]), ".reconcile.json")
	write(t, "", root, "live", "file")
	for _, id := range ids {
		b.Delete(parts + id.Key)
	}
	report := s.pass()
	require.Equal(t, ids[:1], report.Removed)
	require.Len(t, report.SetAside, 5)
	require.Len(t, s.glob("aside/*/*"), 5)
	require.FileExists(t, filepath.Join(outside, ".reconcile.json"))
	s.holds()
	for _, name := range []string{"", ".", "..", "../token.json"} {
		require.ErrorContains(t, s.dirs.SetAside(t.Context(), name), "not the name")
	}
}

func TestF4_ARemovalCutShortIsFinished(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "a")
		b.Delete(parts + "a")
		s := start(t, b.Store, root, setup{})
		doomed := filepath.Join(root, ".reconcile-scratch", "x")
		require.NoError(t, os.Rename(s.path(ids[0]), doomed))
		require.NoError(t, os.Rename(filepath.Join(doomed, ".reconcile.json"), filepath.Join(doomed, "log")))
		require.Zero(t, s.pass())
		require.Empty(t, s.glob("*/*"))
	})
}

func TestRemovalOutlastsAWriter(t *testing.T) {
	root := t.TempDir()
	dirs, id := must(reconcile.OpenDirs(root)), reconcile.ID{Key: "a", Created: 1}
	for range 2 {
		require.NoError(t, dirs.Create(t.Context(), id))
	}
	writing := make(chan struct{})
	wait := testbed.Go(func() (int, error) {
		for i := 0; ; i++ {
			if i == 100 {
				close(writing)
			}
			if err := os.WriteFile(filepath.Join(dirs.Path("a", 1), fmt.Sprint(i)), nil, 0o600); err != nil {
				return i, err
			}
		}
	})
	<-writing
	for range 2 {
		require.NoError(t, dirs.Remove(t.Context(), id))
	}
	_, err := wait()
	require.ErrorIs(t, err, os.ErrNotExist)
	require.Empty(t, must(filepath.Glob(filepath.Join(root, "*", "*"))))
}

// Each would find the root blank, and the last to save its token would remove the other's data.
func TestTwoServersThatStartOnOneRootTakeTurns(t *testing.T) {
	root := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := testbed.Memory(t), testbed.Memory(t)
		id := put(ours, "a")
		put(theirs, "b")
		first, second := start(t, ours.Store, root, setup{}), start(t, theirs.Store, root, setup{})
		token := ours.Store.Hold(storetest.BeforeCommit, nil)
		firstPass := testbed.Go(func() (reconcile.Report, error) { return first.Reconcile(t.Context()) })
		<-token.Reached()
		secondPass := testbed.Go(func() (reconcile.Report, error) { return second.Reconcile(t.Context()) })
		synctest.Wait()
		token.Release()

		_, err := firstPass()
		require.NoError(t, err)
		_, err = secondPass()
		require.ErrorIs(t, err, reconcile.ErrUnverified)
		first.holds(id)
	})
}
