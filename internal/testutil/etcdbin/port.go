package etcdbin

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// taken holds the addresses that this process has handed out.
var taken sync.Map

// freeAddr returns a free loopback address. Its port is below the range that
// the kernel assigns from, so no connection takes it while its member is down.
func freeAddr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		addr := fmt.Sprintf("127.0.0.1:%d", 10000+rand.N(22000))
		if _, dup := taken.LoadOrStore(addr, true); dup {
			continue
		}
		if l, err := net.Listen("tcp", addr); err == nil {
			l.Close()
			return addr
		}
	}
	t.Fatal("etcdbin: no loopback port is free")
	return ""
}
