package rpc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
)

// Bounds returns r as etcd writes a range. Its first key is inside r, so a role
// that may read r may read that key.
func Bounds(r store.Range) (key, end []byte) {
	switch {
	case !r.Prefix:
		return []byte(r.Key), nil
	case r.Key == "":
		return []byte{0}, []byte{0}
	}
	return []byte(r.Key), []byte(clientv3.GetPrefixRangeEnd(r.Key))
}

// KeyValue translates kv, and shares its value.
func KeyValue(kv *mvccpb.KeyValue) store.KeyValue {
	return store.KeyValue{
		Key:      string(kv.Key),
		Value:    kv.Value,
		Created:  store.Revision(kv.CreateRevision),
		Modified: store.Revision(kv.ModRevision),
		Lease:    store.LeaseID(kv.Lease),
	}
}

// Revision returns the store's revision in h, which may be nil.
func Revision(h *pb.ResponseHeader) store.Revision { return store.Revision(h.GetRevision()) }

// GetOp makes get an operation of a transaction.
func GetOp(get *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: get}}
}
