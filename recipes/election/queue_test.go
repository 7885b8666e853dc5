package election_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/election"
)

func TestG1_WaitersOnOneCacheShareOneMirrorAndOneSubscriber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := must(cache.Open(t.Context(), b.Store, ""))
		defer c.Close()
		holder := must(election.Lock(t.Context(), c, "lock/"))
		var waiters sync.WaitGroup
		var order []int
		for i := range 100 {
			waiters.Go(func() {
				e := must(election.Open(t.Context(), c, "lock/"))
				must(e.Campaign(t.Context(), ""))
				order = append(order, i)
				assert.NoError(t, e.Close())
			})
			synctest.Wait()
		}
		require.Len(t, c.Stats().Collections, 1)
		require.Equal(t, 1, c.Stats().Subscribers)
		require.NoError(t, holder.Resign())
		waiters.Wait()
		require.Len(t, order, 100)
		require.IsIncreasing(t, order)
		require.Empty(t, c.Stats().Collections)
	})
}

// A stallingCodec holds up the cache, in the middle of a step, until it is closed.
type stallingCodec chan struct{}

func (c stallingCodec) Decode(string, []byte) (string, error) { <-c; return "", nil }

func (stallingCodec) Encode(string, string, []byte) ([]byte, error) { return nil, nil }

func TestG7_LockAndCampaignHeedTheirContextsDuringASlowStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c, e := join(t, b.Store)
		stall := make(stallingCodec)
		must(cache.NewMirror(t.Context(), c, "slow/", stall))
		b.Put("slow/k", "")
		synctest.Wait()
		for _, wait := range []func(context.Context) (*election.Term, error){
			func(ctx context.Context) (*election.Term, error) { return election.Lock(ctx, c, "lock/") },
			func(ctx context.Context) (*election.Term, error) { return e.Campaign(ctx, "") },
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			began := time.Now()
			require.ErrorIs(t, errOf(wait(ctx)), context.DeadlineExceeded)
			require.Less(t, time.Since(began), time.Second)
			require.Empty(t, b.Dump("e/"))
			cancel()
		}
		close(stall)
	})
}
