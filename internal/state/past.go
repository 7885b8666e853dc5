package state

import (
	"errors"

	"github.com/metacache/metacache/store"
)

// An answer is what the store says when asked whether it once had a version of a key.
type answer int

const (
	// cannotTell is for a revision that is compacted, or a read that failed.
	cannotTell answer = iota
	had
	// lacked means that the store has another history than the one in which the version was seen.
	lacked
)

// askPast looks for a match at a revision that the cache has seen. A store may deny that it has
// that revision at all: it has not reached it again since a restore, or it knows that it lost it.
func askPast(read Reader, req store.ReadRequest, match func(*store.KeyValue) (bool, error)) (answer, error) {
	switch found, err := find(read, req, match); {
	case found:
		return had, nil
	case err == nil || errors.Is(err, store.ErrFutureRevision) || errors.Is(err, store.ErrRestored):
		return lacked, nil
	case errors.Is(err, store.ErrCompacted):
		return cannotTell, nil
	default:
		return cannotTell, err
	}
}

// errFound ends a read that has found what it was looking for.
var errFound = errors.New("found")

// find reports whether a read has a key for which match is true.
func find(read Reader, req store.ReadRequest, match func(*store.KeyValue) (bool, error)) (bool, error) {
	err := read(req, func(page store.Page) error {
		for i := range page.KVs {
			switch matches, err := match(&page.KVs[i]); {
			case err != nil:
				return err
			case matches:
				return errFound
			}
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
