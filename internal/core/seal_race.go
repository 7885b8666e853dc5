//go:build race

package core

import (
	"fmt"

	"github.com/metacache/metacache/internal/fingerprint"
)

// A seal is the print that a value had when it was decoded.
type seal struct{ print fingerprint.Print }

// maxCheckedOnRead is the cost above which a value is checked only when it leaves
// the cache, since a loop may ask for it once for each of its elements.
const maxCheckedOnRead = 1000

func (e *Entry[T]) sealValue() { e.seal.print = fingerprint.Of(&e.Value) }

// CheckRead panics if a reader has changed e's value, unless that is slow to tell.
func (e *Entry[T]) CheckRead() {
	if e.seal.print.Cost <= maxCheckedOnRead {
		e.checkSeal()
	}
}

// checkSeal panics if a reader has changed e's value. e may be nil.
func (e *Entry[T]) checkSeal() {
	if e == nil || e.Err != nil || !e.seal.print.Shared || e.seal.print.Sum == 0 {
		return
	}
	if fingerprint.Of(&e.Value).Sum != e.seal.print.Sum {
		panic(fmt.Sprintf("cache: a reader has changed the shared value of key %q (%q in the store, revision %d): copy it first, or use Update",
			e.Key, e.Prefix+e.Key, e.Modified))
	}
}

// sealed says whether there are seals to check.
const sealed = true
