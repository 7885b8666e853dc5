package reconcile_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/reconcile"
)

// A copier copies a store to a new one.
type copier func(from *testbed.Bed, except ...string) *testbed.Bed

// eachCopy runs fn for targets whose revisions are higher, are tied, and collide with the source's.
func eachCopy(t *testing.T, fn func(*testing.T, copier)) {
	t.Parallel()
	for name, how := range map[string]struct {
		raise  bool
		perTxn int
	}{"higher": {true, 2}, "lower": {false, 100}, "colliding": {false, 1}} {
		t.Run(name, func(t *testing.T) {
			fn(t, func(from *testbed.Bed, except ...string) *testbed.Bed {
				to := testbed.Memory(t)
				if how.raise {
					to.Raise(from.Revision())
				}
				from.CopyTo(to, how.perTxn, except...)
				return to
			})
		})
	}
}

// fill reconciles a new root, and writes each key's name in its directory.
func fill(t *testing.T, b *testbed.Bed, server string) (root string) {
	t.Helper()
	s := start(t, b.Direct, t.TempDir(), named(server))
	for _, id := range s.pass().Created {
		write(t, id.Key, s.path(id), "log")
	}
	require.NoError(t, s.cache.Close())
	return s.root
}

func named(server string) setup { return setup{Config: reconcile.Config{Server: server}} }

func withKeys(t *testing.T, keys ...string) *testbed.Bed {
	b := testbed.Memory(t)
	for _, key := range keys {
		put(b, key)
	}
	return b
}

func recreate(b *testbed.Bed, key string) {
	b.Delete(parts + key)
	put(b, key)
}

// settle accepts a copy, which the server must have refused until then.
func (s *server) settle() *server {
	s.t.Helper()
	s.refuses("a copy")
	require.NoError(s.t, s.Accept(s.t.Context()))
	require.Empty(s.t, s.pass().Removed)
	return s
}

// has checks which keys of b have their data, and whose data is set aside.
func (s *server) has(b *testbed.Bed, live []string, aside ...string) {
	s.t.Helper()
	var found, shelved []string
	for whole, kv := range b.Dump(parts) {
		key := whole[len(parts):]
		require.DirExists(s.t, s.dirs.Path(key, kv.Created))
		if data, err := os.ReadFile(filepath.Join(s.dirs.Path(key, kv.Created), "log")); err == nil {
			require.Equal(s.t, key, string(data))
			found = append(found, key)
		}
	}
	for _, file := range s.glob("aside/*/*/log") {
		shelved = append(shelved, string(must(os.ReadFile(file))))
	}
	require.ElementsMatch(s.t, live, found)
	require.ElementsMatch(s.t, aside, shelved)
	require.Len(s.t, s.glob("live/*"), len(b.Dump(parts)))
}

func TestDirectoriesFollowTheirKeysThroughMoves(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		all := []string{"c", "b", "a"} // so a copy swaps the revisions of a and c
		first := withKeys(t, all...)
		root, b := fill(t, first, "s1"), first
		for range 3 {
			b = copyOf(b)
			start(t, b.Store, root, setup{}).settle().has(b, all)
		}
		start(t, first.Store, root, setup{}).settle().has(first, all) // back, with no copy
		start(t, b.Store, root, setup{}).settle().has(b, all)
		b.CopyTo(first, 1) // back, over the old keys
		s := start(t, first.Store, root, setup{}).settle()
		s.has(first, all)

		recreate(first, "a")
		require.Len(t, s.pass().Removed, 1)
		s.has(first, []string{"b", "c"})
	})
}

// The copy gives the token both of its revisions again, or would if it had been written once.
func TestACopyIsNoticedWhateverRevisionsTheTokenGets(t *testing.T) {
	for raise := range 6 {
		from, to := withKeys(t, "b", "a"), testbed.Memory(t)
		root := fill(t, from, "s1")
		for range raise {
			to.Put("other", "")
		}
		from.CopyTo(to, 1, "other")
		start(t, to.Store, root, setup{}).settle().has(to, []string{"a", "b"})
	}
}

