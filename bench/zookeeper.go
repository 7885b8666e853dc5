package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store/zookeeper"
)

// A zkBench measures the ZooKeeper store beside github.com/go-zookeeper/zk, on one
// server in a process of its own.
type zkBench struct {
	*bench
	servers []string
	nodes   int // in the smaller tree; the larger has ten times as many
}

const zkPeer = "go-zookeeper"

var anyone = zk.WorldACL(zk.PermAll)

func (b *bench) zookeeper() {
	if err := zkserver.Installed(); err != nil && os.Getenv("CI") == "" {
		log.Print("skipped: ", err)
		return
	}
	defaults := []string{"forceSync=yes", "preAllocSize=65536"} // which tests turn off
	srv := must(zkserver.Start(zkserver.Options{Tuned: true, Settings: defaults}))
	defer srv.Close()
	z := &zkBench{b, srv.Addrs(), 2 * b.small}
	z.writes()
	z.delay()
	z.staleness()
	z.load()
}

func (z *zkBench) client() *zk.Conn {
	conn, _, err := zk.Connect(z.servers, time.Minute, zk.WithLogInfo(false), zk.WithLogger(silent{}))
	check(err)
	return conn
}

type silent struct{}

func (silent) Printf(string, ...any) {}

// open returns a cache of root, with a store of its own.
func (z *zkBench) open(root string, servers []string) (c *cache.Cache, closeBoth func()) {
	st := must(zookeeper.Dial(z.ctx, zookeeper.Config{Servers: servers, Root: root}))
	c = must(cache.Open(z.ctx, st, root+"/", cache.WithMaxBytes(ample)))
	return c, func() {
		check(c.Close())
		check(st.Close())
	}
}

// zkKey has a directory for each 1,000 keys.
func zkKey(i int) string { return fmt.Sprintf("topic-%04d/part-%03d", i/1000, i%1000) }

// tree makes a new root with n keys.
func (z *zkBench) tree(conn *zk.Conn, n int) (root string) {
	root = zkserver.NewRoot()
	must(conn.Create(root, nil, 0, anyone))
	for first := 0; first < n; first += 1000 {
		ops := []any{&zk.CreateRequest{Path: fmt.Sprintf("%s/topic-%04d", root, first/1000), Acl: anyone}}
		for i := first; i < min(first+1000, n); i++ {
			ops = append(ops, &zk.CreateRequest{Path: root + "/" + zkKey(i), Data: encoded, Acl: anyone})
		}
		must(conn.Multi(ops...))
	}
	return root
}

// writes measures puts and creations. Both sides encode.
func (z *zkBench) writes() {
	conn := z.client()
	defer conn.Close()
	ours, theirs := z.tree(conn, z.small), z.tree(conn, z.small)
	c, closeBoth := z.open(ours, z.servers)
	defer closeBoth()
	m := must(cache.NewMap(c, "", codec))
	var serial atomic.Int64
	existing := func() string { return zkKey(int(serial.Add(1)) % z.small) }
	fresh := func() string { return "new-" + strconv.FormatInt(serial.Add(1), 10) }
	for _, work := range []struct {
		name         string
		ours, theirs func()
	}{
		{"`Put`", func() { must(m.Put(z.ctx, existing(), value)) }, func() { must(conn.Set(theirs+"/"+existing(), must(json.Marshal(value)), -1)) }},
		{"`Create`", func() { must(m.Create(z.ctx, fresh(), value)) }, func() { must(conn.Create(theirs+"/"+fresh(), must(json.Marshal(value)), 0, anyone)) }},
	} {
		for _, writers := range []int{1, 32} {
			writing := func(write func()) func() float64 {
				return func() float64 { return throughput(writers, z.turn, func(int) int { write(); return 1 }) }
			}
			both := []contender{{"metacache", writing(work.ours)}, {zkPeer, writing(work.theirs)}}
			interleave(z.rounds, both...) // the server's compiler needs a while
			f := interleave(z.rounds, both...)
			z.compare(fmt.Sprintf("%s, %d at a time", work.name, writers), perSecond, f[0], zkPeer, f[1], atLeast(f[0].over(f[1]), times, 0.7))
		}
	}
}

