package cache_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestTransitionsStartWithTheCurrentTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := must(cache.Open(t.Context(), b.Store, "/b/"))
		follow := func() func() ([]cache.TransitionKind, error) {
			defer synctest.Wait()
			return testbed.Go(func() (kinds []cache.TransitionKind, _ error) {
				for tr, err := range c.WatchTransitions(t.Context()) {
					if err != nil {
						return kinds, err
					}
					kinds = append(kinds, tr.Kind)
				}
				return kinds, nil
			})
		}
		before := follow()
		b.Cut()
		time.Sleep(time.Minute) // of the bubble's clock
		during := follow()
		b.Heal()
		time.Sleep(time.Minute)
		after := follow()
		c.Close()
		for _, result := range []func() ([]cache.TransitionKind, error){before, during} {
			kinds, err := result()
			require.ErrorIs(t, err, cache.ErrClosed)
			require.Equal(t, []cache.TransitionKind{cache.TransitionStale, cache.TransitionRecovered}, kinds)
		}
		kinds, _ := after()
		require.Empty(t, kinds)
	})
}
