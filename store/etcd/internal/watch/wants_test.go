package watch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAWantLapsesUnlessRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWants()
		w.add(7)
		w.add(9)
		for _, lowest := range []int{7, 9, 0} {
			got, _ := w.lowest()
			require.EqualValues(t, lowest, got)
			time.Sleep(wantLapse / 2)
			if lowest == 7 {
				w.add(9)
			}
			time.Sleep(wantLapse/2 + 1)
		}
		require.Empty(t, w.asked)
	})
}