// delay measures the time from the start of another client's write until its decoded
// value is at hand.
func (z *zkBench) delay() {
	ctx, cancel := context.WithCancel(z.ctx)
	writer, reader := z.client(), z.client()
	defer writer.Close()
	defer reader.Close()
	ourRoot, theirRoot := z.tree(writer, 1), z.tree(writer, 1)
	c, closeBoth := z.open(ourRoot, z.servers)
	defer closeBoth()
	defer cancel()
	ours, theirs := make(chan time.Time, 1), make(chan time.Time, 1)
	m := must(cache.NewMirror(ctx, c, "", codec))
	go func() {
		for ev, err := range m.Watch(ctx) {
			if err == nil && ev.New != nil {
				ours <- time.Now()
			}
		}
	}()
	go func() {
		for {
			data, _, changed, err := reader.GetW(theirRoot + "/" + zkKey(0))
			if err != nil {
				return
			}
			decode(data)
			theirs <- time.Now()
			<-changed
		}
	}()
	<-ours // each reports the value that it starts with
	<-theirs
	setting := func(root string, arrivals <-chan time.Time) func() float64 {
		return func() float64 {
			start := time.Now()
			must(writer.Set(root+"/"+zkKey(0), encoded, -1))
			return (<-arrivals).Sub(start).Seconds()
		}
	}
	l := alternate(z.rounds, z.calls, contender{"metacache", setting(ourRoot, ours)}, contender{zkPeer, setting(theirRoot, theirs)})
	z.compare("A change elsewhere, until readable: median", seconds, l[0].p50, "watch and get", l[1].p50, atMost(l[0].p50.over(l[1].p50), times, 1.5))
	z.compare("… 99th percentile", seconds, l[0].p99, "watch and get", l[1].p99, verdict{result: times.spread(l[0].p99.over(l[1].p99))})
}

// load measures Dial and a mirror of the whole root, at two sizes.
func (z *zkBench) load() {
	conn := z.client()
	defer conn.Close()
	sizes := []int{z.nodes, 10 * z.nodes}
	heap := make([]series, len(sizes))
	var contenders []contender
	for i, n := range sizes {
		root := z.tree(conn, n)
		contenders = append(contenders, contender{"metacache", func() float64 {
			before, start := liveHeap(), time.Now()
			c, closeBoth := z.open(root, z.servers)
			defer closeBoth()
			m := must(cache.NewMirror(z.ctx, c, "", codec))
			took := time.Since(start).Seconds()
			heap[i] = append(heap[i], (liveHeap()-before)/float64(n))
			expect("keys mirrored", must(m.Len()), n)
			return took
		}}, contender{zkPeer, func() float64 {
			runtime.GC()
			return timed(func() { expect("keys read", len(readTree(conn, root)), n) })
		}})
	}
	f := interleave((z.rounds+4)/5, contenders...)
	for i, n := range sizes {
		z.compare("Loading "+count(n)+" nodes", seconds, f[2*i], zkPeer+", 32 reads at a time", f[2*i+1], verdict{result: times.spread(f[2*i].over(f[2*i+1]))})
		z.add("… heap for each node, in store and mirror", plain(" B").spread(heap[i]), "", verdict{})
	}
	const slack = 1.3
	z.add("… time at ten times the nodes", "", "", atMost(f[2].over(f[0]), times, 10*slack))
	z.add("… heap for each node at ten times the nodes", "", "", atMost(heap[1].over(heap[0]), times, slack))
}

// readTree reads and decodes every key, with no watch and no consistency.
func readTree(conn *zk.Conn, root string) []*partition {
	children := func(path string) []string {
		names, _, err := conn.Children(path)
		check(err)
		for i := range names {
			names[i] = path + "/" + names[i]
		}
		return names
	}
	var dirs [][]string
	for _, dir := range children(root) {
		dirs = append(dirs, children(dir))
	}
	paths := slices.Concat(dirs...)
	values := make([]*partition, len(paths))
	const readers = 32
	together(readers, func(reader int) int {
		for i := reader; i < len(paths); i += readers {
			data, _, err := conn.Get(paths[i])
			check(err)
			values[i] = decode(data)
		}
		return 0
	})
	return values
}
