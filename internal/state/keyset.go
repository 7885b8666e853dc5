package state

import "github.com/tidwall/btree"

// A keySet is a sorted map that a view shares with its forks until one changes it.
// The zero value is empty.
type keySet[V any] struct {
	tree *btree.Map[string, V]
	// shared says that another set has the same tree, which must be copied first.
	shared bool
}

// fork returns a set that can be changed without changing s, which no longer may be.
func (s *keySet[V]) fork() keySet[V] { return keySet[V]{s.tree, s.tree != nil} }

func (s *keySet[V]) own() *btree.Map[string, V] {
	if s.tree == nil {
		s.tree = new(btree.Map[string, V])
	} else if s.shared {
		s.tree, s.shared = s.tree.Copy(), false
	}
	return s.tree
}

func (s *keySet[V]) len() int {
	if s.tree == nil {
		return 0
	}
	return s.tree.Len()
}

func (s *keySet[V]) has(key string) (found bool) {
	if s.tree != nil {
		_, found = s.tree.Get(key)
	}
	return found
}

func (s *keySet[V]) all(yield func(string, V) bool) {
	if s.tree != nil {
		s.tree.Scan(yield)
	}
}

// maxListed is how many of a collection's broken keys its stats name.
const maxListed = 20

// A brokenSet has the keys of a collection whose entries are errors, and those errors.
type brokenSet = keySet[error]

// replaceBroken takes account of a key's entry changing from old to cur. Either may be nil.
func replaceBroken[T any](b *brokenSet, old, cur *Entry[T]) {
	if cur.broken() {
		_, _ = b.own().Set(cur.Key, cur.Err) // which returns the key's old error
	} else if old.broken() {
		_, _ = b.own().Delete(old.Key)
	}
}

// firstBroken returns the errors of the first maxListed keys, in their order.
func firstBroken(b *brokenSet) (errs []error) {
	for _, err := range b.all {
		errs = append(errs, err)
		if len(errs) == maxListed {
			break
		}
	}
	return errs
}
