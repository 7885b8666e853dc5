package rpc

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// CheckVersion refuses a server whose watches cannot be trusted. It asks the
// members in turn until it reaches the given one, which serves the watch.
func (s *Client) CheckVersion(ctx context.Context, member uint64) error {
	client := pb.NewMaintenanceClient(s.Etcd.ActiveConnection())
	for range 2 * len(s.Etcd.Endpoints()) {
		resp, err := Call(ctx, s, Request[*pb.StatusResponse]{
			Hedge: true,
			Try: func(ctx context.Context, a *Attempt) (*pb.StatusResponse, error) {
				return client.Status(ctx, &pb.StatusRequest{}, a.Options()...)
			},
		})
		if errors.Is(err, rpctypes.ErrPermissionDenied) {
			return nil // only servers that are new enough keep their status to root
		}
		if err != nil {
			return err
		}
		if err := s.judgeVersion(resp.Version); err != nil || resp.Header.GetMemberId() == member {
			return err
		}
	}
	return nil
}

func (s *Client) judgeVersion(version string) error {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return fmt.Errorf("the server's version is %q, and etcd 3.5.13 or later is required", version)
	}
	switch {
	case slices.Compare(v, []int{3, 5, 13}) < 0:
		return fmt.Errorf("etcd %s is too old: 3.5.13 or later is required, for watches that report their progress correctly", version)
	case slices.Compare(v, []int{3, 5, 28}) < 0:
		s.warnOld.Do(func() {
			s.Log.Warn("this etcd can serve stale reads; upgrade to 3.5.28 or later", "version", version)
		})
	}
	return nil
}
