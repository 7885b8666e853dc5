package zookeeper_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// longName returns a name whose key takes 10,000 bytes in the record of its session's end.
func (c client) longName(i int) string { return fmt.Sprintf("%0*d", 10_000-4-len(c.root), i) }

// fill offers lease 300 long keys at once, and returns how many it took.
func (c client) fill(lease store.LeaseID) int {
	c.t.Helper()
	var taken atomic.Int64
	var g errgroup.Group
	g.SetLimit(32)
	for i := range 300 {
		g.Go(func() error {
			err := c.try(store.Txn{Puts: c.puts(c.longName(i), "", lease)})
			if err == nil {
				taken.Add(1)
			} else if !errors.Is(err, store.ErrTooLarge) {
				return err
			}
			return nil
		})
	}
	require.NoError(c.t, g.Wait())
	return int(taken.Load())
}

func (c client) revoke(lease store.LeaseID) {
	c.t.Helper()
	_, err := c.Lease(c.t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease})
	require.NoError(c.t, err)
}

// Each case sends the most that the store allows of something that grows inside the server.
func TestW14_TheServerStartsAgainWhateverItWasSent(t *testing.T) {
	t.Parallel()
	// With this setting, the server reads back the least that any does.
	e := zkserver.New(t, zkserver.Options{Settings: []string{"jute.maxbuffer.extrasize=1024"}})
	config := func() zookeeper.Config {
		return zookeeper.Config{Servers: e.Addrs(), Root: zkserver.NewRoot(), Timeout: patience}
	}
	t.Run("a full session", func(t *testing.T) {
		for limit, want := range map[int]int{0: 104, 200_000: 19} {
			cfg := config()
			cfg.MaxRequestBytes = limit
			c := dial(t, cfg)
			lease := c.grant(time.Minute)
			assert.Equal(t, want, c.fill(lease))
			c.revoke(lease)
		}
	})
	t.Run("a setting over the server's", func(t *testing.T) {
		cfg := config()
		cfg.MaxRequestBytes = 4 << 20
		c := dial(t, cfg)
		lease := c.grant(time.Minute)
		var err error
		for i := 0; i < 300 && err == nil; i++ {
			err = c.try(store.Txn{Puts: c.puts(c.longName(i), "", lease)})
		}
		c.revoke(lease)
		require.ErrorIs(t, err, store.ErrTooLarge)
		requireRefusal(t, err, "MaxRequestBytes", "jute.maxbuffer")
	})
	t.Run("an ACL that grows in the log", func(t *testing.T) {
		for _, user := range []string{strings.Repeat("u", 3000), strings.Repeat("\xff", 1000)} {
			cfg := config()
			cfg.Username = user
			c := dial(t, cfg)
			var txn store.Txn
			for i := range 1000 {
				txn.Puts = append(txn.Puts, c.puts(fmt.Sprint(i), "", 0)...)
			}
			err := c.try(txn)
			require.ErrorIs(t, err, store.ErrTooLarge)
			for errors.Is(err, store.ErrTooLarge) {
				txn.Puts = txn.Puts[5:]
				err = c.try(txn)
			}
			require.NoError(t, err)
		}
	})
	t.Run("a deep path", func(t *testing.T) {
		c := dial(t, config())
		for _, depth := range []int{500, 750, 998} {
			c.put(strings.Repeat("a/", depth)+"k", "")
		}
		require.ErrorIs(t, c.try(store.Txn{Puts: c.puts(strings.Repeat("a/", 999)+"k", "", 0)}), store.ErrTooLarge)
	})
	cfg := config()
	c := dial(t, cfg)
	largest := strings.Repeat("v", c.Limits().MaxBytes-store.Txn{Puts: c.puts("a", "", 0)}.Size())
	c.put("a", largest)

	e.Members[0].Kill()
	require.NoError(t, e.Members[0].Start())
	require.NoError(t, e.Await())
	dial(t, cfg).holds("a", largest)
}

func TestW14_ASessionsRoomFollowsItsNodes(t *testing.T) {
	t.Parallel()
	direct := config(t)
	direct.MaxRequestBytes = 128 << 10 // room for 13 long keys
	cfg, proxies := viaProxies(t, direct)
	c, other, f := dial(t, cfg), dial(t, direct), newForeigner(t, direct.Servers[0])
	lease := c.grant(time.Minute)
	create := func(i int) error { return c.try(store.Txn{Puts: c.puts(c.longName(i), "", lease)}) }
	for i := range 12 {
		require.NoError(t, create(i))
	}

	// A create of unknown outcome takes room if it was applied.
	w := other.watch()
	c.BeforeNextSend(proxies[0].DropReplies)
	failed := make(chan error)
	go func() { failed <- create(12) }()
	_, err := events(w)
	require.NoError(t, err)
	proxies[0].Heal()
	require.ErrorIs(t, <-failed, store.ErrUnknownOutcome)
	for range 2 {
		require.ErrorIs(t, create(13), store.ErrTooLarge)
	}

	// One that fails takes none, and anyone's deletion frees room at once.
	f.do(func(m *wire.Multi) { m.Delete(c.root + c.longName(0)) })
	c.BeforeNextSend(func() { other.put("in the way", "") })
	guard := []store.Guard{{Key: c.root + "in the way", Condition: store.Absent}}
	require.ErrorIs(t, c.try(store.Txn{Guards: guard, Puts: c.puts(c.longName(14), "", lease)}), store.ErrConflict)
	require.NoError(t, create(13))
	require.ErrorIs(t, create(14), store.ErrTooLarge)
}
