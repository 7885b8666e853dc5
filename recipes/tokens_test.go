package recipes_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store/storetest"
)

// A taker takes a fencing token, and gives up what it stood for.
type taker func(*cache.Cache) (cache.Revision, error)

func eachTaker(t *testing.T, fn func(*testing.T, taker)) {
	t.Parallel()
	t.Run("election", func(t *testing.T) {
		fn(t, func(c *cache.Cache) (cache.Revision, error) {
			term, err := election.Lock(t.Context(), c, "leader/")
			if err != nil {
				return 0, err
			}
			return term.Token(), term.Resign()
		})
	})
	t.Run("ownership", func(t *testing.T) {
		file := ownership.WithSessionFile(filepath.Join(t.TempDir(), "sessions")) // it goes from store to store
		fn(t, func(c *cache.Cache) (cache.Revision, error) {
			r := must(ownership.Open(t.Context(), c, "owners/", cache.String(), file))
			defer r.Close()
			claim, err := r.Acquire(t.Context(), "p", "me")
			if err != nil {
				return 0, err
			}
			return claim.Token(), nil
		})
	})
}

// on takes a token in a new process.
func (take taker) on(t *testing.T, b *testbed.Bed) (cache.Revision, error) {
	c := must(cache.Open(t.Context(), b.Store, "/b/"))
	defer c.Close()
	return take(c)
}

func TestTokensDoNotFallInAMove(t *testing.T) {
	eachTaker(t, func(t *testing.T, take taker) {
		from := testbed.Memory(t)
		c := must(cache.Open(t.Context(), from.Store, "/b/"))
		defer c.Close()
		var last cache.Revision
		for _, rev := range []cache.Revision{0, 400, 1500, 1900} {
			from.Raise(rev)
			last = must(take(c))
		}

		// The first copy gives the mark the Created that it had. The second is an ordinary low one.
		for _, rev := range []cache.Revision{0, 1000} {
			to := testbed.Memory(t)
			to.Raise(rev)
			from.CopyTo(to, 1)
			for range 2 {
				require.ErrorContains(t, errOf(take.on(t, to)), "Raise its revision")
			}
			further := testbed.Memory(t)
			to.CopyTo(further, 1)
			require.ErrorContains(t, errOf(take.on(t, further)), "Raise its revision")
			to.Raise(from.Revision())
			require.Greater(t, must(take.on(t, to)), last)
		}

		// This one is too close to tell. It is raised, and then the data moves back.
		to := testbed.Memory(t)
		to.Raise(1700)
		from.CopyTo(to, 1)
		next := must(take.on(t, to))
		require.Greater(t, next, last)
		to.CopyTo(from, 1)
		require.ErrorContains(t, errOf(take.on(t, from)), `delete the key "/b/.fencing"`)
		from.Delete("/b/.fencing")
		require.Less(t, must(take.on(t, from)), next)
	})
}

func TestAYoungStoresTokensDoNotFallEither(t *testing.T) {
	eachTaker(t, func(t *testing.T, take taker) {
		from, to := testbed.Memory(t), testbed.Memory(t)
		must(take.on(t, from))
		from.Raise(100)
		last := must(take.on(t, from))
		from.CopyTo(to, 1)
		require.Greater(t, must(take.on(t, to)), last)
	})
}

func TestTokensAreGivenWhereTheMarkCannotBeWritten(t *testing.T) {
	eachTaker(t, func(t *testing.T, take taker) {
		b := testbed.Memory(t)
		b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeCommit && len(call.Txn.Puts) > 0 && call.Txn.Puts[0].Key == "/b/.fencing" {
				return errors.New("permission denied")
			}
			return nil
		})
		require.Positive(t, must(take.on(t, b)))
	})
}
