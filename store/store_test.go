package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

func TestRangeContains(t *testing.T) {
	for r, want := range map[store.Range][]string{
		{Key: "t1"}:                {"t1"},
		{Key: "t1/", Prefix: true}: {"t1/", "t1/a"},
		{Key: "t1", Prefix: true}:  {"t1", "t1/", "t1/a", "t10"},
		{Prefix: true}:             {"t", "t1", "t1/", "t1/a", "t10", "T1"},
	} {
		var got []string
		for _, key := range []string{"t", "t1", "t1/", "t1/a", "t10", "T1"} {
			if r.Contains(key) {
				got = append(got, key)
			}
		}
		require.Equal(t, want, got, "%+v", r)
	}
}

func TestReadRequestValidate(t *testing.T) {
	require.NoError(t, store.ReadRequest{Ranges: []store.Range{{Key: "a"}, {Prefix: true}}, Revision: 1}.Validate())
	for want, req := range map[string]store.ReadRequest{
		"no ranges":            {},
		"empty key":            {Ranges: []store.Range{{Key: "a"}, {}}},
		"negative revision -1": {Ranges: []store.Range{{Key: "a"}}, Revision: -1},
	} {
		require.ErrorContains(t, req.Validate(), want)
	}
}

func TestLeaseRequestValidate(t *testing.T) {
	for _, req := range []store.LeaseRequest{{Op: store.Grant, TTL: 1}, {Op: store.Renew, ID: 1}, {Op: store.Revoke, ID: -1}} {
		require.NoError(t, req.Validate())
	}
	for req, want := range map[store.LeaseRequest]string{
		{}:                                   "unknown lease operation 0",
		{Op: store.Revoke + 1, ID: 1}:        "unknown lease operation 4",
		{Op: store.Grant}:                    "TTL 0s",
		{Op: store.Grant, TTL: -time.Second}: "TTL -1s",
		{Op: store.Renew}:                    "no ID",
		{Op: store.Revoke}:                   "no ID",
	} {
		require.ErrorContains(t, req.Validate(), want)
	}
}

func TestConflictError(t *testing.T) {
	err := &store.ConflictError{Failed: []int{0, 2}, Revision: 7}
	require.ErrorIs(t, err, store.ErrConflict)
	require.EqualError(t, err, "conflict: guards [0 2] failed at revision 7")
}
