package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/state"
)

const (
	// bulkWindow is how many items' functions run at once.
	bulkWindow = 128
	// bulkInFlight is how many transactions of one Bulk are in flight at once.
	bulkInFlight = 4
	// bulkRefusals is how many items the store may refuse in a row. It may object to one
	// key or to every write, as when it is full, and its error does not say which.
	bulkRefusals = 16
)

// A bulk is one call of Bulk. Items are known by their positions.
//
// It takes a window of items from the queue and runs their functions concurrently, each
// on a Tx of its own. Then it adds those plans, in order, to the open batch, which is
// sent when it is full. A plan that shares a key with the open batch is made again on
// top of that. One that shares a key with a batch in flight is made again once that has
// ended. So the batches in flight never conflict with one another.
//
// Only the caller's goroutine changes a bulk.
type bulk struct {
	ctx      context.Context
	c        *Cache
	cfg      writeConfig
	fn       func(tx *Tx, item int) error
	progress []progressOption

	queue []int // the items from head on are in no batch yet
	head  int
	again []int // items that are to go back to the queue
	// share limits how many items may be in a batch with one whose last batch failed.
	// At zero, the item runs as a transaction of its own.
	share map[int]int

	open     *batch
	sent     []*batch // in flight, or ended since the window began
	results  chan *batch
	inFlight int
	ended    int      // counts the batches that have
	releases []func() // for the keys that the window has read

	outcomes  []error // errStopped until an item has one
	committed int
	refused   map[int]bool // the items that the store has refused
	stopped   error        // why no more is sent
}

// A plan is what one run of an item's function has read and written.
type plan struct {
	item    int
	tx      *Tx
	guards  []Guard // that the function gave to its calls
	verdict error   // the function's error; then the reads are confirmed, and nothing is written
	err     error   // why the plan cannot be used
	after   int     // bulk.ended when it was made
	base    *batch  // whose keys it has used, if any
}

func newBulk(ctx context.Context, c *Cache, cfg bulkConfig, items int, fn func(*Tx, int) error) *bulk {
	b := &bulk{
		ctx: ctx, c: c, cfg: cfg.write, fn: fn, progress: cfg.progress,
		queue: make([]int, items), outcomes: make([]error, items), share: map[int]int{}, refused: map[int]bool{},
		open: newBatch(cfg.write), results: make(chan *batch, bulkInFlight),
	}
	for i := range items {
		b.queue[i], b.outcomes[i] = i, errStopped
	}
	return b
}

// run does the work, and returns each item's outcome.
func (b *bulk) run() []error {
	for b.stopped == nil {
		switch {
		case len(b.again) > 0:
			b.requeue()
		case b.head < len(b.queue):
			b.runWindow()
		case len(b.open.plans) > 0:
			b.send()
		case b.inFlight > 0:
			b.awaitOne()
		default:
			return b.outcomes
		}
	}
	b.awaitAll()
	b.explainStop()
	return b.outcomes
}

// proceeding reports whether more plans may be added to the open batch.
func (b *bulk) proceeding() bool { return b.stopped == nil && len(b.again) == 0 }

// requeue puts the items of failed batches back at the head of the queue. Those of the
// open batch go too, since they may have read the same outdated keys.
func (b *bulk) requeue() {
	b.awaitAll()
	for _, p := range b.open.plans {
		b.again = append(b.again, p.item)
	}
	slices.Sort(b.again)
	b.head -= len(b.again)
	copy(b.queue[b.head:], b.again)
	b.again, b.open = nil, newBatch(b.cfg)
}

// runWindow moves items from the head of the queue to batches.
func (b *bulk) runWindow() {
	for len(b.results) > 0 {
		b.awaitOne()
	}
	epoch, err := b.c.follower.CurrentEpoch(b.ctx)
	if err = cmp.Or(b.ctx.Err(), err); err != nil {
		b.stop(err)
	}
	if !b.proceeding() {
		return
	}
	items := b.queue[b.head:min(b.head+bulkWindow, len(b.queue))]
	if alone := slices.IndexFunc(items, func(item int) bool { return b.shareOf(item) == 0 }); alone == 0 {
		b.runAlone(items[0])
		return
	} else if alone > 0 {
		items = items[:alone]
	}
	b.sent = slices.DeleteFunc(b.sent, func(t *batch) bool { return t.ended != 0 })
	defer func() {
		for _, release := range b.releases {
			release()
		}
		b.releases = nil
	}()
	for _, p := range b.planAll(items, epoch) {
		if !b.place(p) {
			return
		}
		b.head++
	}
}

