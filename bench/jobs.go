package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/store"
)

const brokenBudget = 4 << 20

// jobs are the rows of the suite "growth".
var jobs = []job{
	{name: "%s callers queue for a `Lock`", usual: 60, run: (*trial).lock, cpu: 10, heap: 10},
	{name: "%s callers queue in `Campaign`", usual: 60, run: (*trial).campaign, cpu: 10, heap: 10},
	{name: "300 writes while %s callers are in `WaitFor`", usual: 1000, run: (*trial).waiters, cpu: 1, heap: 10},
	{name: "Events whose key has %s slashes", usual: 80_000, run: (*trial).slashes, cpu: 10, heap: 10},
	{name: "`GetMany` of %s keys", usual: 10_000, run: (*trial).getMany, cpu: 10, heap: 10, goroutines: 1},
	{name: "`GetMany` of %s keys, at 30 ms a request", usual: 5000, run: (*trial).slowGetMany, cpu: 10, heap: 10},
	{name: "%s callers miss different keys", usual: 2000, run: (*trial).differentMisses, cpu: 10, heap: 10},
	{name: "%s callers miss one key, and cancel", usual: 2000, run: (*trial).cancelledMisses, cpu: 10, heap: 10},
	{name: "%s callers put a key each", usual: 1000, run: func(t *trial, n int) { t.writers(n) }, cpu: 10, heap: 10},
	{name: "%s callers put a key each, with `WithGroupCommit`", usual: 1000, run: func(t *trial, n int) { t.writers(n, cache.WithGroupCommit()) }, cpu: 10, heap: 10},
	{name: "%s subscribers arrive and leave", usual: 4000, run: (*trial).subscribers, cpu: 10, heap: 10},
	{name: "%s collections open and close, on one prefix", usual: 2000, run: func(t *trial, n int) { t.collections(n, 1) }, cpu: 10, heap: 10},
	{name: "%s collections open and close, on a prefix each", usual: 2000, run: func(t *trial, n int) { t.collections(n, n) }, cpu: 10, heap: 10},
	{name: "2,000 changes, with %s mirrors in one `Watch`", usual: 100, run: (*trial).wideWatch, cpu: 1, heap: 10},
	{name: "%s keys updated in a transaction", usual: 1000, run: (*trial).wideTxn, cpu: 10, heap: 10},
	{name: "1,000 keys of %s bytes", usual: 1000, run: (*trial).longKeys, cpu: 10, heap: 10},
	{name: "1,000 calls of `Stats`, with %s broken values", usual: 1000, run: (*trial).brokenStats, cpu: 1, heap: 10},
	{name: "%s broken values pass through a map", usual: 2000, run: (*trial).brokenMap, cpu: 10, heap: 1, budget: brokenBudget},
	{name: "%s sessions, with a key each", usual: 1000, run: (*trial).sessions, cpu: 10, heap: 10},
	{name: "1,000 keys with %s index terms each", usual: 20, run: (*trial).indexTerms, cpu: 10, heap: 10},
}

func (t *trial) newMap(prefix string) *cache.Map[partition] {
	return must(cache.NewMap(t.cache, prefix, codec))
}

func (t *trial) newMirror(prefix string) *cache.Mirror[partition] {
	return must(cache.NewMirror(t.ctx, t.cache, prefix, codec))
}

func (t *trial) lock(n int) {
	t.open()
	t.queue(n, func() (*election.Term, error) { return election.Lock(t.ctx, t.cache, "queue/") })
}

func (t *trial) campaign(n int) {
	t.open()
	e := must(election.Open(t.ctx, t.cache, "queue/"))
	t.queue(n, func() (*election.Term, error) { return e.Campaign(t.ctx, "broker") })
}

// queue has n callers line up behind a holder. Then each resigns as soon as it wins.
func (t *trial) queue(n int, win func() (*election.Term, error)) {
	holder := must(win())
	records := must(t.store.Watch(t.ctx, store.WatchRequest{Prefix: "/b/queue/"}))
	var wg sync.WaitGroup
	t.spend(func() {
		for range n {
			wg.Go(func() { check(must(win()).Resign()) })
		}
		for queued := 0; queued < n; {
			queued += len(must(records.Next()).Events)
		}
		records.Close()
		settle()
	})
	t.fullest()
	t.spend(func() {
		check(holder.Resign())
		wg.Wait()
	})
}

