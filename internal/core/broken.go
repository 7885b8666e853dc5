package core

import "github.com/tidwall/btree"

// maxListed is how many of a collection's broken keys its stats name.
const maxListed = 20

// A brokenSet has the keys of a collection whose entries are errors, and those
// errors. The zero value is empty.
type brokenSet struct {
	byKey *btree.Map[string, error]
	// shared says that another set has the same tree, which must be copied first.
	shared bool
}

// fork returns a set that can be changed without changing b.
func (b *brokenSet) fork() brokenSet { return brokenSet{b.byKey, b.byKey != nil} }

func (b *brokenSet) own() *btree.Map[string, error] {
	if b.byKey == nil {
		b.byKey = new(btree.Map[string, error])
	} else if b.shared {
		b.byKey, b.shared = b.byKey.Copy(), false
	}
	return b.byKey
}

// replaceBroken takes account of a key's entry changing from old to cur. Either may be nil.
func replaceBroken[T any](b *brokenSet, old, cur *Entry[T]) {
	if cur.broken() {
		b.own().Set(cur.Key, cur.Err)
	} else if old.broken() {
		b.own().Delete(old.Key)
	}
}

func (b *brokenSet) len() int {
	if b.byKey == nil {
		return 0
	}
	return b.byKey.Len()
}

// first returns the errors of the first maxListed keys, in their order.
func (b *brokenSet) first() (errs []error) {
	if b.byKey != nil {
		b.byKey.Scan(func(_ string, err error) bool {
			errs = append(errs, err)
			return len(errs) < maxListed
		})
	}
	return errs
}
