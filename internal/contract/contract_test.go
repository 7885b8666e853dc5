package contract_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/store"
)

// canned is a store, and its watcher, with fixed answers.
type canned struct {
	store.Store
	store.Watcher
	pages   []store.Page
	batches []store.Batch
	result  store.Result
	lease   store.Lease
	err     error
}

func (*canned) Limits() store.Limits { return store.Limits{} }

func (c *canned) Read(context.Context, store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		for _, page := range c.pages {
			if !yield(page, nil) {
				return
			}
		}
	}
}

func (c *canned) Watch(context.Context, store.WatchRequest) (store.Watcher, error) { return c, nil }

func (c *canned) Next() (b store.Batch, _ error) {
	b, c.batches = c.batches[0], c.batches[1:]
	return b, nil
}

func (c *canned) Commit(context.Context, store.Txn) (store.Result, error) { return c.result, c.err }

func (c *canned) Lease(context.Context, store.LeaseRequest) (store.Lease, error) { return c.lease, nil }

func kv(key string, created, modified store.Revision) store.KeyValue {
	return store.KeyValue{Key: key, Created: created, Modified: modified}
}

// requireBreach requires an error with a text, or none if that is empty.
func requireBreach(t *testing.T, err error, text string) {
	t.Helper()
	if text == "" {
		require.NoError(t, err)
		return
	}
	require.ErrorIs(t, err, contract.ErrBreach)
	require.ErrorContains(t, err, text)
}

func TestReads(t *testing.T) {
	page := func(rev store.Revision, kvs ...store.KeyValue) store.Page { return store.Page{Revision: rev, KVs: kvs} }
	for breach, pages := range map[string][]store.Page{
		"":                     {page(5, kv("p/a", 1, 2)), page(5, kv("p/b", 5, 5))},
		"neither a page":       nil,
		"a page of revision 6": {page(5), page(6)},
		`"p/a" twice`:          {page(5, kv("p/b", 1, 1), kv("p/a", 1, 1))},
		`"q" twice`:            {page(5, kv("q", 1, 1))},
		"modified at 6":        {page(5, kv("p/a", 1, 6))},
	} {
		var last error
		for _, err := range contract.Enforce(&canned{pages: pages}).Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Key: "p/", Prefix: true}}}) {
			last = err
		}
		requireBreach(t, last, breach)
	}
}

func TestWatches(t *testing.T) {
	events := func(kvs ...store.KeyValue) (b store.Batch) {
		for _, kv := range kvs {
			b.Events = append(b.Events, store.Event{KeyValue: kv})
		}
		b.Revision = 7
		return b
	}
	for breach, second := range map[string]store.Batch{
		"":                    events(kv("p/b", 7, 7), kv("p/a", 1, 7)),
		"after revision 5":    {Revision: 5},
		"an unproven batch":   {Revision: 5, Unproven: true},
		"not a key under":     events(kv("q", 7, 7)),
		"from revision 6":     events(kv("p/a", 1, 6)),
		"skipped revision 6":  events(kv("p/a", 6, 7)),
		"more than one event": events(kv("p/a", 7, 7), kv("p/b", 7, 7), kv("p/a", 7, 7)),
	} {
		w, err := contract.Enforce(&canned{batches: []store.Batch{{Revision: 5}, second}}).Watch(t.Context(), store.WatchRequest{Prefix: "p/"})
		require.NoError(t, err)
		_, err = w.Next()
		require.NoError(t, err)
		_, err = w.Next()
		requireBreach(t, err, breach)
	}
}

func TestAFaultyAnswerToACommitLeavesItsOutcomeUnknown(t *testing.T) {
	_, err := contract.Enforce(&canned{}).Commit(t.Context(), store.Txn{})
	requireBreach(t, err, "the revision 0")
	require.ErrorIs(t, err, store.ErrUnknownOutcome)

	_, err = contract.Enforce(&canned{err: &store.ConflictError{Revision: 5, Failed: []int{0}}}).Commit(t.Context(), store.Txn{})
	requireBreach(t, err, "with 0 guards")
}

func TestLeases(t *testing.T) {
	c := &canned{lease: store.Lease{ID: 1, TTL: time.Second}}
	st := contract.Enforce(c)
	for _, breach := range []string{"", "twice"} {
		_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant})
		requireBreach(t, err, breach)
	}
	c.lease.TTL = 0
	_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: 1})
	requireBreach(t, err, "time to live")
}
