package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store/postgres"
)

// A pgBench measures the PostgreSQL store beside plain statements on a plain table, which pgx
// prepares. The server is a process of its own, and syncs its log.
type pgBench struct {
	*bench
	srv *pgserver.Server
}

const (
	pgPoolSize = 16
	upsert     = "INSERT INTO plain VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
)

func onPostgres(suite func(*pgBench)) func(*bench) {
	return func(b *bench) {
		if err := pgserver.Installed(); err != nil && os.Getenv("CI") == "" {
			log.Print("skipped: ", err)
			return
		}
		srv := must(pgserver.Start("fsync=on", "shared_buffers=1GB", "max_wal_size=4GB", fmt.Sprint("max_connections=", 3*b.idle+100)))
		defer srv.Close()
		check(srv.Exec("CREATE TABLE plain (key bytea PRIMARY KEY, value bytea NOT NULL)"))
		suite(&pgBench{b, srv})
	}
}

func (p *pgBench) pool(url string, size int) *pgxpool.Pool {
	return must(pgxpool.New(p.ctx, fmt.Sprint(url, "&pool_max_conns=", size)))
}

// open returns a cache with a store of its own.
func (p *pgBench) open(pool *pgxpool.Pool) (c *cache.Cache, closeBoth func()) {
	st := postgres.New(pool)
	c = must(cache.Open(p.ctx, st, "/b/", cache.WithMaxBytes(ample)))
	return c, func() {
		check(c.Close())
		check(st.Close())
	}
}

// fillBoth gives the store and the plain table the same keys.
func (p *pgBench) fillBoth(pool *pgxpool.Pool, n int) {
	st := postgres.New(pool)
	defer st.Close()
	fill(p.ctx, st, "/b/", n, encoded)
	check(p.srv.Exec("INSERT INTO plain SELECT key, value FROM metacache.keys"))
	check(p.srv.Exec("VACUUM ANALYZE"))
	check(p.srv.Exec("CHECKPOINT"))
}

// writes measures puts of different keys. Both sides encode, and use the same pool.
func (p *pgBench) writes() {
	pool := p.pool(p.srv.URL(), pgPoolSize)
	defer pool.Close()
	p.fillBoth(pool, p.small)
	c, closeBoth := p.open(pool)
	defer closeBoth()
	var serial atomic.Int64
	next := func() string { return key(int(serial.Add(1)) % p.small) }
	for _, work := range []struct {
		name    string
		callers int
		m       *cache.Map[partition]
		target  float64
	}{
		{"Serial `Put`", 1, must(cache.NewMap(c, "", codec)), 0.5},
		{"256 callers putting different keys", 256, must(cache.NewMap(c, "", codec)), 1},
		{"… with `WithGroupCommit`", 256, must(cache.NewMap(c, "", codec, cache.WithGroupCommit())), 3},
	} {
		writing := func(write func()) func() float64 {
			return func() float64 { return throughput(work.callers, p.turn, func(int) int { write(); return 1 }) }
		}
		f := interleave(p.rounds,
			contender{"metacache", writing(func() { must(work.m.Put(p.ctx, next(), value)) })},
			contender{"upserts", writing(func() { must(pool.Exec(p.ctx, upsert, []byte("/b/"+next()), must(json.Marshal(value)))) })})
		p.compare(work.name, perSecond, f[0], "upserts", f[1], atLeast(f[0].over(f[1]), times, work.target))
	}
}