// planAll runs the functions of items concurrently. A goroutine that finds an item left
// starts one more, and takes items until it has to wait for the store. So there are only
// a few if all keys are in memory, and one for each item if all have to wait.
func (b *bulk) planAll(items []int, epoch state.Epoch) []*plan {
	plans := make([]*plan, len(items))
	for i, item := range items {
		plans[i] = b.newPlan(item, epoch)
	}
	var taken atomic.Int64
	take := func() int { return int(taken.Add(1)) - 1 }
	var workers sync.WaitGroup
	var work func()
	work = func() {
		i := take()
		if i < len(plans) {
			workers.Go(work)
		}
		for ; i < len(plans); i = take() {
			b.fill(plans[i])
		}
	}
	workers.Go(work)
	workers.Wait()
	for _, p := range plans {
		b.releases = append(b.releases, p.tx.releases...)
	}
	return plans
}

// planOnTop runs an item's function again, and lets it see the open batch.
func (b *bulk) planOnTop(old *plan) *plan {
	p := b.newPlan(old.item, old.tx.epoch)
	p.tx.earlier = b.open.keys
	if b.fill(p); p.tx.inherited {
		p.base = b.open
	}
	b.releases = append(b.releases, p.tx.releases...)
	return p
}

var errExited = errors.New("the function ended its goroutine")

func (b *bulk) newPlan(item int, epoch state.Epoch) *plan {
	tx := b.c.newTx(b.ctx, epoch, b.cfg)
	tx.inBulk = true
	return &plan{item: item, tx: tx, err: errExited, after: b.ended}
}

func (b *bulk) fill(p *plan) {
	p.verdict = b.call(p.tx, p.item)
	p.err, p.tx.err = p.tx.err, errTxOver
	p.guards = p.tx.cfg.guards[len(b.cfg.guards):]
}

// call runs the caller's function. A panic would lose the other items' outcomes, and
// on one of our goroutines the caller could not recover from it.
func (b *bulk) call(tx *Tx, item int) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the function panicked: %v\n%s", r, debug.Stack())
		}
	}()
	return b.fn(tx, item)
}

// place adds a plan, or a later one for its item, to a batch, or else fails the item.
// It returns false if the item has to stay in the queue.
func (b *bulk) place(p *plan) bool {
	for b.proceeding() {
		limits, others := b.c.Limits(), len(b.open.plans) > 0
		switch earlier := b.sentBefore(p); {
		case overtaken(p.err):
			b.retry([]*plan{p})
			return true
		case b.fatal(p.err):
			b.stop(p.err)
		case earlier != nil:
			for earlier.ended == 0 {
				b.awaitOne()
			}
			p = b.planOnTop(p)
		case p.tx.earlier == nil && b.open.overlaps(p):
			p = b.planOnTop(p)
		case others && (b.open.excludes(p) || p.tx.inherited && p.err != nil):
			// The item may work in a later transaction, such as to create a key
			// that this one deletes.
			b.send()
		case p.err != nil:
			b.outcomes[p.item] = p.err
			return true
		case b.open.add(p, limits, b.shareOf(p.item)):
			return true
		case others && (p.tx.inherited || newBatch(b.cfg).add(p, limits, 1)):
			b.send()
		default:
			b.outcomes[p.item] = tooLarge(p, b.cfg, limits)
			return true
		}
	}
	return false
}

// sentBefore returns a batch that has been sent, that p overlaps or was made on top of,
// and whose outcome was not known when p was made. It returns nil if there is none.
func (b *bulk) sentBefore(p *plan) *batch {
	for _, t := range b.sent {
		if (t.ended == 0 || t.ended > p.after) && (t == p.base || t.overlaps(p) || t.mayOverlap(p)) {
			return t
		}
	}
	return nil
}

// send commits the open batch in the background, unless one fails while it waits.
func (b *bulk) send() {
	if b.inFlight == bulkInFlight {
		b.awaitOne()
	}
	if !b.proceeding() {
		return
	}
	t := b.open
	b.open, b.sent = newBatch(b.cfg), append(b.sent, t)
	b.inFlight++
	go func() {
		t.err = t.commit(b.ctx, b.c)
		b.results <- t
	}()
}

func (b *bulk) awaitOne() {
	t := <-b.results
	b.inFlight--
	b.ended++
	t.ended = b.ended
	b.settle(t)
}

func (b *bulk) awaitAll() {
	for b.inFlight > 0 {
		b.awaitOne()
	}
}

// runAlone runs the item at the head of the queue, which keeps losing to other writers,
// as Txn would. That takes turns with them, and pauses between its tries.
func (b *bulk) runAlone(item int) {
	if len(b.open.plans) > 0 {
		b.send()
	}
	if b.awaitAll(); !b.proceeding() {
		return
	}
	b.head++
	_, err := b.c.transact(b.ctx, func(tx *Tx) error { return b.call(tx, item) }, b.cfg)
	if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
		err = own.error
	} else if b.fatal(err) {
		b.stop(err)
	}
	b.conclude([]*plan{{item: item, verdict: err}})
}