// waiters times writes alone, while callers wait for revisions that never come.
func (t *trial) waiters(n int) {
	t.open()
	m := t.newMap("")
	for i := range n {
		go func() { check(t.cache.WaitFor(t.ctx, store.Revision(1_000_000+i))) }()
	}
	settle()
	t.fullest()
	t.spend(func() {
		for i := range 300 {
			must(m.Put(t.ctx, key(i), value))
		}
		settle()
	})
}

// slashes has the cache find, among several mirrors, the one for a deep key.
func (t *trial) slashes(n int) {
	t.open()
	for i := range 16 {
		t.newMirror(fmt.Sprintf("%d/", i))
	}
	name := "/b/0/" + strings.Repeat("/", n)
	t.spend(func() {
		for i := range 10 {
			check(t.cache.WaitFor(t.ctx, commit(t.ctx, t.store, name+strconv.Itoa(i), encoded)))
		}
	})
	t.fullest()
}

// whileHeld runs callers that need the store, which answers once they all wait.
func (t *trial) whileHeld(calls *gate, callers int, call func(caller int)) {
	var wg sync.WaitGroup
	calls.hold()
	t.spend(func() {
		for i := range callers {
			wg.Go(func() { call(i) })
		}
		settle()
	})
	t.fullest()
	t.spend(func() {
		calls.release()
		wg.Wait()
	})
}

// coldMap returns an empty map, and n keys that are in the store.
func (t *trial) coldMap(n int) (*cache.Map[partition], []string) {
	fill(t.ctx, t.store, "/b/", n, encoded)
	names := keys(n)
	t.open()
	return t.newMap(""), names
}

func (t *trial) getAll(m *cache.Map[partition], names []string) {
	found := 0
	for _, e := range must(m.GetMany(t.ctx, names...)) {
		found += e.Value().Leader
	}
	expect("keys found", found, len(names))
}

func (t *trial) getMany(n int) {
	m, names := t.coldMap(n)
	t.whileHeld(&t.store.reads, 1, func(int) { t.getAll(m, names) })
}

func (t *trial) slowGetMany(n int) {
	t.store.readDelay = 30 * time.Millisecond
	m, names := t.coldMap(n)
	t.spend(func() { t.getAll(m, names) })
	t.fullest()
}

func (t *trial) differentMisses(n int) {
	m, names := t.coldMap(n)
	t.whileHeld(&t.store.reads, n, func(i int) { must(m.Get(t.ctx, names[i])) })
}

func (t *trial) writers(n int, opts ...cache.CollectionOption) {
	t.open()
	m := must(cache.NewMap(t.cache, "", codec, opts...))
	t.whileHeld(&t.store.commits, n, func(i int) { must(m.Put(t.ctx, key(i), value)) })
}

func (t *trial) cancelledMisses(n int) {
	m, names := t.coldMap(1)
	t.store.reads.hold()
	t.arriveAndLeave(n, func(ctx context.Context) error {
		_, err := m.Get(ctx, names[0])
		return err
	})
}

func (t *trial) subscribers(n int) {
	t.open()
	m := t.newMirror("")
	t.arriveAndLeave(n, func(ctx context.Context) (err error) {
		for _, err = range m.Watch(ctx) {
			continue
		}
		return err
	})
}

// arriveAndLeave starts n calls that block, and then cancels them in random order.
func (t *trial) arriveAndLeave(n int, call func(context.Context) error) {
	cancels, ended := make([]context.CancelFunc, n), make(chan error)
	t.spend(func() {
		for i := range n {
			ctx, cancel := context.WithCancel(t.ctx)
			cancels[i] = cancel
			go func() { ended <- call(ctx) }()
		}
		settle()
	})
	t.fullest()
	t.spend(func() {
		for _, i := range seeded(0).Perm(n) {
			cancels[i]()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				panic(fmt.Sprintf("a cancelled call returned %v", err))
			}
		}
	})
}

