package history_test

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// receipt is a key that each odd transaction gives a new value, so that the
// checker can find one whose outcome is unknown. It sorts before the caches'
// prefix, so they do not see it and no open-ended range deletes it.
const receipt = "/g"

// An op is one operation of an outside transaction.
type op = *pb.RequestOp

// An oddity is a transaction that the library would never make, on three keys in
// ascending order.
type oddity struct {
	name    string
	refused bool
	ops     func(a, b, c string) []op
}

// etcd means to refuse a transaction that writes a key twice (checkIntervals, in
// its v3rpc package). It overlooks a range with an open end, and a deletion in a
// nested transaction that comes after a put in another. Deletions may overlap.
var oddities = []oddity{
	{"open-ended delete", false, func(_, b, _ string) []op { return []op{deleteFrom(b)} }},
	{"delete, put", false, func(a, b, _ string) []op { return []op{deleteFrom(a), put(b)} }},
	{"put, delete", false, func(a, b, c string) []op { return []op{put(a), put(c), deleteFrom(b)} }},
	{"delete, put, delete", false, func(a, b, c string) []op { return []op{deleteFrom(a), put(c), put(a), deleteFrom(b)} }},
	{"nested put, delete", false, func(a, _, _ string) []op { return []op{then(put(a)), otherwise(then(deleteRange(a, "")))} }},
	{"nested delete, put", false, func(_, b, c string) []op { return []op{then(deleteFrom(b)), otherwise(put(c), get(c))} }},
	{"overlapping deletes", false, func(a, b, c string) []op {
		return []op{deleteRange(b, ""), deleteRange(a, c), then(deleteRange(b, c))}
	}},
	{"a put in each branch", false, func(a, b, _ string) []op { return []op{branch(false, []op{put(a), put(b)}, []op{put(a)})} }},
	{"ignored value", false, func(a, _, _ string) []op { return []op{putKeeping(a, true, false)} }},
	{"ignored lease", false, func(a, b, _ string) []op { return []op{putKeeping(a, false, true), putKeeping(b, true, true)} }},
	{"ignored value, delete", false, func(_, b, _ string) []op { return []op{putKeeping(b, true, true), deleteFrom(b)} }},
	{"two nested puts", true, func(a, _, _ string) []op { return []op{then(put(a)), otherwise(put(a))} }},
}

// refused reports whether etcd saw that a transaction writes a key twice.
func refused(err error) bool { return errors.Is(rpctypes.Error(err), rpctypes.ErrDuplicateKey) }

// put leaves the value to writeOdd.
func put(key string) op { return putKeeping(key, false, false) }

func putKeeping(key string, value, lease bool) op {
	req := &pb.PutRequest{Key: []byte(prefix + key), IgnoreValue: value, IgnoreLease: lease}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: req}}
}

// deleteRange deletes the keys from one up to another, or only the first if end is empty.
func deleteRange(key, end string) op {
	req := &pb.DeleteRangeRequest{Key: []byte(prefix + key)}
	if end != "" {
		req.RangeEnd = []byte(prefix + end)
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: req}}
}

// deleteFrom is what clientv3 sends for WithFromKey.
func deleteFrom(key string) op {
	o := deleteRange(key, "")
	o.GetRequestDeleteRange().RangeEnd = []byte{0}
	return o
}

func get(key string) op {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte(prefix + key)}}}
}

// branch returns a nested transaction that is known to succeed, or to fail. It
// compares with zero the version of a key that is never written.
func branch(succeeds bool, success, failure []op) op {
	test := &pb.Compare{Key: []byte("never"), Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{}}
	if succeeds {
		test.Result = pb.Compare_EQUAL
	}
	req := &pb.TxnRequest{Compare: []*pb.Compare{test}, Success: success, Failure: failure}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: req}}
}

func then(ops ...op) op      { return branch(true, ops, nil) }
func otherwise(ops ...op) op { return branch(false, nil, ops) }

// lastKeys returns three neighbours, mostly near the end, so that open-ended
// ranges leave the other workers some keys.
func (w *worker) lastKeys() (a, b, c string) {
	back := w.rand.IntN(3)
	if w.rand.IntN(10) == 0 {
		back = w.rand.IntN(len(keys) - 2)
	}
	last := keys[len(keys)-3-back:]
	return last[0], last[1], last[2]
}

// randomOps returns operations that are nested up to a depth. etcd may refuse them.
func (w *worker) randomOps(depth int) []op {
	ops := make([]op, 1+w.rand.IntN(3))
	for i := range ops {
		a, b, c := w.lastKeys()
		switch p := w.rand.IntN(8 + 2*min(depth, 1)); p {
		case 0:
			ops[i] = deleteFrom(c)
		case 1:
			ops[i] = deleteRange(b, "")
		case 2:
			ops[i] = deleteRange(a, c)
		case 3:
			ops[i] = putKeeping(w.key(), w.rand.IntN(2) == 0, w.rand.IntN(2) == 0)
		case 4, 5:
			ops[i] = put(c)
		case 6, 7:
			ops[i] = put(w.key())
		default:
			ops[i] = branch(p == 8, w.randomOps(depth-1), w.randomOps(depth-1))
		}
	}
	return ops
}

// writeOdd commits ops and a receipt in one transaction.
func (w *worker) writeOdd(ctx context.Context, conn *grpc.ClientConn, kind string, ops []op) error {
	value := w.value()
	parts := prepare(ops, []part{{key: receipt, value: value}}, w.value)
	ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(receipt), Value: []byte(value)}}})
	return w.attempt(kind, parts, func() (revision, error) {
		resp, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{Success: ops})
		return revision(resp.GetHeader().GetRevision()), err
	})
}

// prepare gives values to the puts that will run, and folds what ops will do into
// parts, one for each key.
func prepare(ops []op, parts []part, value func() string) []part {
	partOf := func(key string) (p *part, first bool) {
		if i := slices.IndexFunc(parts, func(p part) bool { return p.key == key }); i >= 0 {
			return &parts[i], false
		}
		parts = append(parts, part{key: key})
		return &parts[len(parts)-1], true
	}
	for _, o := range ops {
		switch req := o.Request.(type) {
		case *pb.RequestOp_RequestTxn:
			taken := req.RequestTxn.Failure
			if req.RequestTxn.Compare[0].Result == pb.Compare_EQUAL {
				taken = req.RequestTxn.Success
			}
			parts = prepare(taken, parts, value)
		case *pb.RequestOp_RequestDeleteRange:
			from, end := string(req.RequestDeleteRange.Key), string(req.RequestDeleteRange.RangeEnd)
			for _, key := range keys {
				if k := prefix + key; end == "" && k == from || k >= from && (end == "\x00" || k < end) {
					p, _ := partOf(key)
					*p = part{key: key, require: p.require}
				}
			}
		case *pb.RequestOp_RequestPut:
			put := req.RequestPut
			p, first := partOf(string(put.Key[len(prefix):]))
			if !first {
				// The key was deleted, since etcd refuses a second put. There is nothing
				// to keep, and etcd, which checks that before the deletion, would panic.
				p.recreates, put.IgnoreValue, put.IgnoreLease = true, false, false
			}
			if p.keepsValue, p.keepsSession = put.IgnoreValue, put.IgnoreLease; p.keepsValue || p.keepsSession {
				p.require = present
			}
			if !p.keepsValue {
				p.value = value()
				put.Value = []byte(p.value)
			}
		}
	}
	return parts
}
