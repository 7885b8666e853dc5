package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestEachEventMakesRoomForTheNextCallerInOrder(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.fillRoom()
		ctx, col := t.Context(), b.collection(false)
		putIn := func(tx *Tx, key string) error { return col.Key(key, Options{}).In(tx, true).Put("") }
		put(ctx, col, "put")
		start(func() error {
			_, err := b.Transact(ctx, Options{}, func(tx *Tx) error { return putIn(tx, "txn") })
			return err
		})
		put(ctx, b.collection(true), "grouped")
		start(func() error {
			_, err := b.Bulk(ctx, Options{}, 1, func(tx *Tx, _ int) error { return putIn(tx, "bulk") }, func(int) {})
			return err
		})
		require.Empty(t, b.commits())
		for _, next := range []string{"put", "txn", "grouped", "bulk"} {
			b.events <- struct{}{}
			require.Equal(t, []string{next}, b.commits())
		}
	})
}

func TestAWaitingCallerLeavesWithNothingWritten(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.fillRoom()
		ctx, cancel := context.WithCancel(t.Context())
		grouped := b.collection(true)
		callers := []func() error{put(ctx, b.collection(false), "alone")}
		for i := range maxSenders + 1 { // the last is in the queue
			callers = append(callers, put(ctx, grouped, fmt.Sprint(i)))
		}
		stays := put(t.Context(), grouped, "stays")
		cancel()
		for _, result := range callers {
			require.ErrorIs(t, result(), context.Canceled)
			require.NotErrorIs(t, result(), store.ErrUnknownOutcome)
		}
		close(b.events)
		require.NoError(t, stays())
		require.Equal(t, []string{"stays"}, b.commits())
	})
}

func TestAWaitingWriteIsNotSentToARefusedStore(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.fillRoom()
		refusal, grouped := errors.New("not ours"), b.collection(true)
		callers := []func() error{put(t.Context(), b.collection(false), "alone")}
		for i := range maxSenders + 2 {
			callers = append(callers, put(t.Context(), grouped, fmt.Sprint(i)))
		}
		b.change(func() { b.refusal = refusal })
		close(b.events)
		for _, result := range callers {
			require.ErrorIs(t, result(), refusal)
		}
		require.Empty(t, b.commits())
	})
}

func TestAWaitingWriteStartsAgainAfterARestore(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		b.fillRoom()
		var epochs []state.Epoch
		result := start(func() error {
			_, err := b.Transact(t.Context(), Options{}, func(tx *Tx) error {
				epochs = append(epochs, tx.epoch)
				return b.collection(false).Key("k", Options{}).In(tx, true).Put(fmt.Sprint(tx.epoch))
			})
			return err
		})
		b.change(func() { b.epoch++ })
		close(b.events)
		require.NoError(t, result())
		require.Equal(t, []state.Epoch{0, 1}, epochs)
		require.Equal(t, []string{"k"}, b.commits())
		require.Equal(t, "1", b.value("k"))
	})
}

func TestALongLineDoesNotTakeOneTimeoutAfterAnother(t *testing.T) {
	for _, grouped := range []bool{false, true} {
		onBed(t, func(t *testing.T, b *bed) {
			b.store.Intercept(func(context.Context, storetest.Call) error {
				time.Sleep(timeout * 3 / 5)
				return store.ErrUnavailable
			})
			began, col := time.Now(), b.collection(grouped)
			var callers []func() error
			for i := range 10 * maxInFlight {
				callers = append(callers, put(t.Context(), col, fmt.Sprint(i)))
			}
			for _, result := range callers {
				require.ErrorIs(t, result(), store.ErrUnavailable)
			}
			require.Less(t, time.Since(began), 2*timeout, "by the bubble's clock")
		})
	}
}

func TestQueuedWritesShareCommitsWithinTheLimits(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col := b.collection(true)
		release := b.occupySenders(col)
		var callers []func() error
		for _, key := range strings.Split("abcdefg", "") {
			callers = append(callers, start(func() error {
				_, err := col.Key(key, Options{}).Create(t.Context(), key)
				return err
			}))
		}
		release()
		require.Equal(t, []string{"abc", "def", "g"}, b.commits())
		for _, result := range callers {
			require.NoError(t, result())
		}
	}, memory.WithLimits(store.Limits{MaxOps: 3, MaxBytes: 1 << 20}))
}

func TestAWriteThatClashesLeadsTheNextGroup(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		ctx, col := t.Context(), b.collection(true)
		release := b.occupySenders(col)
		put(ctx, col, "a")
		put(ctx, col, "a")
		late := put(ctx, col, "b", store.Guard{Key: "c", Condition: store.Absent})
		put(ctx, col, "c") // a guard of an earlier member is no clash
		tooLate := put(ctx, col, "d", store.Guard{Key: "c", Condition: store.Absent})
		release()
		require.Equal(t, []string{"abc", "ad", "a"}, b.commits())
		require.NoError(t, late())
		require.ErrorAs(t, tooLate(), new(*GuardError))
		require.Empty(t, b.value("d"))
	})
}

