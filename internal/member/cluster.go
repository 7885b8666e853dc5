package member

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// A Cluster is a set of members that replicate one store.
type Cluster []*Member

// StartCluster starts n members, each in a directory of its own under cfg.Dir.
func StartCluster(ctx context.Context, n int, cfg Config) (_ Cluster, err error) {
	var c Cluster
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	var peers []string
	for i := range n {
		m, err := New(cfg)
		if err != nil {
			return nil, err
		}
		c = append(c, m)
		if m.peer, err = openPort(); err != nil {
			return nil, err
		}
		m.name = fmt.Sprintf("m%d", i)
		m.cfg.Dir = filepath.Join(cfg.Dir, m.name)
		peers = append(peers, m.name+"=http://"+m.peer.addr())
	}
	for _, m := range c {
		m.cluster = strings.Join(peers, ",")
		if err := m.launch(); err != nil {
			return nil, err
		}
	}
	for _, m := range c {
		if err := m.serve(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Close closes every member.
func (c Cluster) Close() {
	for _, m := range c {
		m.Close()
	}
}
