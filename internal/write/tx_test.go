package write

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

var exclaim = Edit[string]{Func: func(v string, _ bool) (string, error) { return v + "!", nil }}

func TestATransactionGuardsWhatItReadAndNothingElse(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col := b.collection(false)
		b.outsider(store.Txn{Puts: []store.Put{{Key: "dir/old"}, {Key: "edited"}}})
		var names []string
		rev, err := b.Transact(t.Context(), Options{}, func(tx *Tx) (err error) {
			key := func(name string) TxKey[string] { return col.Key(name, Options{}).In(tx, true) }
			require.NoError(t, errors.Join(key("blind").Put("1"), key("edited").Edit(exclaim), key("dir/new").Create("2")))
			names, err = col.Keys(tx, "dir/")
			return err
		})
		require.NoError(t, err)
		require.Equal(t, []string{"dir/new", "dir/old"}, names)
		require.Equal(t, []store.Guard{
			{Key: "dir/", Condition: store.NoneNewer, Revision: rev - 1},
			{Key: "dir/new", Condition: store.Absent},
			{Key: "dir/old", Condition: store.ModifiedAt, Revision: rev - 1},
			{Key: "edited", Condition: store.ModifiedAt, Revision: rev - 1},
		}, b.sent[0].Guards)
		require.Equal(t, []string{"blinddir/newedited"}, b.commits())
	})
}

func TestAFunctionsErrorStandsOnlyOnceItsReadsAreConfirmed(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col, runs := b.collection(false), 0
		_, err := b.Transact(t.Context(), Options{}, func(tx *Tx) error {
			k := col.Key("k", Options{}).In(tx, true)
			require.NoError(t, k.Edit(exclaim))
			runs++
			if runs == 1 {
				b.outsider(store.Txn{Puts: []store.Put{{Key: "k"}}})
			}
			return fmt.Errorf("run %d", runs)
		})
		require.EqualError(t, err, "run 2")
		require.Equal(t, []string{"", ""}, b.commits())
	})
}

func TestBulkHalvesAGroupThatFailsAndKeepsTheItemsInOrder(t *testing.T) {
	onBed(t, func(t *testing.T, b *bed) {
		col, keys := b.collection(false), []string{"a", "b", "c", "d", "a"}
		runs := 0
		outcomes, stopped := b.Bulk(t.Context(), Options{}, len(keys), func(tx *Tx, i int) error {
			err := col.Key(keys[i], Options{}).In(tx, true).Edit(Edit[string]{Func: func(v string, _ bool) (string, error) { return fmt.Sprint(v, i), nil }})
			if i == 2 {
				runs++
				if runs == 1 {
					b.outsider(store.Txn{Puts: []store.Put{{Key: "c", Value: []byte("rival")}}})
				}
			}
			return err
		}, func(int) {})
		require.NoError(t, errors.Join(append(outcomes, stopped)...))
		require.Equal(t, []string{"abcd", "ab", "cda"}, b.commits())
		require.Equal(t, []string{"04", "rival2"}, []string{b.value("a"), b.value("c")})
	}, memory.WithLimits(store.Limits{MaxOps: 4, MaxBytes: 1 << 20}))
}

func TestOnlyALongStreakLeavesAGapAndOnlyOneInAPeriod(t *testing.T) {
	var s streaks
	var gaps []time.Duration
	began := time.Unix(1000, 0)
	for now := began; now.Sub(began) < 3*gapPeriod; now = now.Add(time.Millisecond) {
		require.Zero(t, s.gap("other", now))
		if gap := s.gap("busy", now); gap > 0 {
			require.Equal(t, minGap, gap)
			gaps = append(gaps, now.Sub(began))
		}
		s.wrote("busy", now, now.Add(time.Millisecond))
	}
	require.Equal(t, []time.Duration{gapPeriod, 2 * gapPeriod}, gaps)
}
