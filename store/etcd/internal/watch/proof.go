package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// This file proves continuity for a caller that has not offered to verify. It
// has etcd go through the whole prefix, at the opening and at every reconnect.

// maxSorted is the most keys that etcd is asked to sort. It loads them all at
// once to do so.
const maxSorted = 100_000

// gather returns evidence about prefix, and the current revision, at which it
// holds. Of a prefix too large to sort it takes only the count.
func (s *Source) gather(ctx context.Context, prefix store.Range) (evidence, store.Revision, error) {
	count, rev, err := s.count(ctx, prefix, 0)
	e := evidence{count: count}
	if err != nil || count == 0 || count > maxSorted {
		return e, rev, err
	}
	sorted, err := s.newestFirst(ctx, prefix, rev, maxWitnesses)
	if err != nil {
		return e, rev, err
	}
	keys := make([]string, len(sorted))
	for i, kv := range sorted {
		keys[i] = kv.Key
	}
	if e.newest, err = s.witnesses(ctx, keys, rev); err != nil || len(e.newest) == 0 {
		return e, rev, err
	}
	slices.SortFunc(e.newest, func(a, b witness) int { return cmp.Compare(a.modified, b.modified) })
	e.lastPut = e.newest[len(e.newest)-1]
	return e, rev, nil
}

// prove checks that prefix, at rev, is still as e describes it. It fails with
// ErrRestored if not, and with ErrCompacted if it cannot tell.
//
// A restore keeps the history up to some revision and rewrites the rest. If it
// lost the last changes that e recorded, their keys differ. If it kept them,
// any put since has left a key that is newer than all in e, and any deletion
// has lowered the count. It escapes notice only if the new history repeats
// the recorded changes at their own revisions, with the same values.
//
// Every read is linearizable, so a member that lags cannot raise a false alarm.
func (s *Source) prove(ctx context.Context, prefix store.Range, rev store.Revision, e *evidence) error {
	difference, err := s.compare(ctx, prefix, rev, e)
	switch {
	case errors.Is(err, store.ErrFutureRevision):
		return errRevisionLost(rev)
	case difference != "":
		return fmt.Errorf("%w: at revision %d, %s", store.ErrRestored, rev, difference)
	}
	return err
}

func (s *Source) compare(ctx context.Context, prefix store.Range, rev store.Revision, e *evidence) (difference string, err error) {
	count, _, err := s.count(ctx, prefix, rev)
	switch {
	case err != nil:
		return "", err
	case count != e.count:
		return fmt.Sprintf("the prefix had %d keys and now has %d", e.count, count), nil
	case count == 0:
		return "", nil
	case e.lastPut.key == "":
		return "", fmt.Errorf("%w: nothing is known that would reveal a restore", store.ErrCompacted)
	}

	if difference, err := s.recheck(ctx, rev, e.newest, e.deleted); difference != "" || err != nil {
		return difference, err
	}
	last := e.lastPut
	if len(e.newest) > 0 {
		last = e.newest[len(e.newest)-1]
	} else if difference, err := s.recheck(ctx, last.modified, []witness{last}, nil); difference != "" || err != nil {
		return difference, err // every recent key is gone, so only history can vouch
	}

	newest, err := s.newestKey(ctx, prefix, rev, count)
	if err == nil && newest.Modified > last.modified {
		return fmt.Sprintf("%q has a write at revision %d that it did not have", newest.Key, newest.Modified), nil
	}
	return "", err
}

// recheck looks for a key that is not, at rev, as it is known to have been.
func (s *Source) recheck(ctx context.Context, rev store.Revision, present []witness, absent []string) (difference string, err error) {
	keys := slices.Clone(absent)
	for _, w := range present {
		keys = append(keys, w.key)
	}
	found, err := s.witnesses(ctx, keys, rev)
	if err != nil {
		return "", err
	}
	for _, w := range slices.Concat(present, found) {
		if !slices.Contains(present, w) || !slices.Contains(found, w) {
			return fmt.Sprintf("%q is not as it was", w.key), nil
		}
	}
	return "", nil
}

// witnesses reads those of keys that exist at rev.
func (s *Source) witnesses(ctx context.Context, keys []string, rev store.Revision) (found []witness, err error) {
	req := store.ReadRequest{Revision: rev}
	for _, key := range keys {
		req.Ranges = append(req.Ranges, store.Range{Key: key})
	}
	err = s.Read(ctx, req, func(p store.Page) bool {
		for _, kv := range p.KVs {
			found = append(found, witnessOf(kv))
		}
		return true
	})
	return found, err
}

// count returns the number of keys in prefix at rev, and the current revision.
func (s *Source) count(ctx context.Context, prefix store.Range, rev store.Revision) (int64, store.Revision, error) {
	key, end := rpc.Bounds(prefix)
	resp, err := s.Get(ctx, &pb.RangeRequest{Key: key, RangeEnd: end, Revision: int64(rev), CountOnly: true})
	return resp.GetCount(), rpc.Revision(resp.GetHeader()), err
}

// newestFirst returns, without values, the last keys written in prefix at rev.
func (s *Source) newestFirst(ctx context.Context, prefix store.Range, rev store.Revision, limit int64) ([]store.KeyValue, error) {
	key, end := rpc.Bounds(prefix)
	resp, err := s.Get(ctx, &pb.RangeRequest{
		Key: key, RangeEnd: end, Revision: int64(rev), KeysOnly: true,
		SortTarget: pb.RangeRequest_MOD, SortOrder: pb.RangeRequest_DESCEND, Limit: limit,
	})
	var kvs []store.KeyValue
	for _, kv := range resp.GetKvs() {
		kvs = append(kvs, rpc.KeyValue(kv))
	}
	return kvs, err
}

// newestKey returns the last written of the count keys in prefix at rev.
func (s *Source) newestKey(ctx context.Context, prefix store.Range, rev store.Revision, count int64) (newest store.KeyValue, err error) {
	consider := func(p store.Page) bool {
		for _, kv := range p.KVs {
			if kv.Modified > newest.Modified {
				newest = kv
			}
		}
		return true
	}
	if count > maxSorted {
		err = s.Read(ctx, store.ReadRequest{Ranges: []store.Range{prefix}, Revision: rev, KeysOnly: true}, consider)
		return newest, err
	}
	kvs, err := s.newestFirst(ctx, prefix, rev, 1)
	consider(store.Page{KVs: kvs})
	return newest, err
}
