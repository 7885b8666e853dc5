package store_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

func TestGuard(t *testing.T) {
	for _, tc := range []struct {
		condition       store.Condition
		revision        store.Revision
		absent, present bool
		text            string
	}{
		{store.Absent, 0, true, false, `"a" is absent`},
		{store.Present, 0, false, true, `"a" is present`},
		{store.CreatedAt, 3, false, true, `"a" is the incarnation created at revision 3`},
		{store.CreatedAt, 5, false, false, `"a" is the incarnation created at revision 5`},
		{store.ModifiedAt, 5, false, true, `"a" is unchanged since revision 5`},
		{store.ModifiedAt, 3, false, false, `"a" is unchanged since revision 3`},
		{store.ModifiedAt, 0, false, false, `"a" is unchanged since revision 0`},
		{0, 0, false, false, `"a" meets unknown condition 0`},
	} {
		g := store.Guard{Key: "a", Condition: tc.condition, Revision: tc.revision}
		require.Equal(t, tc.text, g.String())
		require.Equal(t, tc.absent, g.Holds(store.KeyValue{}), g)
		require.Equal(t, tc.present, g.Holds(store.KeyValue{Key: "a", Created: 3, Modified: 5}), g)
	}
}

func TestTxnValidate(t *testing.T) {
	limits := store.Limits{MaxOps: 10, MaxBytes: 1000}
	a := []store.Put{{Key: "t/a"}}
	require.NoError(t, store.Txn{Puts: a, Deletes: []store.Range{{Key: "t/"}, {Key: "u", Prefix: true}, {Key: "u"}}}.Validate(limits))
	require.NoError(t, store.Txn{Deletes: []store.Range{{Prefix: true}}}.Validate(limits))
	require.NoError(t, store.Txn{Guards: []store.Guard{{Key: "a", Condition: store.Absent}}}.Validate(limits))
	for want, txn := range map[string]store.Txn{
		"empty transaction":           {},
		"guard on an empty key":       {Guards: []store.Guard{{Condition: store.Absent}}},
		"unknown condition 0":         {Guards: []store.Guard{{Key: "a"}}},
		"unknown condition 99":        {Guards: []store.Guard{{Key: "a", Condition: 99, Revision: 1}}},
		"has revision 0":              {Guards: []store.Guard{{Key: "a", Condition: store.CreatedAt}}},
		"has revision -1":             {Guards: []store.Guard{{Key: "a", Condition: store.ModifiedAt, Revision: -1}}},
		"delete of an empty key":      {Deletes: []store.Range{{}}},
		"description of an empty key": {Describe: []string{""}},
		"put of an empty key":         {Puts: []store.Put{{}}},
		`"t/a" is put twice`:          {Puts: slices.Repeat(a, 2)},
		"both put and deleted":        {Puts: a, Deletes: []store.Range{{Key: "t/", Prefix: true}}},
	} {
		err := txn.Validate(limits)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, store.ErrTooLarge)
	}
}

func TestTxnLimits(t *testing.T) {
	txn := store.Txn{
		Guards:   slices.Repeat([]store.Guard{{Key: "g", Condition: store.Absent}}, 3),
		Deletes:  []store.Range{{Key: "dd"}},
		Puts:     []store.Put{{Key: "ppp", Value: []byte("value")}},
		Describe: []string{"s"},
	}
	size := 3*2*1 + 2*2 + 3 + 5 + 1 + 6*48
	require.Equal(t, size, txn.Size())
	for _, tc := range []struct {
		txn      store.Txn
		limits   store.Limits
		tooLarge bool
	}{
		{txn, store.Limits{MaxOps: 3, MaxBytes: size}, false},
		{txn, store.Limits{MaxOps: 3, MaxBytes: size - 1}, true},
		{store.Txn{Guards: txn.Guards}, store.Limits{MaxOps: 2, MaxBytes: size}, true},
		{store.Txn{Deletes: txn.Deletes, Puts: txn.Puts, Describe: txn.Describe}, store.Limits{MaxOps: 2, MaxBytes: size}, true},
	} {
		err := tc.txn.Validate(tc.limits)
		require.Equal(t, tc.tooLarge, errors.Is(err, store.ErrTooLarge), "%+v", tc)
		require.Equal(t, tc.tooLarge, err != nil, "%+v", tc)
	}
}
