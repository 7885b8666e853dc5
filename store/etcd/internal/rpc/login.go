package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

const (
	authenticateMethod = "/etcdserverpb.Auth/Authenticate"
	// loginMethod names a stream that is opened only to make clientv3 log in. It is never sent.
	loginMethod = "/metacache/LogIn"
)

var (
	errLoggedIn       = errors.New("logged in")
	errLoginPrevented = errors.New("another request logs in")
)

// NewEtcdClient is [clientv3.New], but does not fail if it has a password and
// the cluster is down. The client then logs in before its first request.
func NewEtcdClient(cfg clientv3.Config) (*clientv3.Client, error) {
	if cfg.Username == "" || cfg.Password == "" {
		return clientv3.New(cfg)
	}
	l := &firstLogin{endpoints: len(cfg.Endpoints), turn: make(chan struct{}, 1)}
	cfg.DialOptions = append([]grpc.DialOption{
		grpc.WithChainUnaryInterceptor(l.unary),
		grpc.WithChainStreamInterceptor(l.stream),
	}, cfg.DialOptions...)
	client, err := clientv3.New(cfg)
	if err != nil {
		return nil, err
	}
	if err := client.Ctx().Err(); err != nil && l.owed.Load() { // it was cfg.Context that cut the login short
		client.Close()
		return nil, err
	}
	l.built.Store(true)
	return client, nil
}

// A firstLogin puts off the login that clientv3.New makes, if the cluster is
// down. Its interceptors run between clientv3's own and the network, so they also
// hide from clientv3 the refusals for which [Client.Invoke] wants no login.
//
// clientv3 would also log in by itself once etcd refused a request for having no
// token. That is not enough: if the client has a certificate too, etcd does not
// refuse the request, but runs it as the user that the certificate names.
type firstLogin struct {
	endpoints int
	built     atomic.Bool   // clientv3.New has returned
	owed      atomic.Bool   // the login was put off, and has not been made since
	turn      chan struct{} // full while a request makes the login for all that wait
}

func (l *firstLogin) unary(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) (failure error) {
	if s, ok := ctx.Value(clientKey{}).(*Client); ok && method == authenticateMethod {
		conn = s.Channel() // clientv3 would use its own, even if the store has had to leave that
		defer func() {
			if failure == nil {
				s.logins.Add(1)
			}
		}()
	}
	switch {
	case method == authenticateMethod && !l.built.Load():
		// A member with no leader refuses at once, and gRPC gives the next try to another.
		ctx, opts = clientv3.WithRequireLeader(ctx), append(opts, grpc.WaitForReady(false))
		for range l.endpoints {
			err := invoke(ctx, method, req, reply, conn, opts...)
			if err == nil || !clusterTrouble(err) {
				return err
			}
		}
		l.owed.Store(true)
		return nil // clientv3 takes the empty reply for an empty token
	case !l.owed.Load():
	case method == authenticateMethod:
		err := invoke(ctx, method, req, reply, conn, opts...)
		if err != nil && ctx.Err() != nil && saysWhyUnconnected(err) {
			// clientv3 would replace gRPC's error, and the reason in it, with the context's.
			return fmt.Errorf("%w: %s", ctx.Err(), status.Convert(err).Message())
		}
		return err
	default:
		if err := l.logIn(ctx, conn); err != nil {
			return err
		}
	}
	err := invoke(ctx, method, req, reply, conn, opts...)
	if err != nil && errors.Is(context.Cause(ctx), errLoginPrevented) {
		// If clientv3 3.5 saw the refusal, it would drop its token, which may be the new one.
		return status.FromContextError(ctx.Err()).Err()
	}
	return err
}

// logIn makes the login that is owed. clientv3 has no method for that, but it
// logs in whenever a stream is opened.
func (l *firstLogin) logIn(ctx context.Context, conn *grpc.ClientConn) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	if !l.owed.Load() {
		return nil
	}
	_, err := conn.NewStream(ctx, new(grpc.StreamDesc), loginMethod)
	if !errors.Is(err, errLoggedIn) {
		return err
	}
	return nil
}

// stream is reached only after clientv3 has logged in and stored the token.
func (l *firstLogin) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	l.owed.Store(false)
	if method == loginMethod {
		return nil, errLoggedIn
	}
	return open(ctx, desc, conn, method, opts...)
}

// clientKey finds the Client in the context of a login that is made for one of its requests.
type clientKey struct{}

// ForLogin prepares the context of a request for the login that clientv3 may make
// first, with that context and none of the request's options.
func (s *Client) ForLogin(ctx context.Context) context.Context {
	if s.Etcd.Username == "" {
		return ctx
	}
	return context.WithValue(clientv3.WithRequireLeader(ctx), clientKey{}, s)
}

// loginEvery is how long a login that has not finished keeps others from starting.
const loginEvery = time.Second

// Invoke makes the attempt a at a unary call of method, and keeps such calls from
// all logging in at once.
//
// clientv3 logs in for each request whose token is refused, and each login costs
// etcd a bcrypt hash. When a token expires under many requests, only the first is
// left to do that. The others fail, and are tried again with the new token. On a client
// from NewEtcdClient, that includes one whose refusal arrives after the login.
func (s *Client) Invoke(ctx context.Context, a *Attempt, method string, req, reply any) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var login *time.Time // when this call began one
	var refused error
	loginsBefore := s.logins.Load()
	err := s.Channel().Invoke(ctx, method, req, reply, a.Options(grpc.OnFinish(func(err error) {
		if err == nil || login != nil || !tokenRefused(err) {
			return
		}
		other, now := s.login.Load(), time.Now()
		first := false
		hadNewestToken := s.logins.Load() == loginsBefore // safeguard: late-refusal-needs-no-login
		if hadNewestToken && (other == nil || now.Sub(*other) > loginEvery) {
			first = s.login.CompareAndSwap(other, &now)
		}
		if first {
			login = &now
			return
		}
		refused = err
		cancel(errLoginPrevented) // gRPC calls this before clientv3 sees the error
	}))...)
	if login != nil {
		s.login.CompareAndSwap(login, nil)
	}
	if refused != nil {
		return refused
	}
	return err
}
