package rpc

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/metacache/metacache/store"
)

// CheckVersions refuses the cluster if a member that answers is too old for a watch.
// It waits for the member behind conn, which serves one, and never passes it on the word
// of another. With all set, it gives the others time too, since the watch may move to any.
func (s *Client) CheckVersions(ctx context.Context, conn *Conn, all bool) error {
	ctx, cancel := context.WithTimeout(s.ForLogin(ctx), s.Timeout)
	defer cancel()
	answers, _ := survey(ctx, s, func(ctx context.Context, a *Attempt) (*pb.StatusResponse, error) {
		return pb.NewMaintenanceClient(s.Channel()).Status(ctx, &pb.StatusRequest{}, a.Options()...)
	}, func(answers []answer[*pb.StatusResponse]) bool { return !all && answered(answers, conn) })
	for _, a := range answers {
		var err error
		switch {
		case Is(a.err, rpctypes.ErrPermissionDenied):
			// Some releases from 3.5.28 on keep their status to root. All are new enough, and
			// nothing tells those that deserve a warning from those that do not.
		case a.err != nil && (a.conn == conn || a.conn == nil):
			err = Refusal(a.err)
		case a.err == nil && clusterOf(a.reply.Header) == s.History().cluster.Load():
			err = s.judgeVersion(a.reply.Version)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", a.conn, err)
		}
	}
	if !answered(answers, conn) {
		s.Avoid(conn)
		return fmt.Errorf("%w: %s does not give its version", store.ErrUnavailable, conn)
	}
	return nil
}

// CheckGRPC refuses a gRPC that is older than go.mod asks for, as a replace directive can
// make it. [Write] relies on grpc.Peer being set before grpc.OnFinish is called. Old
// versions do the reverse, and a write would be sent twice or reported as not applied.
func CheckGRPC(version string) error {
	const leastMinor = 83
	var minor int
	_, err := fmt.Sscanf(version, "1.%d", &minor)
	if err == nil && minor < leastMinor {
		return fmt.Errorf("gRPC %s is too old: 1.%d or later is required, to send each write at most once; "+
			"remove the replace directive for google.golang.org/grpc from go.mod", version, leastMinor)
	}
	return nil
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
