package write

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/store"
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

// ErrStopped is the outcome of the items that a Bulk did not get to.
var ErrStopped = errors.New("not written, since the work stopped")

// A bulk is one call of Bulk. Only the caller's goroutine changes it.
type bulk struct {
	w        *Writer
	ctx      context.Context
	opts     Options
	fn       func(tx *Tx, index int) error
	progress func(committed int)

	outcomes  []error // ErrStopped until an item has one
	committed int
	refusals  int   // by the store, since the last item that was committed
	stopped   error // why no more is sent
}

// Bulk runs fn for each index below n, as if in a transaction each, and commits those in
// full groups. It returns each item's outcome and, if some are [ErrStopped], the cause.
func (w *Writer) Bulk(ctx context.Context, opts Options, n int, fn func(*Tx, int) error, progress func(committed int)) (outcomes []error, stopped error) {
	b := &bulk{w: w, ctx: ctx, opts: opts, fn: fn, progress: progress, outcomes: make([]error, n)}
	indexes := make([]int, n)
	for i := range n {
		indexes[i], b.outcomes[i] = i, ErrStopped
	}
	b.commitAll(indexes)
	return b.outcomes, b.stopped
}

// commitAll returns once each of the items has its outcome, or the work has stopped.
func (b *bulk) commitAll(indexes []int) {
	p := &packer{bulk: b, open: newItemGroup()}
	for window := range slices.Chunk(indexes, bulkWindow) {
		if b.stopped == nil {
			p.pack(window)
		}
	}
	p.flush()
}

// A packer adds items, in order, to an open group, and sends that when it is full. An item
// that depends on the open group runs again, and sees that group's writes. One that depends
// on a group in flight runs again once that is settled. So groups in flight never conflict.
type packer struct {
	*bulk
	open    *itemGroup
	sent    []*itemGroup // in flight when the window began, or sent since
	settled int          // how many of those
	runs    []*Tx        // of the window
}

// pack runs a window of items concurrently, and places them.
func (p *packer) pack(window []int) {
	for p.settled < len(p.sent) && len(p.sent[p.settled].done) > 0 {
		p.settleUpTo(p.settled + 1)
	}
	p.sent, p.settled = slices.Delete(p.sent, 0, p.settled), 0
	epoch, err := p.w.currentEpoch(p.ctx)
	p.stop(err)
	if p.stopped != nil {
		return
	}
	defer func() {
		for _, tx := range p.runs {
			tx.release()
		}
		p.runs = p.runs[:0]
	}()
	items := make([]*item, len(window))
	for i, index := range window {
		items[i] = p.newItem(index, epoch, nil)
	}
	concurrently(items, p.run)
	for _, it := range items {
		p.place(it)
	}
}

// place adds an item to a group, running it again if need be, or else gives it its outcome.
func (p *packer) place(it *item) {
	limits := p.w.config.Store.Limits()
	for p.stopped == nil {
		others := len(p.open.items) > 0
		switch earlier := slices.IndexFunc(p.sent[it.after:], it.mustFollow); {
		case overtaken(it.err):
			p.flush()
			p.commitAlone(it.index)
			return
		case p.fatal(it.err):
			p.stop(it.err)
		case earlier >= 0:
			p.settleUpTo(it.after + earlier + 1)
			it = p.runOnTop(it)
		case it.base != p.open && it.mustSee(p.open):
			it = p.runOnTop(it)
		case others && (it.cannotJoin(p.open) || it.inherited && it.err != nil):
			// The item may work in a later transaction, such as to create a key
			// that this one deletes.
			p.send()
		case it.err != nil:
			p.outcomes[it.index] = it.err
			return
		case p.open.fits(it.request, limits):
			p.open.addItem(it)
			if !p.open.size.within(limits) { // it is to fail, before another item can replace its values
				p.send()
			}
			return
		default:
			p.send()
		}
	}
}

