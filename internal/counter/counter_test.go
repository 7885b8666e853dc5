package counter

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConcurrentIncrementsAreAllCounted(t *testing.T) {
	c := New()
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() {
			for range 100_000 {
				c.Inc()
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, 1_600_000, c.Value())
}
