package race_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func increment(n int) (int, error) { return n + 1, nil }

func TestX2_ALostReplyIsNeverAConflictWithItself(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		_, m := openMap(t, b.Store, cache.JSON[int]())
		for i, write := range []func() error{
			func() error { return errOf(m.Create(ctx, "n", 1)) },
			func() error { return errOf(m.Update(ctx, "n", increment)) },
		} {
			before := b.Revision()
			b.Store.Drop(storetest.AfterCommit, nil)
			err := write()
			require.ErrorIs(t, err, cache.ErrUnknownOutcome)
			for _, wrong := range []error{cache.ErrExists, cache.ErrConflict, cache.ErrUnavailable} {
				require.NotErrorIs(t, err, wrong)
			}
			require.Equal(t, i+1, must(m.Refresh(ctx, "n")).Value())
			require.Equal(t, before+1, b.Revision())
		}
	})
}

func TestX3_IncrementsFromThreeCachesAddUp(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.Put("/b/n", "0")
		var maps [3]*cache.Map[int]
		for i := range maps {
			_, maps[i] = openMap(t, b.Store, cache.JSON[int]())
		}
		// No cache writes until all three have read 0.
		var read, wg sync.WaitGroup
		read.Add(len(maps))
		var first [len(maps)]sync.Once
		for i := range 100 {
			arrive := func() { first[i%3].Do(read.Done) }
			gated := func(n int) (int, error) {
				arrive()
				read.Wait()
				return increment(n)
			}
			wg.Go(func() {
				defer arrive() // an Update that fails before it reads must not hold up the others
				assert.NoError(t, errOf(maps[i%3].Update(ctx, "n", gated)))
			})
		}
		wg.Wait()
		for _, m := range maps {
			require.Equal(t, 100, must(m.Refresh(ctx, "n")).Value())
		}
	})
}
