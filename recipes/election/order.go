package election

import (
	"github.com/tidwall/btree"

	"github.com/metacache/metacache/cache"
)

// An entry is a candidate's key. Its record is kept as bytes: one that cannot be
// decoded still has its place, and to pass over it would make two leaders.
type entry = cache.Entry[[]byte]

func arrivedBefore(a, b *entry) bool {
	if a.Created() != b.Created() {
		return a.Created() < b.Created()
	}
	return a.Key() < b.Key()
}

// An order keeps the candidates that a subscriber has heard of, first come first.
type order struct{ tree *btree.BTreeG[*entry] }

func newOrder() order {
	return order{btree.NewBTreeGOptions(arrivedBefore, btree.Options{NoLocks: true})}
}

func (o order) apply(ev cache.Event[[]byte]) {
	if ev.Old != nil {
		o.tree.Delete(ev.Old)
	}
	if ev.New != nil {
		o.tree.Set(ev.New)
	}
}

// first returns the leader, or nil.
func (o order) first() *entry {
	e, _ := o.tree.Min()
	return e
}
