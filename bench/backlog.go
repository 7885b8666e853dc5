package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

// A follower keeps a copy of a cluster's partitions, indexed by their replicas.
type follower interface {
	// catchUp returns once reads see rev.
	catchUp(rev store.Revision)
	// subscribe returns once a subscriber has the current state. wait returns once
	// it has the change at rev, and says how many changes it saw.
	subscribe(rev store.Revision) (wait func() (seen int))
	// scan returns how many partitions a broker has, and the sum of their epochs.
	scan(broker int) (found, epochs int)
	close()
}

// applyBacklog measures an indexed mirror beside statedb. Each follows a memory
// store of its own, with the same partitions and the same changes. In a turn the
// watch is held while the backlog is committed, one change in each revision, and
// the time runs from its release until reads see the last revision.
//
// With a subscriber, the time runs until that has the last change too. The cache's
// has a buffer that is large enough for the backlog. statedb's is told only of the
// newest version of each key, so a row says how many changes each saw.
//
// The heap is that of the table and its index, once loaded. The scans come after
// all the changes, and read each partition of one broker after another on one core.
func (b *bench) applyBacklog() {
	var followers [2]follower
	var heap, seen [2]series
	var applying, scanning []contender
	for i, side := range []struct {
		name string
		open func(context.Context, store.Store) follower
	}{{"metacache", openMirror}, {"statedb", openStateDB}} {
		c := newCluster(b.ctx, b.medium)
		before := liveHeap()
		f := side.open(b.ctx, c.store)
		defer f.close()
		followers[i], heap[i] = f, series{(liveHeap() - before) / float64(b.medium)}
		turn := func(subscribed bool) float64 {
			c.store.watches.hold()
			last := c.change(b.ctx, b.backlog)
			var wait func() int
			if subscribed {
				wait = f.subscribe(last)
			}
			runtime.GC()
			return float64(b.backlog) / timed(func() {
				c.store.watches.release()
				f.catchUp(last)
				if subscribed {
					seen[i] = append(seen[i], float64(wait()))
				}
			})
		}
		applying = append(applying,
			contender{side.name, func() float64 { return turn(false) }},
			contender{side.name + " with a subscriber", func() float64 { return turn(true) }})
		broker := 0
		scanning = append(scanning, contender{side.name + " scanning", func() float64 {
			return throughput(1, b.turn, func(int) int {
				broker = (broker + 1) % brokers
				found, _ := f.scan(broker)
				return found
			})
		}})
	}
	f := interleave(b.rounds, applying...)
	total := 0
	for broker := range brokers {
		found, ours := followers[0].scan(broker)
		_, theirs := followers[1].scan(broker)
		expect("the sum of a broker's epochs, against statedb's", ours, theirs)
		total += found
	}
	expect("replicas in the index", total, replicas*b.medium)
	scans := interleave(b.rounds, scanning...)

	work := fmt.Sprintf("Applying a backlog of %s changes to a mirror of %s partitions, indexed by replica", count(b.backlog), count(b.medium))
	b.compare(work, perSecond, f[0], "statedb", f[2], atLeast(f[0].over(f[2]), times, 1.5))
	b.compare("… with a subscriber", perSecond, f[1], "statedb", f[3], verdict{result: times.spread(f[1].over(f[3]))})
	b.compare("… the changes that the subscriber saw", plain(""), seen[0], "statedb", seen[1], atLeast(seen[0], plain(""), float64(b.backlog)))
	b.compare("… partitions read by scans of its index", perSecond, scans[0], "statedb", scans[1], atLeast(scans[0].over(scans[1]), times, 4.8))
	b.compare("… its heap for each partition", plain(" B"), heap[0], "statedb", heap[1], atMost(heap[0].over(heap[1]), times, 0.77))
}

type mirrorFollower struct {
	ctx      context.Context
	cache    *cache.Cache
	mirror   *cache.Mirror[partition]
	byBroker *cache.Index[partition]
}

func openMirror(ctx context.Context, st store.Store) follower {
	// A held watch must not make the cache stale.
	c := must(cache.Open(ctx, st, "/b/", cache.WithMaxStaleness(time.Hour), cache.WithSubscriberBuffer(ample)))
	m := must(cache.NewMirror(ctx, c, "", codec))
	return mirrorFollower{ctx, c, m, cache.NewIndex(m, func(e *cache.Entry[partition]) []string {
		r := e.Value().Replicas
		return []string{strconv.Itoa(r[0]), strconv.Itoa(r[1]), strconv.Itoa(r[2])}
	})}
}

func (f mirrorFollower) catchUp(rev store.Revision) { check(f.cache.WaitFor(f.ctx, rev)) }

func (f mirrorFollower) subscribe(rev store.Revision) func() int {
	synced, done := make(chan struct{}), make(chan int)
	go func() {
		seen := 0
		for ev, err := range f.mirror.Watch(f.ctx) {
			check(err)
			switch ev.Kind {
			case cache.Synced:
				close(synced)
			case cache.Updated:
				seen++
			}
			if ev.Last && ev.Revision >= rev {
				break
			}
		}
		done <- seen
	}()
	<-synced
	return func() int { return <-done }
}

func (f mirrorFollower) scan(broker int) (found, epochs int) {
	for e, err := range f.byBroker.Find(strconv.Itoa(broker)) {
		check(err)
		found, epochs = found+1, epochs+e.Value().Epoch
	}
	return found, epochs
}

func (f mirrorFollower) close() { check(f.cache.Close()) }
