package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/proxy"
)

// roundTrip is the least latency of the cache's link, and also how long the other
// program waits between creating a node and writing it.
const roundTrip = 2 * time.Millisecond

// staleness finds the rates of change at which the store stops finding consistent
// states. A cache is stale once a Sync takes longer than its bound, by default 10 s.
func (z *zkBench) staleness() {
	conn := z.client()
	defer conn.Close()
	for _, rate := range []int{100, 300, 1000, 2000, 4000} {
		root := z.tree(conn, 0)
		z.syncUnder("The longest `Sync` while nodes are created and at once written", root, rate, func(i int64) {
			path := must(conn.Create(root+"/"+strconv.FormatInt(i, 10), encoded, 0, anyone))
			time.Sleep(roundTrip)
			must(conn.Set(path, encoded, -1))
		})
	}
	root := z.tree(conn, z.nodes)
	for _, nodes := range []int{10, z.nodes} {
		z.syncUnder("… while "+count(nodes)+" nodes are written at random", root, 8000, func(int64) {
			must(conn.Set(root+"/"+zkKey(rand.N(nodes)), encoded, -1))
		})
	}
}

// syncUnder adds a row for the longest Sync while change is called at random times,
// rate times a second if the server keeps up.
func (z *zkBench) syncUnder(work, root string, rate int, change func(i int64)) {
	link := must(proxy.New(z.servers[0]))
	defer link.Close()
	c, closeBoth := z.open(root, []string{link.Addr()})
	defer closeBoth()
	must(cache.NewMirror(z.ctx, c, "", codec))
	link.Delay(roundTrip / 2)

	const writers = 64
	period := z.idleFor + z.idleFor/5
	ctx, cancel := context.WithTimeout(z.ctx, period)
	defer cancel()
	var changes atomic.Int64
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for due := time.Now(); ctx.Err() == nil; {
				due = due.Add(time.Duration(rand.ExpFloat64() * writers / float64(rate) * float64(time.Second)))
				select {
				case <-time.After(time.Until(due)):
					change(changes.Add(1))
				case <-ctx.Done():
				}
			}
		})
	}
	longest := 0.0
	for last := time.Now(); ctx.Err() == nil; {
		err := c.Sync(ctx)
		if longest = max(longest, time.Since(last).Seconds()); err == nil {
			last = time.Now()
		}
	}
	wg.Wait()
	link.Heal()
	outcome := "fresh"
	if longest >= 10 {
		outcome = "stale"
	}
	z.add(fmt.Sprintf("%s: %s", work, unit(perSecond).one(float64(changes.Load())/period.Seconds())), unit(seconds).one(longest), "", verdict{result: outcome})
}
