package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDelaysDoubleWithJitterUntilReset(t *testing.T) {
	b := Backoff{Min: time.Second, Max: 5 * time.Second}
	firsts := map[time.Duration]bool{}
	for range 100 {
		for i, ceiling := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, b.Max, b.Max} {
			d := b.Next()
			require.GreaterOrEqual(t, d, ceiling/2)
			require.LessOrEqual(t, d, ceiling)
			if i == 0 {
				firsts[d] = true
			}
		}
		b.Reset()
	}
	require.Greater(t, len(firsts), 50)
}

func TestZeroBackoffHasNoDelay(t *testing.T) {
	require.Zero(t, new(Backoff).Next())
}

func TestWaitEndsWithTheDelayOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := Backoff{Min: time.Minute, Max: time.Minute}
		start := time.Now()
		require.NoError(t, b.Wait(t.Context()))
		require.WithinRange(t, time.Now(), start.Add(b.Min/2), start.Add(b.Min))

		start = time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, b.Wait(ctx), context.DeadlineExceeded)
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestASleepOfNoTimeStartsNoTimer(t *testing.T) {
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = Sleep(context.Background(), 0) }))
}
