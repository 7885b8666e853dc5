package etcd

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// maxLonePut is the largest value that is written and described without a transaction. The
// reply then carries the previous value, which is likely to be as large.
const maxLonePut = 16 << 10

// Commit implements [store.Store].
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if s.invalid != nil {
		return store.Result{}, s.invalid
	}
	if err := txn.Validate(s.Limits()); err != nil {
		return store.Result{}, err
	}
	result, err := s.commit(ctx, s.namespace.txn(txn))
	if err != nil && !errors.Is(err, store.ErrConflict) {
		err = fmt.Errorf("etcd: commit: %w", err)
	}
	return s.namespace.result(result), err
}

func (s *Store) commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if isLonePut(txn) {
		return s.put(ctx, txn.Puts[0], len(txn.Describe) > 0)
	}
	req, err := encodeTxn(txn, s.namespace)
	if err != nil {
		return store.Result{}, err
	}
	var resp *pb.TxnResponse
	if len(txn.Puts)+len(txn.Deletes) == 0 {
		resp, err = s.rpc.ReadTxn(ctx, req, nil)
	} else {
		resp, err = rpc.Write(ctx, s.rpc, pb.KVClient.Txn, req)
	}
	if err != nil {
		return store.Result{}, err
	}
	return decodeTxn(txn, resp)
}

// isLonePut reports whether txn only puts a key, and at most describes that key.
func isLonePut(txn store.Txn) bool {
	if len(txn.Guards)+len(txn.Deletes) > 0 || len(txn.Puts) != 1 {
		return false
	}
	p := txn.Puts[0]
	return len(txn.Describe) == 0 || len(txn.Describe) == 1 && txn.Describe[0] == p.Key && len(p.Value) <= maxLonePut
}

// put commits a lone put as a plain one, which costs etcd less than a transaction.
// To describe the key it needs the previous version, which etcd has to read.
func (s *Store) put(ctx context.Context, p store.Put, describe bool) (store.Result, error) {
	resp, err := rpc.Write(ctx, s.rpc, pb.KVClient.Put, &pb.PutRequest{Key: []byte(p.Key), Value: p.Value, Lease: int64(p.Lease), PrevKv: describe})
	if err != nil {
		return store.Result{}, err
	}
	rev := rpc.Revision(resp.Header)
	if !describe {
		return store.Result{Revision: rev}, nil
	}
	stat := store.KeyValue{Key: p.Key, Created: rev, Modified: rev}
	if resp.PrevKv != nil {
		stat.Created = store.Revision(resp.PrevKv.CreateRevision)
	}
	return store.Result{Revision: rev, Described: []store.KeyValue{stat}}, nil
}
