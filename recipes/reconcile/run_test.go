package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/reconcile"
)

// run starts a server's Run, and returns a function that waits for its next pass.
func run(t *testing.T, b *testbed.Bed, root string, how setup) (*server, func() (reconcile.Report, error)) {
	type pass struct {
		report reconcile.Report
		err    error
	}
	passes := make(chan pass, 1000)
	how.OnPass = func(report reconcile.Report, err error) { passes <- pass{report, err} }
	s := start(t, b.Store, root, how)
	wait := testbed.Go(func() (struct{}, error) { return struct{}{}, s.Run(t.Context()) })
	t.Cleanup(func() {
		_, err := wait()
		assert.ErrorIs(t, err, context.Canceled)
	})
	return s, func() (reconcile.Report, error) {
		p := <-passes
		return p.report, p.err
	}
}

func TestC4_RunFollowsTheMirrorUntilARestore(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		root, ids := seed(t, b, "a")
		restore := b.Backup()
		s, next := run(t, b, root, setup{})
		require.Zero(t, must(next()))
		b.Put(parts+"a", "2") // an update needs no pass
		id := put(b, "b")
		require.Equal(t, reconcile.Report{Created: []reconcile.ID{id}}, must(next()))
		b.Delete(parts + "a")
		require.Equal(t, reconcile.Report{Removed: ids}, must(next()))

		restore()
		for unverified := 0; unverified < 2; {
			report, err := next() // the store may be unavailable at first
			require.Error(t, err)
			require.Zero(t, report)
			if errors.Is(err, reconcile.ErrUnverified) {
				unverified++
			}
		}
		s.holds(id)
	})
}

func TestRunRetriesWithBackOffAndServesOtherKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		bad := put(b, "bad")
		var tries atomic.Int32
		var mended atomic.Bool
		s, _ := run(t, b, t.TempDir(), setup{hook: func(step string) error {
			if step == "create bad" && !mended.Load() {
				tries.Add(1)
				return errCrash
			}
			return nil
		}})
		time.Sleep(10 * time.Second) // on the bubble's clock
		synctest.Wait()
		before := tries.Load()
		require.Contains(t, []int32{7, 8}, before)
		good := put(b, "good")
		synctest.Wait()
		s.holds(good)
		require.Equal(t, before, tries.Load())

		mended.Store(true)
		time.Sleep(30 * time.Second)
		synctest.Wait()
		s.holds(good, bad)
	})
}

func TestRunKeepsRefusingAMassRemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		root, ids := seed(t, b, "a", "b", "c")
		b.Delete(parts + "a")
		b.Delete(parts + "b")
		s, next := run(t, b, root, setup{Config: reconcile.Config{MaxRemovals: 1}})
		for i := range 3 {
			_, err := next()
			require.ErrorIs(t, err, reconcile.ErrMassRemoval)
			if i == 0 {
				b.Delete(parts + "c")
			}
		}
		s.holds(ids...)
	})
}

func TestRunEndsWithTheCache(t *testing.T) {
	var s *server
	s = start(t, testbed.Memory(t).Store, t.TempDir(), setup{Config: reconcile.Config{
		OnPass: func(reconcile.Report, error) { s.cache.Close() },
	}})
	require.ErrorIs(t, s.Run(t.Context()), cache.ErrClosed)
}

// weightless resources exist only in the Reconciler's inventory.
type weightless struct{ reconcile.Resources }

func (weightless) Create(context.Context, reconcile.ID) error { return nil }

func TestOneChangeCostsOneKey(t *testing.T) {
	b := testbed.Memory(t)
	n := testbed.Size(2000, 100_000)
	b.Fill(n, func(i int) (string, string) { return fmt.Sprint(parts, i), "1" })
	s := start(t, b.Store, t.TempDir(), setup{mirrorPrefix: "unused/"})
	var looks atomic.Int64 // the filter sees each key that is looked up
	m := must(cache.NewMirror(t.Context(), s.cache, "parts/", cache.String(), cache.WithKeyFilter(func(string) bool {
		looks.Add(1)
		return true
	})))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var created, looked []int
	r := must(reconcile.New(s.cache, m, weightless{s.dirs}, reconcile.Config{Server: "s", OnPass: func(report reconcile.Report, err error) {
		require.NoError(t, err)
		created, looked = append(created, len(report.Created)), append(looked, int(looks.Swap(0)))
		if len(created) == 1 {
			put(b, "one more")
		} else {
			cancel()
		}
	}}))
	require.ErrorIs(t, r.Run(ctx), context.Canceled)
	require.Equal(t, []int{n, 1}, created)
	require.Less(t, looked[1], 10)
}
