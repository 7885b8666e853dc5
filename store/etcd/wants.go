package etcd

import (
	"slices"
	"sync"

	"github.com/metacache/metacache/store"
)

// maxWants bounds the revisions remembered. The lowest and the highest are
// always among them, so forgetting one can only slow its answer.
const maxWants = 256

// wants holds the revisions that a watcher was asked to reach and has not.
type wants struct {
	// Each of these is signalled by a new want, and has one receiver.
	prompt, guard chan struct{}

	mu      sync.Mutex
	reached store.Revision
	revs    []store.Revision // ascending, all above reached
}

func newWants() *wants {
	return &wants{prompt: make(chan struct{}, 1), guard: make(chan struct{}, 1)}
}

func (w *wants) add(rev store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rev <= w.reached {
		return
	}
	if i, found := slices.BinarySearch(w.revs, rev); !found {
		w.revs = slices.Insert(w.revs, i, rev)
	}
	if len(w.revs) > maxWants {
		w.revs = slices.Delete(w.revs, maxWants-1, maxWants)
	}
	signal(w.prompt)
	signal(w.guard)
}

func (w *wants) reach(rev store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reached = rev
	i, _ := slices.BinarySearch(w.revs, rev+1)
	w.revs = slices.Delete(w.revs, 0, i)
}

// lowest returns the lowest revision wanted, or zero, and the revision reached.
func (w *wants) lowest() (want, reached store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.revs) == 0 {
		return 0, w.reached
	}
	return w.revs[0], w.reached
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
