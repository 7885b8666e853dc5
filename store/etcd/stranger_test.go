package etcd_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

var grant = store.LeaseRequest{Op: store.Grant, TTL: time.Hour}

// strangers start servers that do not continue a history of a few revisions.
var strangers = map[string]func(*testing.T) *member.Member{
	"emptied":         func(t *testing.T) *member.Member { return serve(t) },
	"another cluster": func(t *testing.T) *member.Member { return serveForeign(t, 10) },
	"emptied, and busy since": func(t *testing.T) *member.Member {
		m := serve(t)
		play(t, direct(t, m), ". . . . . . . . .")
		return m
	},
}

func requireKeptBack(t *testing.T, s store.Store) {
	t.Helper()
	_, commitErr := s.Commit(t.Context(), putTxn("p/lost", ""))
	_, grantErr := s.Lease(t.Context(), grant)
	for _, err := range []error{commitErr, grantErr} {
		require.ErrorIs(t, err, store.ErrRestored)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}
}

func TestW11_NothingIsWrittenToAStrangerUntilTheWatchesAreClosed(t *testing.T) {
	t.Parallel()
	for name, serveStranger := range strangers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home, stranger := serve(t), serveStranger(t)
			before, p := stranger.Server().KV().Rev(), link(t, home)
			client := dial(t, p.Addr())
			s := etcd.New(client)
			caches, plain := verifying(t, s), watch(t, s)
			requireEvents(t, caches, put(t, s, "p/a", ""), "p/a")

			p.Switch(stranger.Endpoint())
			awaitMembers(t, client, 1)
			requireKeptBack(t, s) // nobody is reading the watches, so the write finds out first
			for _, w := range []store.Watcher{plain, caches} {
				_, err := w.Next()
				require.ErrorIs(t, err, store.ErrRestored)
				requireKeptBack(t, s)
			}
			require.Equal(t, before, stranger.Server().KV().Rev())
			leases, err := client.Leases(t.Context())
			require.NoError(t, err)
			require.Empty(t, leases.Leases)

			caches.Close()
			require.EqualValues(t, before+1, put(t, s, "p/new", ""), "the program has accepted the stranger")
		})
	}
}

func TestW11_AStoreWithNoWatchGoesOnAndComesBack(t *testing.T) {
	t.Parallel()
	for name, serveStranger := range strangers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home, stranger := serve(t), serveStranger(t)
			p := link(t, home)
			client := dial(t, p.Addr())
			s := etcd.New(client)
			put(t, s, "p/a", "")
			_, err := readKeys(t.Context(), s, prefix)
			require.NoError(t, err)

			p.Switch(stranger.Endpoint())
			awaitMembers(t, client, 1)
			_, err = s.Commit(t.Context(), putTxn("p/lost", ""))
			require.ErrorIs(t, err, store.ErrRestored, "it began before the store knew")
			put(t, s, "p/b", "")

			p.Switch(home.Endpoint())
			keys, err := readKeys(t.Context(), s, prefix)
			require.NoError(t, err)
			require.Equal(t, []string{"p/a"}, keys)
			w := verifying(t, s)
			requireEvents(t, w, put(t, s, "p/c", ""), "p/c")
		})
	}
}

// A cache that refuses a stranger keeps looking for its keys there, at the revision where its
// watch began. If the old cluster returned just then, it would load that one's distant past.
func TestW11_AStrangersRevisionIsNotReadFromTheOldCluster(t *testing.T) {
	t.Parallel()
	home, stranger := serve(t), serveForeign(t, 2)
	play(t, direct(t, home), "a=1 b=1 c=1")
	p := link(t, stranger)
	s := etcd.New(dial(t, p.Addr()))
	w := verifying(t, s)
	readPast := func() (last error) {
		for _, err := range s.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{prefix}, Revision: 2}) {
			last = err
		}
		return last
	}
	require.NoError(t, readPast())

	p.Switch(home.Endpoint())
	require.ErrorIs(t, readPast(), store.ErrRestored)
	w.Close()
	require.NoError(t, readPast())
}

func TestW11_AReadThatMeetsAnEmptiedStoreHalfwaySaysSo(t *testing.T) {
	t.Parallel()
	home, emptied := serve(t), serve(t)
	play(t, direct(t, home), "a=1 b=1")
	p := link(t, home)
	var err error
	for _, err = range etcd.New(dial(t, p.Addr())).Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Key: "p/a", Prefix: true}, {Key: "p/b", Prefix: true}}}) {
		p.Switch(emptied.Endpoint())
	}
	require.ErrorIs(t, err, store.ErrRestored)
}

func TestW11_AnEmptiedEndpointIsNotUsedWhileAnotherHasTheData(t *testing.T) {
	t.Parallel()
	home, emptied := serve(t), serve(t) // with one cluster ID
	good, bad := link(t, home), link(t, home)
	var log logBuffer
	client := connected(t, good.Addr(), bad.Addr())
	s := etcd.New(client, log.option(), etcd.WithTimeout(patience))
	w := verifying(t, s)
	requireEvents(t, w, put(t, s, "p/a", ""), "p/a")

	bad.Switch(emptied.Endpoint())
	for reached := false; !reached; {
		resp, err := client.Get(t.Context(), "k")
		require.NoError(t, err)
		reached = resp.Header.Revision == 1
	}
	write := func() { requireEvents(t, w, put(t, s, "p/b", ""), "p/b") }
	callUntilLogged(t, &log, "lacks revision", write)
	for range 4 {
		write()
	}
	require.EqualValues(t, 1, emptied.Server().KV().Rev())
}

// Both servers number their leases from 1, as etcd does from the time at which it
// started if that is the same again.
func TestX7_ALeaseIDIsNotGivenAgainAfterARestore(t *testing.T) {
	t.Parallel()
	inOrder := func() grpc.ServerOption {
		var last atomic.Int64
		return onUnary("/etcdserverpb.Lease/LeaseGrant", func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
			if r := req.(*pb.LeaseGrantRequest); r.ID == 0 {
				r.ID = last.Add(1)
			}
			return handle(ctx, req)
		})
	}
	lost, err := direct(t, serve(t, inOrder())).Lease(t.Context(), grant)
	require.NoError(t, err)
	restored := direct(t, serve(t, inOrder()))
	_, err = restored.Lease(t.Context(), grant)
	require.NoError(t, err)
	_, err = restored.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lost.ID})
	require.ErrorIs(t, err, store.ErrLeaseNotFound)
}
