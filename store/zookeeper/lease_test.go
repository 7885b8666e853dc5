package zookeeper_test

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// dialApart returns a client of one server. All its connections pass through front, and
// only its first link through link.
func dialApart(t *testing.T, direct zookeeper.Config) (c client, front, link *proxy.Proxy) {
	t.Helper()
	cfg, inner := viaProxies(t, direct)
	cfg, outer := viaProxies(t, cfg)
	c = dial(t, cfg)
	c.holds()
	outer[0].Redirect(direct.Servers[0])
	return c, outer[0], inner[0]
}

// A leaseholder has a server to itself, and a backup that has its lease and lacks its last write.
type leaseholder struct {
	client
	front, link *proxy.Proxy
	server      *zkserver.Member
	lease       store.LeaseID
	backup      string
}

func newLeaseholder(t *testing.T, server *zkserver.Member) leaseholder {
	h := leaseholder{server: server, backup: t.TempDir()}
	h.client, h.front, h.link = dialApart(t, zookeeper.Config{Servers: []string{server.Addr}, Root: zkserver.NewRoot(), Timeout: patience})
	h.lease = h.grant(time.Minute)
	h.commit(h.write("kept"))
	require.NoError(t, os.CopyFS(h.backup, os.DirFS(server.DataDir)))
	h.put("lost", "")
	h.holds("kept", "", "lost", "") // a commit may return before its store has a cut with it
	return h
}

func (h leaseholder) write(name string) store.Txn { return store.Txn{Puts: h.puts(name, "", h.lease)} }

func (h leaseholder) renew() {
	_, err := h.Lease(h.t.Context(), store.LeaseRequest{Op: store.Renew, ID: h.lease})
	require.NoError(h.t, err)
}

func (h leaseholder) requireUnwritten(name string) {
	require.Equal(h.t, wire.NoNode, newForeigner(h.t, h.server.Addr).get(h.root+name).Code)
}

// The lease's session resumes on the backup while a commit holds an older plan.
func TestW11_ACommitOnALeaseDoesNotReachABackup(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{})
	server := e.Members[0]

	t.Run("the link has ended, and another commit has been made", func(t *testing.T) {
		h := newLeaseholder(t, server)
		var restored atomic.Bool
		h.BeforeEachSend(func() {
			if !restored.Swap(true) {
				h.front.Cut()
				require.NoError(t, server.Restore(h.backup))
				h.front.Heal()
				h.holds("kept", "")
				h.renew()
				h.commit(h.write("next"))
			}
		})
		require.ErrorIs(t, h.try(h.write("late")), store.ErrRestored)
		h.requireUnwritten("late")
	})

	t.Run("the link is silent", func(t *testing.T) {
		h := newLeaseholder(t, server)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		h.BeforeNextSend(func() {
			h.link.Blackhole()
			require.NoError(t, server.Restore(h.backup))
			h.renew()
			time.AfterFunc(200*time.Millisecond, cancel) // the commit waits for as long as it may
		})
		_, err := h.Commit(ctx, h.write("late"))
		require.Error(t, err)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
		h.requireUnwritten("late")
	})

	t.Run("a restart that loses nothing stops nothing", func(t *testing.T) {
		h := newLeaseholder(t, server)
		h.BeforeNextSend(func() {
			h.front.Cut()
			server.Kill()
			require.NoError(t, server.Start())
			require.NoError(t, e.Await())
			h.front.Heal()
			h.renew()
		})
		h.commit(h.write("late"))
		h.holds("kept", "", "late", "", "lost", "")
	})
}