func TestAConflictFailsOnlyItsOwners(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		ctx, col, missing := t.Context(), b.collection(true), store.Guard{Key: "missing", Condition: store.Present}
		release := b.occupySenders(col)
		callers := []func() error{put(ctx, col, "a"), put(ctx, col, "b", missing), put(ctx, col, "c"), put(ctx, col, "d", missing)}
		release()
		require.Equal(t, []string{"abcd", "ac"}, b.commits())
		require.NoError(t, errors.Join(callers[0](), callers[2]()))
		require.Equal(t, &GuardError{Failed: []Guard{{Guard: missing}}}, callers[1]())
		require.Equal(t, callers[1](), callers[3]())
	})
}

func TestARefusalIsNarrowedDownToItsMember(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col, forbidden := b.collection(true), errors.New("forbidden")
		release := b.occupySenders(col)
		b.store.Intercept(func(_ context.Context, call storetest.Call) error {
			if slices.ContainsFunc(call.Txn.Puts, func(p store.Put) bool { return p.Key == "f" }) {
				return forbidden
			}
			return nil
		})
		callers := map[string]func() error{}
		for _, key := range strings.Split("abcdefgh", "") {
			callers[key] = put(t.Context(), col, key)
		}
		release()
		require.Equal(t, []string{"abcdefgh", "abcd", "efgh", "ef", "e", "f", "gh"}, b.commits())
		for key, result := range callers {
			require.Equal(t, map[string]error{"f": forbidden}[key], result(), key)
		}
	})
}

func TestAnUnknownOutcomeIsEveryWritersAndIsNotSentAgain(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		ctx, col := t.Context(), b.collection(true)
		b.outsider(store.Txn{Puts: []store.Put{{Key: "same", Value: []byte("v")}}})
		release := b.occupySenders(col)
		b.store.Drop(storetest.AfterCommit, func(call storetest.Call) bool { return len(call.Txn.Puts) == 2 })
		first, second := put(ctx, col, "a"), put(ctx, col, "b")
		unchanged := start(func() error {
			_, err := col.Key("same", Options{}).Edit(ctx, Edit[string]{Func: func(v string, _ bool) (string, error) { return v, nil }})
			return err
		})
		release()
		require.ErrorIs(t, first(), store.ErrUnknownOutcome)
		require.ErrorIs(t, second(), store.ErrUnknownOutcome)
		require.ErrorIs(t, unchanged(), store.ErrUnavailable)
		require.NotErrorIs(t, unchanged(), store.ErrUnknownOutcome)
		require.Equal(t, []string{"ab"}, b.commits())
	})
}

func TestACallerThatLeavesASentGroupLearnsWhatIsKnown(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col := b.collection(true)
		b.events = make(chan struct{})
		release := b.occupySenders(col)
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithCancel(t.Context())
		inFlight, committed, stays := put(early, col, "a"), put(late, col, "b"), put(t.Context(), col, "c")
		gate := b.store.Hold(storetest.BeforeCommit, nil)
		release()
		b.events <- struct{}{}
		<-gate.Reached()
		cancelEarly()
		require.ErrorIs(t, inFlight(), store.ErrUnknownOutcome)
		require.ErrorIs(t, inFlight(), context.Canceled)

		gate.Release()
		synctest.Wait()
		cancelLate()
		require.ErrorAs(t, committed(), new(*CommittedError))
		b.events <- struct{}{}
		require.NoError(t, stays())
		require.Equal(t, []string{"abc"}, b.commits())
	})
}

func TestAGroupThatEverybodyHasLeftFreesItsSender(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col := b.collection(true)
		release := b.occupySenders(col)
		ctx, cancel := context.WithCancel(t.Context())
		put(ctx, col, "a")
		put(ctx, col, "b")
		b.store.Hold(storetest.BeforeCommit, nil)
		release()
		require.Equal(t, []string{"ab"}, b.commits())
		next := put(t.Context(), col, "next")
		cancel()
		require.NoError(t, next())
	})
}

func TestCloseEndsEveryQueuedWrite(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col := b.collection(true)
		b.occupySenders(col)
		first, second := put(t.Context(), col, "a"), put(t.Context(), col, "a")
		b.stop()
		b.Close()
		require.ErrorIs(t, first(), store.ErrClosed)
		require.ErrorIs(t, second(), store.ErrClosed)
		require.Empty(t, b.commits())
	})
}
