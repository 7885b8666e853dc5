package write

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// An item is one run of a Bulk's function.
type item struct {
	index int
	tx    *Tx
	// These are the results of Tx.run.
	request      *request
	verdict, err error

	accesses  []access
	after     int        // how many of packer.sent were settled when it ran
	base      *itemGroup // whose writes it can see, if any
	inherited bool       // whether it has seen any of them
}

// An access is a key or a prefix that an item has named. It counts as written if the item
// asked to write it, even if that failed: when the item runs again, it may succeed.
type access struct {
	store.Range
	writes bool
	guard  bool // whether it is named by a guard of the caller's
}

// note records an access. Outside a Bulk the item is nil, and it does nothing.
func (it *item) note(a access) {
	if it != nil {
		it.accesses = append(it.accesses, a)
	}
}

// earlier returns what the items before this one have made of key, or nil.
func (it *item) earlier(key string) *change {
	if it == nil || it.base == nil {
		return nil
	}
	return it.base.change(key)
}

func (p *packer) newItem(index int, epoch state.Epoch, base *itemGroup) *item {
	it := &item{index: index, tx: newTx(p.ctx, epoch, p.opts), err: errExited, after: p.settled, base: base}
	it.tx.item, p.runs = it, append(p.runs, it.tx)
	return it
}

var errExited = errors.New("the function ended its goroutine")

func (b *bulk) run(it *item) {
	it.request, it.verdict, it.err = it.tx.run(func(tx *Tx) error { return b.call(tx, it.index) }) // safeguard: bulk-guards-every-transaction
}

// runOnTop runs an item's function again, and lets it see the open group.
func (p *packer) runOnTop(old *item) *item {
	it := p.newItem(old.index, old.tx.epoch, p.open)
	p.run(it)
	return it
}

// call runs the caller's function. A panic would lose the other items' outcomes, and
// on one of our goroutines the caller could not recover from it.
func (b *bulk) call(tx *Tx, index int) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the function panicked: %v\n%s", r, debug.Stack())
		}
	}()
	return b.fn(tx, index)
}

// concurrently runs all items. A goroutine that finds an item left starts one more, and
// takes items until it has to wait for the store. So there are only a few if all keys are
// in memory, and one for each item if all have to wait.
func concurrently(items []*item, run func(*item)) {
	var taken atomic.Int64
	take := func() int { return int(taken.Add(1)) - 1 }
	var workers sync.WaitGroup
	var work func()
	work = func() {
		i := take()
		if i < len(items) {
			workers.Go(work)
		}
		for ; i < len(items); i = take() {
			run(items[i])
		}
	}
	workers.Go(work)
	workers.Wait()
}

// nameLargestKey adds to err the key that takes the most room in the item's request.
func (it *item) nameLargestKey(err error) error {
	var key string
	if r := it.request; len(r.changes) > 0 {
		key = slices.MaxFunc(r.changes, func(a, b change) int { return a.size() - b.size() }).Key
	} else if len(r.reads) > 0 {
		key = slices.MaxFunc(r.reads, func(a, b store.Guard) int { return len(a.Key) - len(b.Key) }).Key
	} else {
		return err
	}
	return fmt.Errorf("the item with the key %.4096q: %w", key, err)
}

// An itemGroup is a group of a Bulk's items, with all that they have named.
type itemGroup struct {
	group
	items    []*item
	keys     map[string]bool // whether each is written
	prefixes []access
	done     chan error // gets the result of the commit
}

func newItemGroup() *itemGroup {
	return &itemGroup{keys: map[string]bool{}, done: make(chan error, 1)}
}

func (g *itemGroup) addItem(it *item) {
	g.add(it.request)
	g.items = append(g.items, it)
	for _, a := range it.accesses {
		if a.Prefix {
			g.prefixes = append(g.prefixes, a)
		} else if a.writes || !g.keys[a.Key] {
			g.keys[a.Key] = a.writes
		}
	}
}

// touches reports whether the group's items have named any key in r, and whether to write it.
func (g *itemGroup) touches(r store.Range) (named, written bool) {
	written, named = g.keys[r.Key]
	if r.Prefix {
		for key, writes := range g.keys {
			if r.Contains(key) {
				named, written = true, written || writes
			}
		}
	}
	for _, a := range g.prefixes {
		if a.Contains(r.Key) || r.Contains(a.Key) {
			named, written = true, written || a.writes
		}
	}
	return named, written
}

// mustFollow reports whether it matters which of the item and g takes effect first.
func (it *item) mustFollow(g *itemGroup) bool {
	return slices.ContainsFunc(it.accesses, func(a access) bool {
		named, written := g.touches(a.Range)
		return written || named && a.writes
	})
}

// mustSee reports whether g writes a key that the item has named.
func (it *item) mustSee(g *itemGroup) bool {
	return slices.ContainsFunc(it.accesses, func(a access) bool {
		_, written := g.touches(a.Range)
		return written
	})
}

// cannotJoin reports whether the item depends on g's writes in a way that running on top of
// them does not settle. It sees only the keys that g writes by name, and only if it names
// them too. And the store checks the caller's guards before any write.
func (it *item) cannotJoin(g *itemGroup) bool {
	return slices.ContainsFunc(it.accesses, func(a access) bool {
		if a.Prefix || a.guard {
			_, written := g.touches(a.Range)
			return written
		}
		return slices.ContainsFunc(g.prefixes, func(prefix access) bool { return prefix.writes && prefix.Contains(a.Key) })
	})
}