// collections opens maps and mirrors by turns, spread over some prefixes.
func (t *trial) collections(n, prefixes int) {
	t.open()
	closers := make([]func() error, n)
	t.spend(func() {
		for i := range n {
			if prefix := fmt.Sprintf("%d/", i%prefixes); i%2 == 0 {
				closers[i] = t.newMap(prefix).Close
			} else {
				closers[i] = t.newMirror(prefix).Close
			}
		}
	})
	t.fullest()
	t.spend(func() {
		for _, i := range seeded(0).Perm(n) {
			check(closers[i]())
		}
	})
}

// wideWatch times changes alone. Each touches one mirror, and is committed once
// the subscriber has the one before.
func (t *trial) wideWatch(n int) {
	t.open()
	mirrors := make([]cache.Collection, n)
	for i := range mirrors {
		mirrors[i] = t.newMirror(fmt.Sprintf("%d/", i))
	}
	seen := make(chan store.Revision)
	go func() {
		for change, err := range t.cache.Watch(t.ctx, mirrors...) {
			check(err)
			seen <- change.Revision()
		}
	}()
	<-seen
	t.fullest()
	t.spend(func() {
		for i := range 2000 {
			rev := commit(t.ctx, t.store, fmt.Sprintf("/b/%d/key", i%n), encoded)
			expect("the subscriber's revision", <-seen, rev)
		}
	})
}

func nextEpoch(p partition) (partition, error) {
	p.Epoch++
	return p, nil
}

func (t *trial) wideTxn(n int) {
	fill(t.ctx, t.store, "/b/", n, encoded)
	t.open()
	m := t.newMirror("")
	t.spend(func() {
		must(t.cache.Txn(t.ctx, func(tx *cache.Tx) error {
			for i := range n {
				check(m.In(tx).Update(key(i), nextEpoch))
			}
			return nil
		}))
	})
	t.fullest()
}

// longKeys writes and reads keys that differ only at their ends, in a map and a mirror.
func (t *trial) longKeys(n int) {
	t.open()
	m, mirror := t.newMap(""), t.newMirror("")
	t.spend(func() {
		for i := range 1000 {
			name := fmt.Sprintf("%0*d", n, i)
			must(m.Put(t.ctx, name, value))
			must(m.Get(t.ctx, name))
			must(mirror.Get(t.ctx, name))
		}
	})
	t.fullest()
}

func (t *trial) brokenStats(n int) {
	fill(t.ctx, t.store, "/b/", n, []byte("not JSON"))
	t.open()
	t.newMirror("")
	t.fullest()
	t.spend(func() {
		for range 1000 {
			expect("broken values", t.cache.Stats().Collections[0].Broken, n)
		}
	})
}

// brokenMap reads numbers that are too long for their field, so that the codec's
// error quotes the whole value.
func (t *trial) brokenMap(n int) {
	fill(t.ctx, t.store, "/b/", n, []byte(`{"leader":`+strings.Repeat("9", 2000)+`}`))
	t.open(cache.WithMaxBytes(brokenBudget))
	m := t.newMap("")
	t.spend(func() {
		for i := range n {
			_, err := m.Get(t.ctx, key(i))
			_, broken := errors.AsType[*cache.DecodeError](err)
			expect("the value is broken", broken, true)
		}
	})
	t.fullest()
}

func (t *trial) sessions(n int) {
	t.open()
	m, sessions := t.newMap(""), make([]*cache.Session, n)
	t.spend(func() {
		for i := range sessions {
			sessions[i] = must(t.cache.NewSession(t.ctx, time.Minute))
			must(m.Put(t.ctx, key(i), value, cache.WithSession(sessions[i])))
		}
	})
	t.fullest()
	t.spend(func() {
		for _, s := range sessions {
			check(s.Close())
		}
	})
}

// indexTerms builds an index, and then changes half of the terms of every key.
func (t *trial) indexTerms(n int) {
	const size = 1000
	fill(t.ctx, t.store, "/b/", size, encoded)
	t.open()
	m := t.newMirror("")
	var index *cache.Index[partition]
	t.spend(func() {
		index = cache.NewIndex(m, func(e *cache.Entry[partition]) []string {
			terms := make([]string, n)
			for i := range terms {
				terms[i] = strconv.Itoa(e.Value().Epoch*(n+1)/2 + i)
			}
			return terms
		})
		for i := range size {
			must(m.Update(t.ctx, key(i), nextEpoch))
		}
	})
	t.fullest()
	runtime.KeepAlive(index)
}
