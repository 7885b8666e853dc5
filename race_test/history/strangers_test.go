package history_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

// anchor is a key that is written once, under each cache's prefix. A cache knows its own
// store again by a durable key that both still have, and the workers delete all others.
const anchor = "0"

// dropAnchors writes the anchors, and has the checked history begin after them.
func (r *run) dropAnchors() {
	for _, key := range []string{prefix + anchor, claimsPrefix + anchor} {
		r.outside.persist("writing an anchor", func(ctx context.Context, conn *grpc.ClientConn) error {
			_, err := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte("anchor")})
			return err
		})
	}
	r.outside.record(&r.checker.truth)
	r.checker.base = r.checker.truth.head
}

func mirrorAnchor(ctx context.Context, t *testing.T, c *cache.Cache) *cache.Mirror[string] {
	m, err := cache.NewMirror(ctx, c, "", cache.String(), cache.WithKeyFilter(func(key string) bool { return key == anchor }))
	require.NoError(t, err)
	return m
}

// startEmptied starts an empty server with the cluster's ID, as if every member had lost its volume.
func (r *run) startEmptied() *member.Member {
	var id uint64
	r.outside.persist("asking for the cluster's ID", func(ctx context.Context, conn *grpc.ClientConn) error {
		status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		id = status.GetHeader().GetClusterId()
		return err
	})
	return r.startLoneServer(posingAs(id)...)
}

// startStranger starts another cluster, which has other values for the same keys.
func (r *run) startStranger() *member.Member {
	m := r.startLoneServer()
	for _, key := range append([]string{"theirs", anchor}, halves[0]...) {
		for _, p := range []string{prefix, claimsPrefix} {
			_, err := m.Server().Put(r.t.Context(), &pb.PutRequest{Key: []byte(p + key), Value: []byte("theirs")})
			require.NoError(r.t, err)
		}
	}
	return m
}

func (r *run) startLoneServer(opts ...grpc.ServerOption) *member.Member {
	m, err := member.New(member.Config{Dir: r.t.TempDir(), NoFsync: true, ServerOptions: opts})
	require.NoError(r.t, err)
	r.t.Cleanup(m.Close)
	require.NoError(r.t, m.Start(r.t.Context()))
	return m
}

// posingAs makes a server give another cluster ID. etcd derives the ID from the members'
// addresses, and those of the real cluster are in use.
func posingAs(id uint64) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			resp, err := handle(ctx, req)
			setCluster(resp, id)
			return resp, err
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(srv, posingStream{stream, id})
		}),
	}
}

type posingStream struct {
	grpc.ServerStream
	id uint64
}

func (s posingStream) SendMsg(resp any) error {
	setCluster(resp, s.id)
	return s.ServerStream.SendMsg(resp)
}

func setCluster(resp any, id uint64) {
	if r, ok := resp.(interface{ GetHeader() *pb.ResponseHeader }); ok && r.GetHeader() != nil {
		r.GetHeader().ClusterId = id
	}
}

// swapStore makes a fault that leads every cache to another server, and back once it has
// made up its mind about that server. The outside writers go on with the real cluster.
func swapStore(start func(*run) *member.Member) func(*run, *worker) func() {
	return func(r *run, w *worker) func() {
		other := start(r)
		before := other.Server().KV().Rev()
		r.swapped.Store(true)
		var restores []uint64
		for _, c := range r.caches() {
			restores = append(restores, c.Stats().Restores)
		}
		r.lead(func(int) string { return other.Endpoint() })
		return func() {
			defer other.Close()
			for i, c := range r.caches() {
				if s := r.awaitVerdict(c, restores[i]); !s.Refused {
					w.violations = append(w.violations, violated("P6", "a cache of %s took another store for its own", s.Prefix))
				}
			}
			r.lead(r.servers.endpoint)
			granted, err := other.Server().LeaseLeases(r.t.Context(), &pb.LeaseLeasesRequest{})
			require.NoError(r.t, err)
			if rev, leases := other.Server().KV().Rev(), granted.Leases; rev != before || len(leases) > 0 {
				w.violations = append(w.violations, violated("P7", "another store got %d commits and %d leases", rev-before, len(leases)))
			}
			r.awaitRecovery()
		}
	}
}

func (r *run) caches() (all []*cache.Cache) {
	for _, n := range r.nodes {
		all = append(all, n.cache, n.claimant.cache)
	}
	return all
}

// lead drops every link's connections, and gives it a new target.
func (r *run) lead(target func(member int) string) {
	for _, n := range r.nodes {
		for i, p := range n.links {
			p.Switch(target(i))
		}
	}
}

// awaitVerdict waits until c, which had counted so many restores, refuses its store or has loaded it.
func (r *run) awaitVerdict(c *cache.Cache, restores uint64) cache.Stats {
	return r.await(c, "notices the other store", func(s cache.Stats) bool {
		return s.Refused || s.Restores > restores && s.Err == nil && !s.Reloading
	})
}

// awaitRecovery waits until each cache has accepted its own store, and has then had itself
// confirmed. If that took longer than the staleness bound, as on a busy machine, it is rightly stale.
func (r *run) awaitRecovery() {
	for _, c := range r.caches() {
		r.await(c, "accepts its own store", func(s cache.Stats) bool { return !s.Refused && !s.Reloading })
	}
	accepted := time.Now()
	for _, c := range r.caches() {
		r.await(c, "is confirmed", func(s cache.Stats) bool {
			return s.Confirmed.After(accepted) && (s.Err == nil || time.Since(s.Confirmed) >= staleness)
		})
	}
}

func (r *run) await(c *cache.Cache, what string, done func(cache.Stats) bool) cache.Stats {
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		s := c.Stats()
		if done(s) {
			return s
		}
		require.Less(r.t, time.Since(began), patience, "waiting until node %d's cache %s: %+v", slices.Index(r.caches(), c)/2, what, s)
	}
}

// checkDeletion requires that somebody had deleted the version that a subscriber was told is gone.
func (c *checker) checkDeletion(f feed, d delivery) {
	if d.kind != cache.Deleted || d.old == (version{}) { // a map may not have held the key
		return
	}
	if d.rev <= d.old.modified || c.truth.at(d.key, d.rev).created == d.old.created {
		c.report("P10", "%s: a deletion that nobody made: %+v", f.name, d)
	}
}

func TestCheckerFindsADeletionThatNobodyMade(t *testing.T) {
	for rev, made := range map[revision]bool{1: false, 3: false, 4: true, 5: true} {
		c, _ := sample(t)
		c.checkDeletion(feed{}, delivery{kind: cache.Deleted, key: "x", old: x2, rev: rev})
		require.Equal(t, made, len(c.found) == 0, "at %d", rev)
	}
}