func TestAServerThatWasDownInheritsNoDroppedData(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		b := withKeys(t, "kept", "dropped", "before", "between", "after")
		down, up := fill(t, b, "s1"), fill(t, b, "s2")
		b.Delete(parts + "dropped")
		recreate(b, "before")
		start(t, b.Store, up, named("s2")).pass()
		for _, key := range []string{"between", "after"} {
			b = copyOf(b)
			peer := start(t, b.Store, up, named("s2")).settle()
			recreate(b, key)
			peer.pass()
		}
		s := start(t, b.Store, down, setup{}).settle()
		s.has(b, []string{"kept"}, "dropped", "before", "between", "after")

		// Those removals say nothing about the directories that it has made since.
		for key, kv := range b.Dump(parts) {
			write(t, key[len(parts):], s.dirs.Path(key[len(parts):], kv.Created), "log")
		}
		b = copyOf(b)
		start(t, b.Store, down, setup{}).settle().has(b, []string{"kept", "before", "between", "after"}, "dropped", "before", "between", "after")
	})
}

func TestAnUnfinishedCopyRemovesNothing(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		from := withKeys(t, "a", "b")
		root := fill(t, from, "s1")
		for _, missing := range []string{parts, parts + "b", tokenKey} {
			to := copyOf(from, missing)
			start(t, to.Store, root, setup{Config: reconcile.Config{AllowMassRemoval: true}}).refuses("a copy")
		}
		require.Zero(t, start(t, from.Store, root, setup{}).pass())
	})
}

// The checkpoint has no token, and lacks the last key.
func TestARebuiltStoreKeepsWhatItLacks(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		from := withKeys(t, "b", "a", "late")
		root := fill(t, from, "s1")
		to := copyOf(from, "/b/reconcile/", parts+"late")
		report, err := start(t, to.Store, root, setup{Config: reconcile.Config{DryRun: true}}).Reconcile(t.Context())
		require.ErrorIs(t, err, reconcile.ErrUnverified)
		require.Equal(t, []string{reconcile.ID{Key: "late", Created: from.Dump(parts)[parts+"late"].Created}.String()}, report.SetAside)
		require.NotEmpty(t, report.Renamed)
		require.Empty(t, append(report.Created, report.Removed...))
		start(t, to.Store, root, setup{}).settle().has(to, []string{"a", "b"}, "late")
	})
}

func TestBrokenKeysAndLeftoversInAMove(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		from := withKeys(t, "twice", "broken")
		root := fill(t, from, "s1")
		recreate(from, "twice")
		_, err := start(t, from.Store, root, setup{hook: failAt("remove twice")}).Reconcile(t.Context())
		require.ErrorIs(t, err, errCrash)
		from.Put(parts+"broken", "{")
		to := copyOf(from)
		s := start(t, to.Store, root, setup{}).settle()
		put(to, "broken")
		require.Zero(t, s.pass())
		s.has(to, []string{"broken"}, "twice")
	})
}

func TestACrashAtEveryStepOfAMove(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		for at := 1; ; at++ {
			from := withKeys(t, "gone", "b", "a")
			root := fill(t, from, "s1")
			to := copyOf(from, parts+"gone")
			n := 0
			err := start(t, to.Store, root, setup{hook: func(string) error {
				if n++; n >= at {
					return errCrash
				}
				return nil
			}}).Accept(t.Context())
			if err == nil {
				require.Greater(t, at, 8)
				return
			}
			require.ErrorIs(t, err, errCrash)
			report, _ := start(t, from.Store, root, setup{}).Reconcile(t.Context())
			require.Zero(t, report, "the old store must not condemn what was renamed")
			s := start(t, to.Store, root, setup{})
			report, _ = s.Reconcile(t.Context())
			require.Zero(t, report)
			require.NoError(t, s.Accept(t.Context()))
			require.Zero(t, s.pass())
			s.has(to, []string{"a", "b"}, "gone")
		}
	})
}

func TestARenameCutShortLeavesTheDirectoryIdentified(t *testing.T) {
	dirs := must(reconcile.OpenDirs(t.TempDir()))
	require.NoError(t, dirs.Create(t.Context(), reconcile.ID{Key: "a", Created: 42}))
	write(t, string(must(os.ReadFile("testdata/label.renaming.json"))), dirs.Path("a", 42), ".reconcile.json")
	for _, created := range []cache.Revision{42, 7} {
		if created == 7 {
			require.NoError(t, os.Rename(dirs.Path("a", 42), dirs.Path("a", 7)))
		}
		held, _, err := dirs.List(t.Context())
		require.NoError(t, err)
		require.Equal(t, []reconcile.ID{{Key: "a", Created: created}}, held)
	}
}

