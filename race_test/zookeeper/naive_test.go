package zookeeper_test

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// A naiveCache watches each account, and reads it again when it changes.
type naiveCache struct {
	keys []string
	mu   sync.Mutex
	held state
}

// followUntilDisconnected uses a client that may not reconnect, since go-zookeeper 1.0.4 has
// a data race, on lastZxid, when it sets its watches again.
func (n *naiveCache) followUntilDisconnected(ctx context.Context, servers []string, root string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var connected bool
	onEvent := func(ev zk.Event) {
		if ev.Type != zk.EventSession {
			return
		}
		connected = connected || ev.State == zk.StateHasSession
		if connected && ev.State == zk.StateDisconnected {
			hangUp()
		}
	}
	dial := func(network, addr string, timeout time.Duration) (net.Conn, error) {
		return (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, addr)
	}
	conn, _, err := zk.Connect(servers, patience, zk.WithLogger(quiet{}), zk.WithEventCallback(onEvent), zk.WithDialer(dial))
	if err != nil {
		panic(err)
	}
	var followers sync.WaitGroup
	for _, key := range n.keys {
		followers.Go(func() { n.follow(ctx, conn, root, key) })
	}
	<-ctx.Done()
	conn.Close()
	followers.Wait()
}

func (n *naiveCache) follow(ctx context.Context, conn *zk.Conn, root, key string) {
	for ctx.Err() == nil {
		data, stat, changed, err := conn.GetW(root + "/" + key)
		if err != nil {
			continue
		}
		n.mu.Lock()
		n.held[key] = version{string(data), stat.Czxid, stat.Mzxid}
		n.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (n *naiveCache) snapshot() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.held.String()
}
