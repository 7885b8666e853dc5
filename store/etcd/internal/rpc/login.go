package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

// loginEvery is how long a login that has not finished keeps others from starting.
const loginEvery = time.Second

// Invoke makes the attempt a at a unary call of method, and keeps such calls from
// all logging in at once.
//
// clientv3 logs in for each request whose token is refused, and each login costs
// etcd a bcrypt hash. When a token expires under many requests, only the first is
// left to do that. The others fail, and are tried again with the new token.
func (s *Client) Invoke(ctx context.Context, a *Attempt, method string, req, reply any) error {
	ctx, preventLogin := context.WithCancel(ctx)
	defer preventLogin()
	var login *time.Time // when this call began one
	var refused error
	err := s.Etcd.ActiveConnection().Invoke(ctx, method, req, reply, a.Options(grpc.OnFinish(func(err error) {
		if err == nil || login != nil || !tokenRefused(err) {
			return
		}
		other, now := s.login.Load(), time.Now()
		if (other == nil || now.Sub(*other) > loginEvery) && s.login.CompareAndSwap(other, &now) {
			login = &now
			return
		}
		refused = err
		preventLogin() // gRPC calls this before clientv3 sees the error
	}))...)
	if login != nil {
		s.login.CompareAndSwap(login, nil)
	}
	if refused != nil {
		return refused
	}
	return err
}
