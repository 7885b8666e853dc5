package cmdlog

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func publishes(call storetest.Call) bool {
	return len(call.Txn.Puts) == 1 && call.Txn.Puts[0].Key == root+snapshotKey
}

func TestAStateMayExceedOneValue(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := bounded(t), open(t, small{b.Store}).c
		m := Machine[string, string, string]{
			Apply: func(s string, _ ID, cmd string) (string, []string, error) {
				return s + strings.Repeat(cmd, c.Limits().MaxBytes), nil, nil
			},
			State: cache.String(), Command: cache.String(), Effect: cache.String(),
			Namespace: "app/", Resource: strings.Clone,
		}
		watcher := open(t, b.Direct)
		l, err := Open(ctx, c, "cmds/", m, WithSnapshotEvery(1))
		require.NoError(t, err)
		defer l.Close()
		id, err := l.Append(ctx, "ab")
		require.NoError(t, err)
		require.Greater(t, awaitSnapshot(t, watcher, id).Parts, 2)

		restarted, err := Open(ctx, watcher.c, "cmds/", m)
		require.NoError(t, err)
		defer restarted.Close()
		s, err := restarted.State()
		require.NoError(t, err)
		require.True(t, s == strings.Repeat("ab", c.Limits().MaxBytes))
	})
}

func TestAReplicaCatchesUpAcrossACompaction(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		writer, cutOff := open(t, b.Direct, WithSnapshotEvery(3)), open(t, b.Store)
		add(t, writer, "create a")
		require.Len(t, stateOf(t, cutOff), 1)
		b.Cut()
		awaitSnapshot(t, writer, add(t, writer, "drop a", "create b"))
		add(t, writer, "create c")
		b.Compact(b.Revision())
		b.Heal()
		require.Equal(t, stateOf(t, writer), stateOf(t, cutOff))
		require.Equal(t, 3, pending(t, cutOff))
	})
}

func TestASlowSnapshotKeepsLaterCommands(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		slow, other := open(t, b.Store, WithSnapshotEvery(1)), open(t, b.Direct, WithSnapshotEvery(2))
		gate := b.Store.Hold(storetest.BeforeCommit, func(call storetest.Call) bool {
			return len(call.Txn.Puts) == 1 && strings.HasPrefix(call.Txn.Puts[0].Key, root+partsPrefix)
		})
		id := add(t, slow, "create a")
		<-gate.Reached()
		add(t, other, "create b")
		stateOf(t, slow)
		gate.Release()
		awaitSnapshot(t, slow, id)
		require.Len(t, stateOf(t, open(t, b.Direct)), 2)

		awaitSnapshot(t, other, add(t, other, "create c"))
		gate = b.Store.Hold(storetest.BeforeCommit, publishes)
		add(t, slow, "create d")
		<-gate.Reached()
		latest := add(t, other, "create e", "create f")
		awaitSnapshot(t, other, latest)
		gate.Release()
		require.NoError(t, slow.Close())
		require.Len(t, stateOf(t, open(t, b.Direct)), 6, "the overtaken snapshot was published")
		require.Len(t, b.Dump(root+partsPrefix), 1)
		require.Empty(t, b.Dump(root+logPrefix))
	})
}

func TestAbandonedSnapshotsAreMadeGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, errRefused, reported := testbed.Memory(t), errors.New("refused"), make(chan error, 1)
		l := open(t, small{b.Store}, WithSnapshotEvery(1), WithErrorHandler(func(err error) { reported <- err }))
		n := l.c.Limits().MaxOps
		for i := range n {
			b.Store.Hold(storetest.BeforeCommit, publishes).Fail(errRefused)
			add(t, l, fmt.Sprint("register ", i))
			require.ErrorIs(t, <-reported, errRefused)
		}
		b.Store.Drop(storetest.BeforeCommit, publishes)
		for i := range 3 {
			awaitSnapshot(t, l, add(t, l, fmt.Sprint("register ", n+i)))
			require.Len(t, stateOf(t, open(t, b.Direct)), n+i+1)
		}
		require.ErrorIs(t, <-reported, cache.ErrUnavailable)
		require.Len(t, b.Dump(root), 3, "only the head, the snapshot and its part remain")
	})
}

func TestASnapshotIsNotPublishedAcrossARestore(t *testing.T) {
	for _, lost := range []string{"command", "part"} {
		t.Run(lost, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbed.Memory(t)
				l := open(t, b.Store, WithSnapshotEvery(2))
				add(t, l, "create a")
				restore, want := b.Backup(), 1
				part := b.Store.Hold(storetest.BeforeCommit, func(call storetest.Call) bool { return len(call.Txn.Puts) == 1 })
				publish := b.Store.Hold(storetest.BeforeCommit, publishes)
				add(t, l, "create b")
				<-part.Reached()
				if lost == "part" {
					restore, want = b.Backup(), 2
					part.Release()
					<-publish.Reached()
				}
				restore()
				stateOf(t, l)
				part.Release()
				publish.Release()
				require.NoError(t, l.Close())
				require.NotContains(t, b.Dump(root), root+snapshotKey)
				require.Len(t, stateOf(t, open(t, b.Direct)), want)
			})
		})
	}
}

func TestCloseWaitsBrieflyForASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Store.Delay(storetest.BeforeCommit, time.Millisecond)
		l := open(t, b.Store, WithSnapshotEvery(1))
		add(t, l, "create a")
		require.NoError(t, l.Close())
		require.Contains(t, b.Dump(root), root+snapshotKey)

		l = open(t, b.Store, WithSnapshotEvery(1))
		b.Store.Hold(storetest.BeforeCommit, publishes)
		add(t, l, "create b")
		began := time.Now()
		require.NoError(t, l.Close())
		require.Equal(t, closeGrace, time.Since(began))
	})
}
