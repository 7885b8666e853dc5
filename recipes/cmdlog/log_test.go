package cmdlog

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func TestConcurrentAppendersAgree(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		const servers, names = 3, 10
		var (
			logs  []*testLog
			group errgroup.Group
			won   [servers][names]ID
		)
		ctx := bounded(t)
		for i := range servers {
			l := open(t, b.Store, WithSnapshotEvery(2+i), WithErrorHandler(func(err error) { t.Error(err) }))
			logs = append(logs, l)
			for n := range names {
				group.Go(func() (err error) {
					won[i][n], err = l.Append(ctx, fmt.Sprint("create ", n))
					return ignore(err, errRejected)
				})
			}
		}
		require.NoError(t, group.Wait())
		want := streams{}
		for _, ids := range won {
			for n, id := range ids {
				if id != (ID{}) {
					require.NotContains(t, want, fmt.Sprint(n), "two servers created one name")
					want[fmt.Sprint(n)] = id
				}
			}
		}
		require.Len(t, want, names)
		for _, l := range append(logs, open(t, b.Store)) {
			require.Equal(t, want, stateOf(t, l))
			require.Equal(t, names, pending(t, l))
		}
	})
}

func TestAppendIsJudgedAgainstTheStateBeforeIt(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, slow, fast := bounded(t), open(t, b.Store), open(t, b.Direct)
		gate := b.Store.Hold(storetest.BeforeCommit, nil)
		wait := testbed.Go(func() (ID, error) { return slow.Append(ctx, "create foo") })
		<-gate.Reached()
		winner := add(t, fast, "create foo")
		gate.Release()
		id, err := wait()
		require.ErrorIs(t, err, errRejected)
		require.Zero(t, id)
		require.Equal(t, streams{"foo": winner}, stateOf(t, slow))

		old := lead(t, slow)
		lead(t, fast)
		_, err = slow.Append(ctx, "create bar", old)
		require.ErrorIs(t, err, errDeposed)

		b.Store.Drop(storetest.AfterCommit, nil)
		id, err = slow.Append(ctx, "create bar")
		require.ErrorIs(t, err, cache.ErrUnknownOutcome)
		_, err = slow.Append(ctx, "create bar")
		require.ErrorIs(t, err, errRejected)
		require.Equal(t, streams{"foo": winner, "bar": id}, stateOf(t, slow))
	})
}

func TestAStateNeverChanges(t *testing.T) {
	l := open(t, testbed.Memory(t).Store)
	id := add(t, l, "create foo")
	held, err := l.State()
	require.NoError(t, err)
	add(t, l, "create bar", "drop foo")
	_, err = l.Append(bounded(t), "drop foo")
	require.ErrorIs(t, err, errRejected)
	_, err = l.Append(bounded(t), "")
	require.ErrorContains(t, err, "Apply panicked")
	require.Len(t, stateOf(t, l), 1)
	require.Equal(t, streams{"foo": id}, held)
}

func TestReplayFollowsARestore(t *testing.T) {
	each(t, func(t *testing.T, b *testbed.Bed) {
		l := open(t, b.Store)
		kept := add(t, l, "create kept")
		restore := b.Backup()
		lost := add(t, l, "create foo")
		require.Len(t, stateOf(t, l), 2)
		restore()
		require.Equal(t, streams{"kept": kept}, stateOf(t, l))
		require.NotEqual(t, lost, add(t, l, "create foo"))
	})
}

func TestDamageIsReportedAndCanBeRepaired(t *testing.T) {
	b := testbed.Memory(t)
	l := open(t, b.Store, WithSnapshotEvery(4))
	snap := awaitSnapshot(t, l, add(t, l, "create a", "create b", "create c", "create d"))
	middle := position{add(t, l, "create e"), 5}
	last := position{add(t, l, "create f"), 5}
	stored := b.Dump(root)
	for _, damage := range []struct {
		key, value string // no value deletes the key
		streams    int
	}{
		{middle.key(), "", 4},
		{middle.key(), `{"format":2}`, 4},
		{last.key(), "", 5},
		{headKey, "", 6},
		{snapshotKey, "", 0},
		{partKey(snap.ID, 0), "", 0},
		{partKey(snap.ID, 0), "{}", 0},
	} {
		key := root + damage.key
		if b.Delete(key); damage.value != "" {
			b.Put(key, damage.value)
		}
		l := open(t, b.Store)
		s, err := l.State()
		require.ErrorIs(t, err, ErrUnreadable, damage)
		require.Len(t, s, damage.streams, damage)
		b.Put(key, string(stored[key].Value))
		require.Len(t, stateOf(t, l), 6)
	}
}

func TestAStaleOrClosedLogSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		l := open(t, b.Store)
		add(t, l, "create foo")
		b.Cut()
		time.Sleep(time.Minute)
		s, err := l.State()
		require.ErrorIs(t, err, cache.ErrStale)
		require.Len(t, s, 1)
		n, err := l.Pending()
		require.ErrorIs(t, err, cache.ErrStale)
		require.Equal(t, 1, n)
		b.Heal()
		require.NoError(t, l.c.Sync(bounded(t)))

		guard, w := lead(t, l), newWorld()
		wait := execute(bounded(t), l, guard, w.perform)
		synctest.Wait()
		require.NoError(t, l.Close())
		require.ErrorIs(t, wait(), cache.ErrClosed)
		_, err = l.State()
		require.ErrorIs(t, err, cache.ErrClosed)
		_, err = l.Pending()
		require.ErrorIs(t, err, cache.ErrClosed)
		_, err = l.Append(bounded(t), "create bar")
		require.ErrorIs(t, err, cache.ErrClosed)
		require.ErrorIs(t, l.Execute(bounded(t), guard, w.perform), cache.ErrClosed)
	})
}

func TestBadInputIsNamed(t *testing.T) {
	ctx, l := bounded(t), open(t, small{testbed.Memory(t).Store})
	type m = Machine[streams, string, string]
	for want, spoil := range map[string]func(*m){
		"no Apply":             func(m *m) { m.Apply = nil },
		"codec":                func(m *m) { m.Effect = nil },
		"no Resource":          func(m *m) { m.Resource = nil },
		`"", must end in a`:    func(m *m) { m.Namespace = "" },
		`"app", must end in a`: func(m *m) { m.Namespace = "app" },
	} {
		bad := machine()
		spoil(&bad)
		_, err := Open(ctx, l.c, "x/", bad)
		require.ErrorContains(t, err, want)
	}
	for want, opt := range map[string]Option{"not positive": WithSnapshotEvery(0), "nil": WithErrorHandler(nil), "zero Option": {}} {
		_, err := Open(ctx, l.c, "x/", machine(), opt)
		require.ErrorContains(t, err, want)
	}
	_, err := Open(ctx, l.c, "x", machine())
	require.ErrorContains(t, err, `end in "/"`)
	_, err = l.Append(ctx, "register "+strings.Repeat("x", l.c.Limits().MaxBytes))
	require.ErrorIs(t, err, cache.ErrTooLarge)
	require.ErrorContains(t, l.Execute(ctx, cache.Guard{}, newWorld().perform), "zero Guard")
	require.ErrorContains(t, l.Execute(ctx, lead(t, l), nil), "nil")
}
