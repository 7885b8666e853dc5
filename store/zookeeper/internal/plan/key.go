package plan

import (
	"fmt"
	"strings"

	"github.com/metacache/metacache/store"
)

// CheckNewKey returns an error if key could not be created, whatever the tree holds.
func (l Layout) CheckNewKey(key string) error {
	if err := l.checkKey(key); err != nil {
		return err
	}
	return checkDepth(key)
}

func checkDepth(path string) error {
	if depth := strings.Count(path, "/"); depth > maxDepth {
		return fmt.Errorf("%w: %.100q has %d segments, and the limit is %d", store.ErrTooLarge, path, depth, maxDepth)
	}
	return nil
}
