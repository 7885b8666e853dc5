package history_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/internal/testutil/etcdbin"
	"github.com/metacache/metacache/internal/testutil/testmain"
)

const members = 3

// servers are the members of a cluster. Each fault returns what ends it.
type servers interface {
	endpoint(i int) string
	kill(i int) (heal func())
	freeze(i int) (heal func())
	isolate(i int) (heal func())
}

func startServers(t *testing.T) servers {
	testmain.NeedServer(t)
	if binary := etcdbin.Path(); binary != "" {
		return processes{t, etcdbin.StartCluster(t, binary, members)}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := member.StartCluster(ctx, members, member.Config{Dir: t.TempDir(), NoFsync: true, Tune: func(cfg *embed.Config) {
		cfg.TickMs, cfg.ElectionMs = 30, 300
		cfg.SnapshotCount = 1000 // the raft log is on the heap that must stay flat
	}})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return embedded{t, c}
}

// embedded members run in this process.
type embedded struct {
	t       *testing.T
	cluster member.Cluster
}

func (e embedded) endpoint(i int) string { return e.cluster[i].Endpoint() }

func (e embedded) kill(i int) func() {
	e.cluster[i].Stop()
	return func() {
		ctx, cancel := context.WithTimeout(e.t.Context(), patience)
		defer cancel()
		require.NoError(e.t, e.cluster[i].Start(ctx))
	}
}

// freeze cannot stop goroutines, so it silences the member towards its peers.
// The caller does the same towards the caches.
func (e embedded) freeze(i int) func() { return e.isolate(i) }

func (e embedded) isolate(i int) func() {
	one, others := e.cluster[i].Server(), []int{(i + 1) % members, (i + 2) % members}
	for _, j := range others {
		other := e.cluster[j].Server()
		one.CutPeer(other.MemberID())
		other.CutPeer(one.MemberID())
	}
	return func() {
		for _, j := range others {
			other := e.cluster[j].Server()
			one.MendPeer(other.MemberID())
			other.MendPeer(one.MemberID())
		}
	}
}

// processes run an etcd binary.
type processes struct {
	t       *testing.T
	members []*etcdbin.Process
}

func (p processes) endpoint(i int) string { return p.members[i].Endpoint() }

func (p processes) kill(i int) func() {
	p.members[i].Kill()
	return func() {
		p.members[i].Start()
		require.NoError(p.t, p.members[i].Await())
	}
}

func (p processes) freeze(i int) func() {
	p.members[i].Freeze()
	return func() { p.members[i].Thaw() }
}

// isolate has no hold on the links between processes, so it freezes the peers.
func (p processes) isolate(i int) func() {
	a, b := p.freeze((i+1)%members), p.freeze((i+2)%members)
	return func() { a(); b() }
}
