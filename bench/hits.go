package main

import (
	"cmp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

const (
	changesPerSecond = 5000
	// stride is how many keys a goroutine reads between looks at the clock's flag.
	stride = 256
)

// hits measures reads of n cached keys, in quiet and while they change. Changes
// come from the memory store, since etcd would take the cores being measured. target
// is for the ratio to the fastest peer.
func (b *bench) hits(n int, target float64) {
	st := memory.New()
	fill(b.ctx, st, peerPrefix, n, encoded)
	readers := []reader{
		mapReader(b.ctx, st, n), mirrorReader(b.ctx, st, n), bareReader(b.ctx, st, n),
		otterReader(b.ctx, st, n), ristrettoReader(b.ctx, st, n), informerReader(b.ctx, st, n),
	}
	if n == b.small { // a lease for each of a million keys takes too long
		srv := b.startServer()
		defer srv.close()
		readers = append(readers, etcdReaders(b.ctx, srv, n)...)
	}
	load := newTraffic(n)
	var contenders []contender
	for _, r := range readers {
		defer r.close()
		contenders = append(contenders, contender{r.name, func() float64 { return load.read(r, b.turn) }})
		if r.follow != nil {
			contenders = append(contenders, contender{r.name + " with changes", func() float64 { return b.readWithChanges(st, load, r) }})
		}
	}
	runtime.GC()
	interleave(1, contenders...) // to warm up
	figures := interleave(b.rounds, contenders...)

	p := panel{title: count(n) + " keys"}
	for _, r := range readers {
		bar := bar{name: r.name, role: r.role, quiet: figures[0]}
		if figures = figures[1:]; r.follow != nil {
			bar.lost = figures[0].with(bar.quiet, func(busy, quiet float64) float64 { return 100 * (1 - busy/quiet) })
			figures = figures[1:]
		}
		p.bars = append(p.bars, bar)
	}
	b.panels = append(b.panels, p)
	bare := p.bars[2]
	fastest := slices.MaxFunc(p.bars[3:], func(a, b bar) int { return cmp.Compare(a.quiet.median(), b.quiet.median()) })
	fed := slices.DeleteFunc(slices.Clone(p.bars[3:]), func(b bar) bool { return b.lost == nil })
	steadiest := slices.MinFunc(fed, func(a, b bar) int { return cmp.Compare(a.lost.median(), b.lost.median()) })
	for i, bar := range p.bars {
		rate := unit(perSecond).spread(bar.quiet)
		if bar.role != subject {
			b.addRow(count(n), bar.name, rate, percent.spread(bar.lost), "", "", "")
			continue
		}
		lost := judge(percent.spread(bar.lost), "≤ "+steadiest.name, bar.lost.median() <= steadiest.lost.median())
		allocations := testing.AllocsPerRun(10, func() { readers[i].read(load.traces[0][:stride]) })
		b.addRow(count(n), "`"+bar.name+"`", rate, lost.String(),
			atLeast(bar.quiet.over(fastest.quiet), times, target).String(),
			atLeast(bar.quiet.over(bare.quiet), times, 0.8).String(),
			atMost(series{allocations}, plain(""), 0).String())
	}
}

// traffic is a Zipf trace for each core, in strings that no reader holds.
type traffic struct {
	keys   []string
	traces [][]string
}

func newTraffic(n int) traffic {
	t, z := traffic{keys: keys(n)}, newZipf(n)
	for core := range runtime.GOMAXPROCS(0) {
		trace, r := make([]string, stride*max(n/128, 256)), seeded(core)
		for i := range trace {
			trace[i] = t.keys[z.draw(r)]
		}
		t.traces = append(t.traces, trace)
	}
	return t
}

// read returns r's hits a second on all cores.
func (t traffic) read(r reader, d time.Duration) float64 {
	next := make([]struct {
		at int
		_  [120]byte // no two cores write one cache line
	}, len(t.traces))
	return throughput(len(t.traces), d, func(core int) int {
		trace, at := t.traces[core], &next[core].at
		if hits := r.read(trace[*at : *at+stride]); hits != stride {
			expect("hits of "+r.name, hits, stride)
		}
		*at = (*at + stride) % len(trace)
		return stride
	})
}

// readWithChanges is read while the keys that are read most are also changed most,
// one in each revision. Time that r then needs to catch up counts against it.
func (b *bench) readWithChanges(st store.Store, t traffic, r reader) float64 {
	stop := r.follow()
	written := make(chan store.Revision)
	start := time.Now()
	go func() {
		var last store.Result
		for i := range int(changesPerSecond * b.turn.Seconds()) {
			time.Sleep(time.Duration(i)*time.Second/changesPerSecond - time.Since(start))
			last = must(st.Commit(b.ctx, store.Txn{Puts: []store.Put{{Key: r.prefix + t.traces[0][len(t.traces[0])-1-i], Value: encoded}}}))
		}
		written <- last.Revision
	}()
	rate := t.read(r, b.turn)
	reading := time.Since(start)
	stop(<-written)
	return rate * reading.Seconds() / time.Since(start).Seconds()
}
