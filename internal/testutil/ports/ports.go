// Package ports finds loopback ports for servers that tests stop and start again.
package ports

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// taken holds the ports that this process has handed out.
var taken sync.Map

// Free returns a port below the range that the kernel assigns from, so that no connection
// takes it while its server is down. If none is free, the server says so.
func Free() (port string) {
	for range 1000 {
		port = strconv.Itoa(10000 + rand.N(22000))
		if _, dup := taken.LoadOrStore(port, true); dup {
			continue
		}
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			l.Close()
			break
		}
	}
	return port
}
