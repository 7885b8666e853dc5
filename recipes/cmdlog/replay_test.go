package cmdlog

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/memory"
)

func TestSnapshotsBoundTheReplayOfALargeState(t *testing.T) {
	t.Parallel()
	var applied atomic.Int64
	state := strings.Repeat("x", 1<<20)
	m := machineOf(cache.String(), cache.String(), func(_, _ string) (string, error) {
		applied.Add(1)
		return state, nil
	})
	c := openCache(t, testbed.Memory(t).Store)
	l := openAt(t, c, "cmds/", m)
	for range 8 + 3 {
		_, err := l.Append(bounded(t), "")
		require.NoError(t, err)
	}
	for _, err := range l.keys.Watch(bounded(t)) {
		require.NoError(t, err)
		if _, err := l.keys.Peek(snapshotKey); err == nil {
			break
		}
	}
	applied.Store(0)
	openAt(t, c, "cmds/", m)
	require.EqualValues(t, 3, applied.Load())

	for size, want := range map[int]uint64{0: 1000, 8 << 10: 1000, 64 << 10: 128, 1 << 30: 8} {
		require.Equal(t, want, l.segmentLength(size), size)
	}
}

// BenchmarkReplay measures a log whose state is just under 1 MiB of JSON.
func BenchmarkReplay(b *testing.B) {
	type table struct {
		Owner      string
		Partitions int
		Columns    []string
	}
	type tables map[string]table
	codec, full := cache.JSON[tables](), tables{}
	for i := range 10_350 {
		full[fmt.Sprintf("table-%05d", i)] = table{"team-analytics", 16, []string{"id", "created", "name", "payload"}}
	}
	m := machineOf(codec, cache.String(), func(s tables, name string) (tables, error) {
		if s == nil {
			return full, nil
		}
		t := s[name]
		t.Partitions++
		s[name] = t
		return s, nil
	})
	data, err := codec.Encode("", full, nil)
	require.NoError(b, err)
	require.InEpsilon(b, 1<<20, len(data), 0.01)

	c := openCache(b, memory.New())
	add := func(b *testing.B, l *Log[tables, string, string]) {
		_, err := l.Append(b.Context(), "table-05000")
		require.NoError(b, err)
	}
	open := func(b *testing.B) {
		for b.Loop() {
			l, err := Open(b.Context(), c, "cmds/", m)
			require.NoError(b, err)
			_, err = l.State()
			require.NoError(b, err)
			require.NoError(b, l.Close())
		}
	}
	first := openAt(b, c, "cmds/", m, WithSnapshotEvery(1))
	add(b, first)
	require.NoError(b, first.Close())
	b.Run("open at a snapshot", open)

	l := openAt(b, c, "cmds/", m)
	longest := l.segmentLength(len(data)) - 1
	for range longest {
		add(b, l)
	}
	b.Run(fmt.Sprintf("open %d commands later", longest), open)
	b.Run("append", func(b *testing.B) {
		for b.Loop() {
			add(b, l)
		}
	})
}

func TestOpenStopsReplayingWhenItsContextEnds(t *testing.T) {
	l := open(t, testbed.Memory(t).Store)
	add(t, l, "create a", "create b", "create c")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m, applied := machine(), 0
	m.Apply = func(s streams, id ID, cmd string) (streams, []string, error) {
		applied++
		cancel()
		return apply(s, id, cmd)
	}
	_, err := Open(ctx, l.c, "cmds/", m)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1, applied)
}
