package etcd

import (
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// encodeTxn translates a valid txn, whose keys begin with ns. On success it runs
// the deletes, the puts and the descriptions, in that order.
//
// On failure it makes one read for each guard, to tell which ones failed. Those
// reads also make a txn of guards alone linearizable: etcd answers one that has
// no operation in either branch from local state.
func encodeTxn(txn store.Txn, ns namespace) (*pb.TxnRequest, error) {
	req := &pb.TxnRequest{Success: make([]*pb.RequestOp, 0, len(txn.Deletes)+len(txn.Puts)+len(txn.Describe))}
	for _, g := range txn.Guards {
		if g.Condition == store.NoneNewer {
			compare, newer := encodeRangeGuard(g, ns)
			req.Compare, req.Failure = append(req.Compare, compare), append(req.Failure, newer)
			continue
		}
		compares, err := encodeGuard(g)
		if err != nil {
			return nil, err
		}
		req.Compare = append(req.Compare, compares...)
		// From 3.7, a read without values leaves out the lease too.
		req.Failure = append(req.Failure, rpc.GetOp(&pb.RangeRequest{Key: []byte(g.Key), KeysOnly: g.Condition != store.HeldBy}))
	}
	for _, d := range txn.Deletes {
		key, end := ns.bounds(d)
		del := &pb.DeleteRangeRequest{Key: key, RangeEnd: end}
		req.Success = append(req.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: del}})
	}
	for _, p := range txn.Puts {
		put := &pb.PutRequest{Key: []byte(p.Key), Value: p.Value, Lease: int64(p.Lease)}
		req.Success = append(req.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	for _, key := range txn.Describe {
		req.Success = append(req.Success, statOp(key))
	}
	return req, nil
}

// encodeGuard relies on etcd giving an absent key the revision zero.
func encodeGuard(g store.Guard) ([]*pb.Compare, error) {
	c := &pb.Compare{Key: []byte(g.Key), Result: pb.Compare_EQUAL, Target: pb.Compare_CREATE}
	switch g.Condition {
	case store.Absent:
		c.TargetUnion = &pb.Compare_CreateRevision{}
	case store.Present:
		c.Result, c.TargetUnion = pb.Compare_GREATER, &pb.Compare_CreateRevision{}
	case store.CreatedAt:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: int64(g.Revision)}
	case store.ModifiedAt:
		c.Target, c.TargetUnion = pb.Compare_MOD, &pb.Compare_ModRevision{ModRevision: int64(g.Revision)}
	case store.HeldBy:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: int64(g.Revision)}
		lease := &pb.Compare{Key: c.Key, Result: pb.Compare_EQUAL, Target: pb.Compare_LEASE, TargetUnion: &pb.Compare_Lease{Lease: int64(g.Lease)}}
		return []*pb.Compare{c, lease}, nil
	default:
		return nil, fmt.Errorf("the guard on %q has condition %d, which this store does not know", g.Key, g.Condition)
	}
	return []*pb.Compare{c}, nil
}

// encodeRangeGuard returns a compare that every key in the range must pass, and a read
// that finds a key that does not, if there is one.
func encodeRangeGuard(g store.Guard, ns namespace) (*pb.Compare, *pb.RequestOp) {
	key, end := ns.bounds(g.Range())
	next := min(int64(g.Revision), math.MaxInt64-1) + 1
	compare := &pb.Compare{Key: key, RangeEnd: end, Result: pb.Compare_LESS, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: next}}
	return compare, rpc.GetOp(&pb.RangeRequest{Key: key, RangeEnd: end, MinModRevision: next, Limit: 1, KeysOnly: true})
}

func statOp(key string) *pb.RequestOp {
	return rpc.GetOp(&pb.RangeRequest{Key: []byte(key), KeysOnly: true})
}

func decodeStat(key string, op *pb.ResponseOp) store.KeyValue {
	kvs := op.GetResponseRange().GetKvs()
	if len(kvs) == 0 {
		return store.KeyValue{}
	}
	return store.KeyValue{Key: key, Created: store.Revision(kvs[0].CreateRevision), Modified: store.Revision(kvs[0].ModRevision)}
}

// held reports whether g held, given the answer to the read that was made for it.
func held(g store.Guard, op *pb.ResponseOp) bool {
	kvs := op.GetResponseRange().GetKvs()
	if g.Condition == store.NoneNewer {
		return len(kvs) == 0
	}
	kv := decodeStat(g.Key, op)
	if len(kvs) > 0 {
		kv.Lease = store.LeaseID(kvs[0].Lease)
	}
	return g.Holds(kv)
}

func decodeTxn(txn store.Txn, resp *pb.TxnResponse) (store.Result, error) {
	if !resp.Succeeded {
		conflict := &store.ConflictError{Revision: rpc.Revision(resp.Header)}
		for i, g := range txn.Guards {
			if !held(g, resp.Responses[i]) {
				conflict.Failed = append(conflict.Failed, i)
			}
		}
		return store.Result{}, conflict
	}
	result := store.Result{Revision: rpc.Revision(resp.Header)}
	for _, op := range resp.Responses[:len(txn.Deletes)] {
		result.Deleted += op.GetResponseDeleteRange().GetDeleted()
	}
	for i, op := range resp.Responses[len(txn.Deletes)+len(txn.Puts):] {
		result.Described = append(result.Described, decodeStat(txn.Describe[i], op))
	}
	return result, nil
}
