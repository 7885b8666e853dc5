package watch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAFleetsReturnIsSpreadInProportionToTheOutage(t *testing.T) {
	for outage, window := range map[time.Duration]time.Duration{100 * time.Millisecond: 50 * time.Millisecond, time.Hour: maxSpread} {
		var tenths [10]int
		for range 1000 {
			wait := spread(outage)
			require.LessOrEqual(t, wait, window)
			tenths[min(10*wait/window, 9)]++
		}
		for _, watchers := range tenths {
			require.Less(t, watchers, 200) // ten standard deviations above the mean
		}
	}
}
