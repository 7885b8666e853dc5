package budget

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// busy is an owner whose keys are all read without pause, or never.
type busy bool

func (busy) Evict(string) {}

func (b busy) TakeUses(string) int {
	if b {
		return 7
	}
	return 0
}

func TestAnEntryInUseGoesRoundTheWindowAFewTimes(t *testing.T) {
	const window = 100
	for owner, laps := range map[busy]int{false: 1, true: 1 + maxLaps} {
		b := New(window * windowShare)
		ticket, added := b.Add(owner, "k", 0, 1), 0
		for ticket.recent != nil {
			added++
			b.Add(busy(false), strconv.Itoa(added), uint64(added), 1)
			b.Trim()
		}
		b.Close()
		require.InDelta(t, laps*window, added, maxLaps)
	}
}

func TestLapsNeverPushOutTheNewestEntry(t *testing.T) {
	b := New(4 * windowShare)
	defer b.Close()
	for i := range 4 {
		b.Add(busy(true), strconv.Itoa(i), uint64(i), 1)
	}
	newest := b.Add(busy(false), "new", 4, 1)
	b.Trim()
	require.NotNil(t, newest.recent)
}
