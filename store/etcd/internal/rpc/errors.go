package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/metacache/metacache/store"
)

// errOnlyForeign is transient: the cluster may come back, or the last endpoint may leave it.
var errOnlyForeign = errors.New("no endpoint that answers leads to the known cluster")

// Is reports whether err is one of etcd's errors, as gRPC or clientv3 gives it.
func Is(err error, targets ...error) bool {
	err = rpctypes.Error(err)
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// oversized reports whether gRPC, at either end, refused a message for its size.
func oversized(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// RefusedSize returns the size of the reply that gRPC refused with err, or zero
// if err is anything else.
func RefusedSize(err error) (size int) {
	if oversized(err) {
		_, sizes, _ := strings.Cut(err.Error(), "larger than max (")
		if _, err := fmt.Sscanf(sizes, "%d", &size); err != nil {
			return math.MaxInt32
		}
	}
	return size
}

// saysWhyUnconnected reports whether err, though caused by the end of a context,
// also holds the reason that gRPC cannot connect.
func saysWhyUnconnected(err error) bool { return strings.Contains(err.Error(), "balancer error") }

// unsupported reports whether the server lacks part of etcd's API. The texts are kine's.
func unsupported(err error) bool {
	st, _ := status.FromError(err)
	switch st.Code() {
	case codes.Unimplemented:
		return true
	case codes.InvalidArgument:
		return strings.HasPrefix(st.Message(), "etcdserver: unsupported ")
	}
	return strings.HasPrefix(st.Message(), "lease ") && strings.HasSuffix(st.Message(), " is not supported")
}

// tokenRefused reports whether the request lacked a valid auth token.
func tokenRefused(err error) bool {
	return Is(err, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty)
}

// refusedForNow reports whether a member declined to look at a request for now.
func refusedForNow(err error) bool {
	switch rpctypes.ErrorDesc(err) {
	case "etcdserver: rpc not supported for learner": // its constant has different names in different clients
		return true
	case "raft proposal dropped": // before it entered the log, as while leadership is handed over
		return true
	}
	return Is(err, rpctypes.ErrNoLeader, rpctypes.ErrTooManyRequests, rpctypes.ErrNotCapable)
}

// Definite reports whether err proves that req, a write, was not applied. The list
// is closed: "database space exceeded", for one, can follow an applied write.
func Definite(err error, req protoadapt.MessageV1) bool {
	if status.Code(err) == codes.Unimplemented { // gRPC also says so of a reply that it cannot decompress
		return strings.HasPrefix(status.Convert(err).Message(), "unknown ") // service or method
	}
	return tokenRefused(err) || refusedForNow(err) || unsupported(err) || requestOversized(err, req) ||
		Is(err, rpctypes.ErrRequestTooLarge, rpctypes.ErrTooManyOps, rpctypes.ErrDuplicateKey,
			rpctypes.ErrLeaseNotFound, rpctypes.ErrPermissionDenied)
}

// requestOversized reports whether gRPC refused req for its size, and not the reply to it.
//
// A client that refuses a reply uses the same words as a server that refuses a request, so
// the size has to tell. A small reply may be as long as its request by chance, but etcd's
// gRPC server refuses no small request.
func requestOversized(err error, req protoadapt.MessageV1) bool {
	const leastServerLimit = 512 << 10 // what etcd adds to --max-request-bytes
	if !oversized(err) {
		return false
	}
	text, size := status.Convert(err).Message(), RefusedSize(err)
	return strings.HasPrefix(text, "trying to send") || // a server's words begin with "grpc: "
		strings.HasPrefix(text, "grpc: received message") && size > leastServerLimit && size == proto.Size(protoadapt.MessageV2Of(req))
}

// Transient reports whether the same request may yet succeed.
func (s *Client) Transient(err error) bool {
	switch {
	case Is(err, rpctypes.ErrAuthOldRevision): // some user or role changed meanwhile
		return true
	case Is(err, rpctypes.ErrLeaseExist): // clientv3 has sent a grant twice; the next has another ID
		return true
	case tokenRefused(err):
		return s.Etcd.Username != "" // the client logs in again
	}
	return clusterTrouble(err)
}

// clusterTrouble reports whether err says that the cluster cannot serve now,
// rather than that it refuses the request.
func clusterTrouble(err error) bool {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, errOnlyForeign), refusedForNow(err):
		return true
	case unsupported(err):
		return false
	}
	var code codes.Code
	if e, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = e.Code()
	} else if st, ok := status.FromError(err); ok {
		code = st.Code()
	}
	switch code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.Aborted, codes.Internal, codes.Unknown:
		return true
	}
	return false
}

// Refusal makes an answer from etcd match the contract's error for it.
func Refusal(err error) error {
	var kind error
	switch {
	case errors.Is(err, store.ErrCompacted), errors.Is(err, store.ErrTooLarge): // translated already
		return err
	case Is(err, rpctypes.ErrCompacted):
		kind = store.ErrCompacted
	case Is(err, rpctypes.ErrFutureRev):
		kind = store.ErrFutureRevision
	case Is(err, rpctypes.ErrLeaseNotFound):
		kind = store.ErrLeaseNotFound
	case Is(err, rpctypes.ErrRequestTooLarge, rpctypes.ErrTooManyOps, rpctypes.ErrLeaseTTLTooLarge), oversized(err):
		kind = store.ErrTooLarge
	case unsupported(err):
		return fmt.Errorf("the server lacks part of etcd's API, as kine and other look-alikes do; use etcd 3.5.13 or later: %w", err)
	default:
		return rpctypes.Error(err)
	}
	return fmt.Errorf("%w: %w", kind, rpctypes.Error(err))
}

// Unanswered is the error of a call that gave up. cause is the last failure
// seen, or nil.
func (s *Client) Unanswered(ctx context.Context, cause error) error {
	kind := ctx.Err()
	switch {
	case kind != nil:
	case s.Closed():
		return fmt.Errorf("the client is %w", store.ErrClosed)
	default:
		kind = store.ErrUnavailable
	}
	endpoints := strings.Join(s.Etcd.Endpoints(), ", ")
	if cause == nil {
		return fmt.Errorf("%w: no answer from %s", kind, endpoints)
	}
	return fmt.Errorf("%w: no answer from %s: %s", kind, endpoints, rpctypes.ErrorDesc(cause))
}
