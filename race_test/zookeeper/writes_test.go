package zookeeper_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
)

// ZooKeeper refuses a commit with an illegal path, or with new keys on two sessions.
func TestGroupedWritesThatZooKeeperRefusesTogetherSucceedApart(t *testing.T) {
	b := newBed(t)
	c := b.open(b.store())
	m := b.mirror(c, "t/")
	grouped := must(cache.NewMap(c, "t/", cache.String(), cache.WithGroupCommit()))
	sessions := []*cache.Session{must(c.NewSession(b.ctx, 4*time.Second)), must(c.NewSession(b.ctx, 4*time.Second))}
	const each = 20
	var all sync.WaitGroup
	for i := range each {
		all.Go(func() { assert.Error(t, errOf(grouped.Put(b.ctx, fmt.Sprint("illegal//", i), ""))) })
		all.Go(func() {
			e := must(grouped.Put(b.ctx, fmt.Sprint("durable/", i), ""))
			assert.Equal(t, must(m.Peek(e.Key())).Created(), e.Created())
		})
		all.Go(func() {
			s := sessions[i%2]
			key := must(grouped.Create(b.ctx, fmt.Sprint("bound/", i), "", cache.WithSession(s))).Key()
			assert.Equal(t, s.ID(), must(m.Peek(key)).Session())
		})
	}
	all.Wait()
	require.Equal(t, 2*each, must(m.Len()))
	require.ErrorIs(t, errOf(c.Txn(b.ctx, func(tx *cache.Tx) error { return errOf(m.In(tx).Prefix("durable/")) })), errors.ErrUnsupported)
}
