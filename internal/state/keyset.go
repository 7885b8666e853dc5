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