// delay measures the time from the start of another client's write until its decoded value is
// at hand. The peer upserts and notifies in one statement, and its listener selects the key.
func (p *pgBench) delay() {
	writers, readers := p.pool(p.srv.URL(), 2), p.pool(p.srv.URL(), 2)
	defer writers.Close()
	defer readers.Close()
	writer := postgres.New(writers)
	defer writer.Close()
	c, closeBoth := p.open(readers)
	defer closeBoth()
	ctx, cancel := context.WithCancel(p.ctx)
	defer cancel()
	ours, theirs := make(chan time.Time, 1), make(chan time.Time, 1)
	go followMirror(ctx, must(cache.NewMirror(ctx, c, "", codec)), ours)
	<-ours // it reports once that it has begun
	listener := must(pgx.Connect(ctx, p.srv.URL()))
	must(listener.Exec(ctx, "LISTEN plain"))
	go func() {
		defer listener.Close(p.ctx)
		for n, err := listener.WaitForNotification(ctx); err == nil; n, err = listener.WaitForNotification(ctx) {
			var data []byte
			check(readers.QueryRow(ctx, "SELECT value FROM plain WHERE key = $1", []byte(n.Payload)).Scan(&data))
			decode(data)
			theirs <- time.Now()
		}
	}()
	timing := func(write func(), arrivals <-chan time.Time) func() float64 {
		return func() float64 {
			start := time.Now()
			write()
			return (<-arrivals).Sub(start).Seconds()
		}
	}
	const peer = "`NOTIFY` and a select"
	l := alternate(p.rounds, p.calls,
		contender{"metacache", timing(func() { fill(ctx, writer, "/b/", 1, encoded) }, ours)},
		contender{peer, timing(func() {
			must(writers.Exec(ctx, "WITH written AS ("+upsert+") SELECT pg_notify('plain', $3)", []byte(key(0)), encoded, key(0)))
		}, theirs)})
	p.compare("A change elsewhere, until readable: median", seconds, l[0].p50, peer, l[1].p50, atMost(l[0].p50.over(l[1].p50), times, 1.5))
	p.compare("… 99th percentile", seconds, l[0].p99, peer, l[1].p99, verdict{result: times.spread(l[0].p99.over(l[1].p99))})
}

func (p *pgBench) load() {
	pool := p.pool(p.srv.URL(), pgPoolSize)
	defer pool.Close()
	p.fillBoth(pool, p.large)
	c, closeBoth := p.open(pool)
	defer closeBoth()
	f := interleave((p.rounds+4)/5,
		contender{"metacache", func() float64 {
			var m *cache.Mirror[partition]
			runtime.GC()
			took := timed(func() { m = must(cache.NewMirror(p.ctx, c, "", codec)) })
			defer m.Close()
			expect("keys mirrored", must(m.Len()), p.large)
			return took
		}},
		contender{"select", func() float64 {
			values := make([]*partition, 0, p.large)
			runtime.GC()
			took := timed(func() {
				var key, data []byte
				must(pgx.ForEachRow(must(pool.Query(p.ctx, "SELECT key, value FROM plain")), []any{&key, &data}, func() error {
					values = append(values, decode(data))
					return nil
				}))
			})
			expect("keys read", len(values), p.large)
			return took
		}})
	p.compare("Loading a mirror of "+count(p.large)+" keys", seconds, f[0], "selecting and decoding", f[1], atMost(f[0].over(f[1]), times, 1.5))
}

// idleCaches measures what caches that nobody uses cost the server. Each has its own store,
// and a pool of one connection. The larger fleet would need too many without PgBouncer.
func (p *pgBench) idleCaches() {
	p.idleFleet(p.idle, "", p.srv.URL())
	bouncer, err := pgserver.StartBouncer(p.srv.Addr, pgPoolSize)
	if err != nil && os.Getenv("CI") == "" {
		log.Print("skipped: ", err)
		return
	}
	defer must(bouncer, err).Close()
	p.idleFleet(p.idle, " through PgBouncer", bouncer.URL())
	p.idleFleet(p.fleet, " through PgBouncer", bouncer.URL())
}

func (p *pgBench) idleFleet(n int, route, url string) {
	var caches []*cache.Cache
	for range n {
		pool := p.pool(url, 1)
		defer pool.Close()
		c, closeBoth := p.open(pool)
		defer closeBoth()
		caches = append(caches, c)
	}
	time.Sleep(p.idleFor / 5) // for polling to slow down
	before, err := p.srv.CPU()
	if err != nil {
		log.Print("skipped: the server's CPU time: ", err)
		return
	}
	took := timed(func() { time.Sleep(p.idleFor) })
	used := must(p.srv.CPU()) - before
	connections := must(strconv.Atoi(must(p.srv.Value("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"))))
	for _, c := range caches {
		check(c.Stats().Err)
	}
	p.add(count(n)+" idle caches"+route+": the server's cost", fmt.Sprintf("%d connections, %s of a core", connections, percent.one(100*used.Seconds()/took)), "", verdict{})
}
