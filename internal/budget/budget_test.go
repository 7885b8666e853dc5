package budget

import (
	"slices"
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

func TestG8_TheSketchFollowsTheNumberOfEntries(t *testing.T) {
	const limit = 2 << 20
	b := New(limit)
	defer b.Close()
	added := 0
	add := func(n int, size int64) {
		for range n {
			added++
			b.Add(busy(false), strconv.Itoa(added), uint64(added), size)
			b.Trim()
			require.LessOrEqual(t, b.Bytes(), int64(limit))
		}
	}
	add(1, 300<<10)
	add(10_000, 512)
	require.InEpsilon(t, limit/512, b.main.sizedFor, 0.25)
	// Any small entry that stayed, in the window too, might win against the large ones.
	for _, t := range slices.Clone(b.main.held) {
		b.Remove(t)
	}
	for b.window.Len() > 0 {
		b.Remove(b.window.Front().Value.(*Ticket))
	}
	add(1000, 16<<10)
	require.Less(t, b.main.sizedFor, 4*limit/(16<<10))

	charged := b.windowBytes
	for _, t := range b.main.held {
		charged += t.charge
	}
	require.Equal(t, b.Bytes(), charged)
}
