package reconcile_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/store/storetest"
)

var errCrash = errors.New("crash")

func failAt(at string) hook {
	return func(step string) error {
		if step == at {
			return errCrash
		}
		return nil
	}
}

func TestC4_TheWrongStoreRemovesNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, _ := seed(t, b, "a")
		restore := b.Backup()
		put(b, "b")
		s := start(t, b.Store, root, setup{})
		s.pass()
		s.cache.Close()

		refuses := func(b *testbed.Bed, how setup, cause string) {
			t.Helper()
			rev := b.Revision()
			how.AllowMassRemoval = true
			for range 2 {
				s := start(t, b.Store, root, how)
				s.refuses(cause)
				s.refuses(cause)
				s.cache.Close()
			}
			require.Equal(t, rev, b.Revision(), "no token is written over a failed check")
		}
		refuses(testbed.Memory(t), setup{}, "the store is empty")
		refuses(b, setup{cachePrefix: "/c/"}, "wrong prefix")
		refuses(b, setup{mirrorPrefix: "prats/"}, `from "/b/parts/", but the mirror is of "/b/prats/"`)
		s = start(t, b.Store, root, setup{})
		require.Zero(t, s.pass(), "the right store is still right")
		s.cache.Close()

		restore()
		refuses(b, setup{}, "is an older backup")
		report, err := start(t, b.Store, root, setup{Config: reconcile.Config{DryRun: true}}).Reconcile(t.Context())
		require.ErrorIs(t, err, reconcile.ErrUnverified)
		require.Len(t, report.Removed, 1)
		require.NoError(t, start(t, b.Store, root, setup{}).Accept(t.Context()))
		require.Equal(t, report, start(t, b.Store, root, setup{}).pass())
	})
}

func TestC4_ADamagedTokenRemovesNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, _ := seed(t, b, "a")
		local := filepath.Join(root, "token.json")
		for cause, damage := range map[string]func(){
			"no local token":            func() { require.NoError(t, os.Remove(local)) },
			"local token is unreadable": func() { write(t, "", local) },
			"no nonce":                  func() { write(t, `{"format":1}`, local) },
			"format 2":                  func() { b.Put(tokenKey, `{"format":2}`) },
			"another server":            func() { start(t, b.Direct, t.TempDir(), setup{}).pass() },
		} {
			s := start(t, b.Store, root, setup{})
			id := put(b, "b")
			s.pass()
			b.Delete(parts + "b")
			damage()
			s.refuses(cause)
			require.NoError(t, s.Accept(t.Context()))
			require.Equal(t, []reconcile.ID{id}, s.pass().Removed)
		}
	})
}

// The backup's token has as high a number as the saved one, from another history.
func TestC4_ABackupFromAnAbandonedHistory(t *testing.T) {
	b := testbed.Memory(t)
	root, _ := seed(t, b, "a")
	first := b.Backup()
	put(b, "b")
	_, err := start(t, b.Store, root, setup{hook: failAt("save")}).Reconcile(t.Context())
	require.ErrorIs(t, err, errCrash)
	abandoned := b.Backup()
	first()
	put(b, "c")
	require.Len(t, start(t, b.Store, root, setup{}).pass().Created, 1)
	abandoned()
	start(t, b.Store, root, setup{}).refuses("not the one that this server last wrote")
}

func TestC4_ARestoreDuringAPassStopsIt(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, _ := seed(t, b, "a", "b")
		b.Delete(parts + "a")
		b.Delete(parts + "b")
		restore := b.Backup()
		var s *server
		s = start(t, b.Store, root, setup{hook: func(step string) error {
			if step == "remove a done" {
				restore()
				return s.cache.Sync(t.Context())
			}
			return nil
		}})
		report, err := s.Reconcile(t.Context())
		require.ErrorIs(t, err, reconcile.ErrUnverified)
		require.Len(t, report.Removed, 1)
		s.refuses("is an older backup")
	})
}

