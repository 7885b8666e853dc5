package history_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
)

// A worker is one client for one round. It keeps a record of its own.
type worker struct {
	run     *run
	node    *node // nil for an outside writer
	id      int
	rand    *rand.Rand
	values  int
	grouped bool // whether all its writes use group commit
	record
	unanswered  map[string]int // reads, by error
	sessionEnds []string       // how each of its sessions ended
}

// work repeats a job until stop is closed. Its rests are the probes that
// measure the scheduler's pauses.
func (w *worker) work(ctx context.Context, stop <-chan struct{}, rest time.Duration, job func(*worker, context.Context)) {
	for {
		// Some calls give up early, so that cancellation meets every stage.
		limit := time.Second
		if w.rand.IntN(20) == 0 {
			limit = time.Duration(w.rand.Int64N(int64(3 * time.Millisecond)))
		}
		call, cancel := context.WithTimeout(ctx, limit)
		job(w, call)
		cancel()
		began := time.Now()
		time.Sleep(rest)
		w.pause = max(w.pause, time.Since(began)-rest)
		select {
		case <-stop:
			return
		default:
		}
	}
}

func (w *worker) key() string { return keys[w.rand.IntN(len(keys))] }

// pair returns a key of each half.
func (w *worker) pair() (a, b string) {
	return halves[0][w.rand.IntN(len(halves[0]))], halves[1][w.rand.IntN(len(halves[1]))]
}

func (w *worker) value() string {
	w.values++
	return fmt.Sprintf("%d.%d.%d", w.run.checker.round, w.id, w.values)
}

// excuse accepts the error of a call if it is one of those allowed.
func (w *worker) excuse(promise, kind string, err error, allowed ...error) {
	if w.run.swapped.Load() {
		allowed = append(slices.Clip(allowed), cache.ErrRestored)
	}
	if i := slices.IndexFunc(allowed, func(target error) bool { return errors.Is(err, target) }); i >= 0 {
		w.unanswered[allowed[i].Error()]++
	} else {
		w.violations = append(w.violations, violated(promise, "%s failed: %v", kind, err))
	}
}

// outages are the errors that a fault may cause.
var outages = []error{cache.ErrStale, cache.ErrUnavailable, context.DeadlineExceeded, context.Canceled}
