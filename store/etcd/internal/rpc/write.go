package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/protoadapt"

	"github.com/metacache/metacache/store"
)

// errInDoubt ends the call of a write that may have been applied.
var errInDoubt = errors.New("write is in doubt")

// Write sends req with the given method of etcd's key-value service, until etcd may
// have applied it, and then never again.
func Write[Req protoadapt.MessageV1, Resp Reply](ctx context.Context, s *Client, send func(pb.KVClient, context.Context, Req, ...grpc.CallOption) (Resp, error), req Req) (none Resp, _ error) {
	w := &write{req: req}
	resp, err := Call(ctx, s, Request[Resp]{write: true, Changes: true, Try: func(ctx context.Context, a *Attempt) (none Resp, _ error) {
		w.ctx, w.attempt = ctx, a
		resp, err := send(s.KV(), ctx, req, a.Options(grpc.Peer(&w.to), grpc.OnFinish(w.transmitted))...)
		if err != nil && w.mayBeApplied {
			if w.cause == nil && ctx.Err() == nil {
				w.cause = err
			}
			a.declined = false
			return none, errInDoubt
		}
		return resp, err
	}})
	if err == nil || !w.mayBeApplied || errors.Is(err, store.ErrUnknownOutcome) {
		return resp, err
	}
	switch deadline, bounded := ctx.Deadline(); {
	case bounded && !time.Now().Before(deadline): // the server may notice before ctx does
		err = context.DeadlineExceeded
	case ctx.Err() != nil:
		err = ctx.Err()
	case s.Closed(): // not ErrClosed, which callers take to mean that nothing was sent
		err = errors.New("the client was closed")
	case w.cause != nil:
		err = rpctypes.Error(w.cause)
	default:
		err = fmt.Errorf("no reply within %v", s.Timeout)
	}
	return none, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
}

// A write keeps track of whether a request may have been applied.
type write struct {
	req     protoadapt.MessageV1
	ctx     context.Context // the call's
	attempt *Attempt
	to      peer.Peer // set only if the last transmission got a stream to travel on

	mayBeApplied bool
	cause        error // why the reply is missing, unless it is that the call ended
}

// transmitted is called by gRPC at the end of each transmission of the request.
//
// The connection's interceptors, which cannot be bypassed, may send a request again:
// clientv3's does if the server answers DeadlineExceeded or Canceled. This runs before
// they see the outcome, and has the attempt decline every connection from then on. A
// transmission that was refused for its token is left to clientv3, which logs in and resends.
func (w *write) transmitted(err error) {
	sent := w.to.Addr != nil
	w.to = peer.Peer{}
	if !sent || w.mayBeApplied || err != nil && Definite(err, w.req) {
		return
	}
	w.mayBeApplied = true  // even after a success, since an interceptor may lose the reply
	w.attempt.spent = true // safeguard: write-is-sent-once
	if w.ctx.Err() == nil {
		w.cause = err
	}
}
