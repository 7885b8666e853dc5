package main

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

const (
	brokers  = 50
	replicas = 3
)

// A cluster is partitions spread over brokers, in a memory store under "/b/".
// Clusters of one size start alike, and go through the same changes.
type cluster struct {
	store      *heldStore
	partitions []partition
	random     *rand.Rand
}

func newCluster(ctx context.Context, n int) *cluster {
	c := &cluster{&heldStore{Store: memory.New()}, make([]partition, n), seeded(0)}
	for i := range c.partitions {
		p := &c.partitions[i]
		*p = value
		p.Replicas = slices.Clone(c.random.Perm(brokers)[:replicas])
		p.Leader = p.Replicas[0]
		c.write(ctx, i)
	}
	return c
}

// change commits n changes to random partitions, one in each revision, and returns
// the last revision. A third of them move a replica to another broker. The rest,
// and those that move the leader's replica, choose a new leader and raise the epoch.
func (c *cluster) change(ctx context.Context, n int) (last store.Revision) {
	for range n {
		i := c.random.IntN(len(c.partitions))
		p := &c.partitions[i]
		move := c.random.IntN(3) == 0
		if move {
			to := c.random.IntN(brokers)
			for slices.Contains(p.Replicas, to) {
				to = c.random.IntN(brokers)
			}
			p.Replicas[c.random.IntN(replicas)] = to
		}
		if at := slices.Index(p.Replicas, p.Leader); !move || at < 0 {
			p.Leader = p.Replicas[(at+1)%replicas]
			p.Epoch++
		}
		last = c.write(ctx, i)
	}
	return last
}

func (c *cluster) write(ctx context.Context, i int) store.Revision {
	return commit(ctx, c.store, "/b/"+key(i), must(json.Marshal(c.partitions[i])))
}

func commit(ctx context.Context, st store.Store, key string, data []byte) store.Revision {
	return must(st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: key, Value: data}}})).Revision
}