func TestResourcesThatCannotBeRenamedAreLeftAlone(t *testing.T) {
	from, to := withKeys(t, "b", "a"), testbed.Memory(t)
	root := fill(t, from, "s1")
	from.CopyTo(to, 1)
	s := start(t, to.Store, root, setup{})
	m := must(cache.NewMirror(t.Context(), s.cache, "parts/", cache.String()))
	r := must(reconcile.New(s.cache, m, struct{ reconcile.Resources }{s.dirs}, reconcile.Config{Prefix: "reconcile/", Server: "s1"}))
	require.ErrorContains(t, r.Accept(t.Context()), "Mover")
	s.settle().has(to, []string{"a", "b"})
}

// fillAsReleased is fill by release 57063fc, which wrote a token once in each of its passes, and
// saved no revisions with it.
func fillAsReleased(t *testing.T, b *testbed.Bed, passes int) (root string) {
	root = fill(t, b, "s1")
	b.Delete(tokenKey)
	for serial := 1; serial <= passes; serial++ {
		token := must(json.Marshal(map[string]any{"format": 1, "nonce": fmt.Sprint("N", serial), "serial": serial, "mirror": cache.Escape(parts)}))
		b.Put(tokenKey, string(token))
		write(t, string(token), root, "token.json")
	}
	return root
}

func TestDirectoriesOfTheLastReleaseSurviveAMove(t *testing.T) {
	eachCopy(t, func(t *testing.T, copyOf copier) {
		for _, passes := range []int{1, 2} {
			for _, upgradeFirst := range []bool{false, true} {
				from := withKeys(t, "c", "b", "a")
				root := fillAsReleased(t, from, passes)
				if upgradeFirst {
					require.Zero(t, start(t, from.Store, root, setup{}).pass())
					require.Contains(t, string(must(os.ReadFile(filepath.Join(root, "token.json")))), `"created"`)
				}
				to := copyOf(from)
				start(t, to.Store, root, setup{}).settle().has(to, []string{"a", "b", "c"})
			}

			// A copy that has only got as far as a key whose revision stays the same.
			from := withKeys(t, "a", "b")
			root := fillAsReleased(t, from, passes)
			start(t, copyOf(from, parts+"b").Store, root, setup{}).refuses("a copy")
		}
	})
}

func TestAnUpgradeAloneNeedsNoOperator(t *testing.T) {
	for _, passes := range []int{1, 2} {
		b := withKeys(t, "kept", "dropped", "again")
		root := fillAsReleased(t, b, passes)
		b.Delete(parts + "dropped")
		recreate(b, "again")
		s := start(t, b.Store, root, setup{})
		require.Len(t, s.pass().Removed, 2)
		s.has(b, []string{"kept"})
	}
}

// The token of the last release is written once, and a broken value hides its key's incarnation.
func TestABrokenKeyHidesNoCopyFromTheLastReleasesToken(t *testing.T) {
	from, to := withKeys(t, "a", "broken"), testbed.Memory(t)
	root := fillAsReleased(t, from, 1)
	to.Raise(from.Revision())
	to.Put(tokenKey, string(from.Dump(tokenKey)[tokenKey].Value))
	put(to, "a")
	to.Put(parts+"broken", "{")
	s := start(t, to.Store, root, setup{}).settle()
	put(to, "broken")
	s.has(to, []string{"a", "broken"})
}

// A checkpoint has no token, so a copy of it leaves the one that the server wrote to the emptied store.
func TestARebuildOverAnAcceptedStoreRemovesNothing(t *testing.T) {
	lost, b := withKeys(t, "old"), testbed.Memory(t)
	root := fill(t, lost, "s1")
	s := start(t, b.Store, root, setup{})
	require.NoError(t, s.Accept(t.Context()))
	since := put(b, "since")
	s.pass()
	write(t, "since", s.path(since), "log")
	require.NoError(t, s.cache.Close())

	b.Delete(parts + "since")
	b.Delete("/b/reconcile/.removed/moves")
	put(b, "old")
	start(t, b.Store, root, setup{}).settle().has(b, nil, "old", "since")
}
