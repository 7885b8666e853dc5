package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/metacache/metacache/store"
)

// errInDoubt ends the call of a write that may have been applied.
var errInDoubt = errors.New("write is in doubt")

// Write sends req with the given method of a gRPC client, until etcd may have
// applied it, and then never again.
func Write[Req any, Resp Reply](ctx context.Context, s *Client, send func(context.Context, *Req, ...grpc.CallOption) (Resp, error), req *Req) (none Resp, _ error) {
	w, cluster := new(write), s.Cluster()
	resp, err := Call(ctx, s, Request[Resp]{write: true, KnownCluster: true, Try: func(ctx context.Context, a *Attempt) (none Resp, _ error) {
		if cluster != 0 && cluster != s.Cluster() { // its guards and leases were meant for the old one
			return none, Replaced(cluster, s.Cluster())
		}
		w.ctx, w.attempt = ctx, a
		resp, err := send(ctx, req, a.Options(grpc.Peer(&w.to), grpc.OnFinish(w.transmitted))...)
		if err != nil && w.mayBeApplied {
			if w.cause == nil && ctx.Err() == nil {
				w.cause = err
			}
			a.verdict = accepted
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
	ctx     context.Context // the call's
	attempt *Attempt
	to      peer.Peer // set only if the last transmission got a stream to travel on

	mayBeApplied bool
	cause        error // why the reply is missing, unless it is that the call ended
}

// transmitted is called by gRPC at the end of each transmission of the request.
//
// The connection's interceptor, which cannot be bypassed, sends a request again
// if the server answers DeadlineExceeded or Canceled, unless the context has
// ended. This runs before the interceptor sees the error, so this is where the
// call is ended. A transmission that was refused for its token is left to the
// interceptor, which logs in and resends.
func (w *write) transmitted(err error) {
	sent := w.to.Addr != nil
	w.to = peer.Peer{}
	switch {
	case !sent || w.mayBeApplied:
	case err == nil:
		w.mayBeApplied = true // should an interceptor lose the reply
	case !Definite(err):
		if w.mayBeApplied = true; w.ctx.Err() == nil {
			w.cause = err
		}
		w.attempt.endCall() // safeguard: write-is-sent-once
	}
}
