package watch

import (
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/store"
)

// maxWants bounds the revisions remembered. The lowest and the highest are
// always among them, so forgetting one can only slow its answer.
const maxWants = 256

// wantLapse is how long a want lasts unless it is repeated.
// A revision that nobody waits for any more is no reason to poll.
const wantLapse = 5 * time.Second

// wants holds the revisions that a watcher was asked to reach and has not.
type wants struct {
	// A new want signals these, which wake pollProgress and detectStall.
	wakePoller, wakeDetector chan struct{}

	mu      sync.Mutex
	reached store.Revision
	// required is wanted by the watcher itself. It comes first and does not lapse.
	required store.Revision
	revs     []store.Revision             // ascending, all above reached
	asked    map[store.Revision]time.Time // when each of revs was last asked for
}

func newWants() *wants {
	return &wants{wakePoller: make(chan struct{}, 1), wakeDetector: make(chan struct{}, 1), asked: map[store.Revision]time.Time{}}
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
	w.asked[rev] = time.Now()
	if len(w.revs) > maxWants {
		w.forgetLocked(maxWants-1, maxWants)
	}
	signal(w.wakePoller)
	signal(w.wakeDetector)
}

// require wants rev, even though it has been reached, until it is called with zero.
func (w *wants) require(rev store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.required = rev
}

func (w *wants) reach(rev store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reached = rev
	i, _ := slices.BinarySearch(w.revs, rev+1)
	w.forgetLocked(0, i)
}

func (w *wants) forgetLocked(from, to int) {
	for _, rev := range w.revs[from:to] {
		delete(w.asked, rev)
	}
	w.revs = slices.Delete(w.revs, from, to)
}

// lowest returns the lowest revision wanted, or zero, and the revision reached.
func (w *wants) lowest() (want, reached store.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.revs) > 0 && time.Since(w.asked[w.revs[0]]) > wantLapse {
		w.forgetLocked(0, 1)
	}
	if w.required != 0 || len(w.revs) == 0 {
		return w.required, w.reached
	}
	return w.revs[0], w.reached
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