// The backup has the token, but takes back what the plan was made from.
func TestC4_ARestoreAfterPlanningVoidsThePlan(t *testing.T) {
	b := testbed.Memory(t)
	root, ids := seed(t, b, "a")
	restore := b.Backup()
	b.Delete(parts + "a")
	put(b, "b")
	var s *server
	s = start(t, b.Store, root, setup{hook: func(step string) error {
		if step == "tidy" {
			restore()
			return s.cache.Sync(t.Context())
		}
		return nil
	}})
	require.Zero(t, s.pass())
	s.holds(ids...)
}

func TestF4_ACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		for _, first := range []bool{true, false} {
			root, steps := t.TempDir(), 0
			for at, crashed := 1, true; crashed; at++ {
				if first {
					root = t.TempDir()
				}
				b.Delete(parts + "a")
				if !first {
					put(b, "a")
					start(t, b.Direct, root, setup{}).pass()
					b.Delete(parts + "a")
					write(t, "", root, "live", "stray")
				}
				id := put(b, "a")

				// From its step on, nothing that the process tries has any effect.
				n := 0
				step := func(string) error {
					if n++; n >= at {
						return errCrash
					}
					return nil
				}
				remove := b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
					if call.Point == storetest.BeforeCommit || call.Point == storetest.AfterCommit {
						return step("commit")
					}
					return nil
				})
				for range 2 { // the restart crashes too
					n = 0
					s := start(t, b.Store, root, setup{hook: step})
					_, err := s.Reconcile(t.Context())
					s.cache.Close()
					if crashed = err != nil; !crashed {
						break
					}
					require.ErrorIs(t, err, errCrash)
					require.NotErrorIs(t, err, reconcile.ErrUnverified)
					steps = at
				}
				remove()
				crashed = steps == at

				s := start(t, b.Store, root, setup{})
				s.pass()
				s.holds(id)
				s.cache.Close()
			}
			require.Equal(t, map[bool]int{true: 8, false: 14}[first], steps)
		}
	})
}

func TestF4_ATokenWriteThatLandsLate(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root := t.TempDir()
		var ids []reconcile.ID
		// lose makes a pass whose writes are all left in flight, and returns one.
		lose := func(key string) (late storetest.Call) {
			ids = append(ids, put(b, key))
			defer b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
				if call.Point != storetest.BeforeCommit {
					return nil
				}
				late = call
				return cache.ErrUnknownOutcome
			})()
			report, err := start(t, b.Store, root, setup{}).Reconcile(t.Context())
			require.ErrorIs(t, err, cache.ErrUnknownOutcome)
			require.Zero(t, report)
			return late
		}
		for _, key := range []string{"first", "later"} {
			late := lose(key) // lands between the restart's check and its write
			gate := b.Store.Hold(storetest.BeforeCommit, nil)
			s := start(t, b.Store, root, setup{})
			wait := testbed.Go(func() (reconcile.Report, error) { return s.Reconcile(t.Context()) })
			<-gate.Reached()
			b.Commit(late.Txn)
			gate.Release()
			require.Len(t, must(wait()).Created, 1)
		}

		late := lose("last") // arrives after the restart's write
		s := start(t, b.Store, root, setup{})
		b.Store.Drop(storetest.AfterCommit, nil) // whose reply is lost too
		s.pass()
		_, err := b.Direct.Commit(t.Context(), late.Txn)
		require.ErrorIs(t, err, cache.ErrConflict)
		require.Zero(t, s.pass())
		s.holds(ids...)
	})
}

func TestC4_ARestoreAfterTheCheckIsNotWrittenOver(t *testing.T) {
	b := testbed.Memory(t)
	emptied := b.Backup()
	put(b, "old")
	backup, restored := b.Dump(""), b.Backup()
	s := start(t, b.Direct, t.TempDir(), setup{})
	require.Len(t, s.pass().Created, 1)
	require.NoError(t, s.cache.Close())
	root := s.root
	put(b, "b")
	s = start(t, b.Store, root, setup{hook: func(step string) error {
		if step == "tidy" {
			restored()
			return s.cache.Sync(t.Context())
		}
		return nil
	}})
	s.refuses("no token")
	require.Equal(t, backup, b.Dump(""))

	emptied()
	s.refuses("the store is refused")
	require.Empty(t, b.Dump(""))
}
