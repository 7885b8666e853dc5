package rpc

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/metacache/metacache/store"
)

func (s *Client) status(ctx context.Context, a *Attempt) (*pb.StatusResponse, error) {
	return pb.NewMaintenanceClient(s.Etcd.ActiveConnection()).Status(ctx, &pb.StatusRequest{}, a.Options()...)
}

// CheckVersions refuses the cluster if any member that answers promptly is too
// old, since a watch may move to any.
func (s *Client) CheckVersions(ctx context.Context) error {
	if s.endpoints() == 1 {
		return nil // CheckVersion sees to the only member within reach
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	answers, _ := survey(ctx, s, s.status, func([]answer[*pb.StatusResponse]) bool { return false })
	for _, a := range answers {
		if a.err == nil && s.fromKnownCluster(a.conn, a.reply.Header) {
			if err := s.judgeVersion(a.reply.Version); err != nil {
				return fmt.Errorf("%s: %w", a.conn, err)
			}
		}
	}
	return nil
}

// CheckVersion refuses the given member, which serves a watch on conn, if its
// watches cannot be trusted. It never passes a member on the word of another.
func (s *Client) CheckVersion(ctx context.Context, conn *Conn, member uint64) error {
	for range maxDeclines {
		resp, err := Call(ctx, s, Request[*pb.StatusResponse]{Try: s.status, Hedge: true, Prefer: conn})
		if Is(err, rpctypes.ErrPermissionDenied) { // only servers that are new enough keep their status to root
			s.warnOld.Do(func() {
				s.Log.Warn("this etcd shows its version only to root; if it is before 3.6.9 it can serve stale reads, so upgrade")
			})
			return nil
		}
		if err != nil {
			return err
		}
		if err := s.judgeVersion(resp.Version); err != nil || member == 0 || resp.Header.GetMemberId() == member {
			return err
		}
	}
	return fmt.Errorf("%w: %s does not give its version", store.ErrUnavailable, conn)
}

func (s *Client) judgeVersion(version string) error {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return fmt.Errorf("the server's version is %q, and etcd 3.5.13 or later is required", version)
	}
	if slices.Compare(v, []int{3, 5, 13}) < 0 {
		return fmt.Errorf("etcd %s is too old: 3.5.13 or later is required, for watches that report their progress correctly", version)
	}
	for _, fixed := range [][]int{{3, 5, 28}, {3, 6, 9}} {
		if slices.Equal(v[:2], fixed[:2]) && v[2] < fixed[2] {
			s.warnOld.Do(func() {
				s.Log.Warn(fmt.Sprintf("this etcd can serve stale reads; upgrade to %d.%d.%d or later", fixed[0], fixed[1], fixed[2]), "version", version)
			})
		}
	}
	return nil
}