// send commits the open group in the background.
func (p *packer) send() {
	p.settleUpTo(len(p.sent) - bulkInFlight + 1)
	g := p.open
	if p.stopped != nil || len(g.items) == 0 {
		return
	}
	p.open, p.sent = newItemGroup(), append(p.sent, g)
	now := p.w.pipeline.now()
	for _, r := range g.members {
		r.submitted = now
	}
	go func() { g.done <- p.w.commitInOrder(p.ctx, &g.group) }()
}

func (p *packer) flush() {
	p.send()
	p.settleUpTo(len(p.sent))
}

// settleUpTo settles the first n groups that were sent.
func (p *packer) settleUpTo(n int) {
	for ; p.settled < n; p.settled++ {
		p.settle(p.sent[p.settled])
	}
}

// settle waits for a group's commit, and gives its items their outcomes. Those that have to
// go again do so in two halves, one after the other. That finds an item that the store
// refuses, and a key that keeps changing soon holds up only the items that use it.
func (b *bulk) settle(g *itemGroup) {
	late := <-g.done
	var again []int
	before, anyFailed := b.committed, false
	for _, it := range g.items {
		err := b.w.outcomeOf(it.request, &g.group, late).err
		switch { // safeguard: bulk-is-not-resent
		case err == nil:
			b.record(it.index, it.verdict)
		case errors.Is(err, store.ErrUnknownOutcome):
			b.record(it.index, err)
		case errors.Is(err, errSplit), errors.Is(err, errNotItsFault), overtaken(err),
			anyFailed && it.inherited: // it may have failed for what it saw of a failed item
			again = append(again, it.index)
		case b.fatal(err):
			b.stop(err)
		case errors.Is(err, store.ErrTooLarge):
			b.record(it.index, it.nameLargestKey(err))
		default:
			b.record(it.index, err)
			if errors.Is(err, g.answer.Load().err) && !errors.Is(err, session.ErrLost) {
				b.countRefusal(err)
			}
		}
		anyFailed = anyFailed || err != nil && !errors.Is(err, errNotItsFault)
	}
	if b.committed > before {
		b.progress(b.committed)
	}
	switch {
	case len(again) == 1 && len(g.items) == 1:
		b.commitAlone(again[0])
	case len(again) > 0:
		b.commitAll(again[:len(again)/2])
		b.commitAll(again[len(again)/2:])
	}
}

// commitAlone runs an item that keeps losing to other writers as Txn would. That takes
// turns with them, and pauses between its tries.
func (b *bulk) commitAlone(index int) {
	if b.stopped != nil {
		return
	}
	_, err := b.w.Transact(b.ctx, b.opts, func(tx *Tx) error { return b.call(tx, index) })
	b.record(index, err)
	if err == nil {
		b.progress(b.committed)
	}
}

func (b *bulk) record(index int, outcome error) {
	b.outcomes[index] = outcome
	if outcome == nil {
		b.committed, b.refusals = b.committed+1, 0
	} else if b.fatal(outcome) {
		b.stop(outcome)
	}
}

// countRefusal counts the items that the store refuses in a row. Groups are settled in
// order, each with its halves, so these are in a row in the caller's list too.
func (b *bulk) countRefusal(err error) {
	b.refusals++
	if b.refusals >= bulkRefusals {
		b.stop(err)
	}
}

func (b *bulk) stop(cause error) { b.stopped = cmp.Or(b.stopped, cause) }

// fatal reports whether err would fail the remaining items too, or leaves it unknown
// what they should see.
func (b *bulk) fatal(err error) bool {
	switch err := err.(type) { //nolint:errorlint // these are never wrapped
	case nil, FuncError:
		return false
	case *GuardError:
		return slices.ContainsFunc(err.Failed, func(g Guard) bool { return slices.Contains(b.opts.Guards, g) })
	}
	return unanswered(err) || cmp.Or(b.w.checkSessions(b.opts), b.ctx.Err(), b.w.config.Follower.Life().Err()) != nil
}
