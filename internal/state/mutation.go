package state

import (
	"fmt"

	"github.com/metacache/metacache/internal/fingerprint"
)

// A valuePrint is the fingerprint that a value had when it was decoded, which shows
// whether a reader has changed it since. It is empty except under the race detector.
type valuePrint [mutationChecks]fingerprint.Print

// maxCheckedOnRead is the cost above which a value is checked only when it leaves
// the cache, since a loop may ask for it once for each of its elements.
const maxCheckedOnRead = 1000

func (e *Entry[T]) recordPrint() {
	for i := range e.print {
		e.print[i] = fingerprint.Of(&e.Value)
	}
}

// CheckRead is checkMutation, unless that would be slow.
func (e *Entry[T]) CheckRead() {
	if mutationChecks > 0 && e.print[:][0].Cost <= maxCheckedOnRead {
		e.checkMutation()
	}
}

// checkMutation panics if a reader has changed e's value, unless an audit has reported that.
// e may be nil.
func (e *Entry[T]) checkMutation() {
	if mutationChecks == 0 || e == nil || e.Err != nil || e.isFlawed() {
		return
	}
	if was := e.print[:][0]; was.Shared && was.Sum != 0 && fingerprint.Of(&e.Value).Sum != was.Sum {
		panic(fmt.Sprintf("cache: a reader has changed the shared value of key %q (%q in the store, revision %d): copy it first, or use Update",
			e.Key, e.Prefix+e.Key, e.Modified))
	}
}
