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

// A unary is a unary method of a gRPC client.
type unary[Req, Resp any] func(context.Context, *Req, ...grpc.CallOption) (*Resp, error)

// Write sends req until etcd may have applied it, and then never again.
func Write[Req, Resp any](ctx context.Context, s *Client, send unary[Req, Resp], req *Req) (*Resp, error) {
	var doubt error
	resp, err := Call(ctx, s, Request[*Resp]{FinishAttempt: true, Try: func(ctx context.Context, a *Attempt) (*Resp, error) {
		resp, inDoubt, err := sendOnce(ctx, a, send, req)
		if !inDoubt {
			return resp, err
		}
		doubt, a.Declined = err, false
		return nil, errInDoubt
	}})
	deadline, bounded := ctx.Deadline()
	switch {
	case doubt == nil:
		return resp, err
	case bounded && !time.Now().Before(deadline): // the server may notice before ctx does
		return nil, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, context.DeadlineExceeded)
	case errors.Is(err, errInDoubt):
		return nil, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, rpctypes.Error(doubt))
	case errors.Is(err, store.ErrUnavailable):
		return nil, fmt.Errorf("%w: no reply within %v", store.ErrUnknownOutcome, s.Timeout)
	case errors.Is(err, store.ErrClosed): // which callers take to mean that nothing was sent
		return nil, fmt.Errorf("%w: the client was closed", store.ErrUnknownOutcome)
	}
	return nil, fmt.Errorf("%w: %w", store.ErrUnknownOutcome, err)
}

// sendOnce makes one attempt at req. If that fails, inDoubt reports whether
// req may have been applied.
//
// The connection's interceptor, which cannot be bypassed, sends a request again
// if the server answers DeadlineExceeded or Canceled, unless the context has
// ended. gRPC reports the end of each transmission before the interceptor sees
// it, so that is where the context is ended. A transmission that was refused
// for its token is left to the interceptor, which logs in and resends.
func sendOnce[Req, Resp any](ctx context.Context, a *Attempt, send unary[Req, Resp], req *Req) (resp *Resp, inDoubt bool, err error) {
	ctx, forbidResend := context.WithCancel(ctx)
	defer forbidResend()
	var to peer.Peer // set only if the transmission got a stream to travel on
	var doubt error
	finished := func(err error) {
		sent := to.Addr != nil
		to = peer.Peer{}
		switch {
		case !sent || inDoubt:
		case err == nil:
			inDoubt = true // should an interceptor lose the reply
		case !Definite(err):
			inDoubt, doubt = true, err
			forbidResend()
		}
	}
	resp, err = send(ctx, req, a.Options(grpc.Peer(&to), grpc.OnFinish(finished))...)
	switch {
	case err == nil:
		return resp, false, nil
	case doubt != nil:
		return nil, true, doubt
	}
	return nil, inDoubt, err
}
