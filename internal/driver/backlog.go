package driver

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/metacache/metacache/store"
)

// readAhead is the number of bytes at which a backlog takes no more batches.
const readAhead = 4 << 20

type size struct{ events, bytes int64 }

func sizeOf(b store.Batch) size {
	const overhead = 96 // of a batch, and of an event
	s := size{events: int64(len(b.Events)), bytes: overhead}
	for i := range b.Events {
		s.bytes += overhead + int64(len(b.Events[i].Key)+len(b.Events[i].Value))
	}
	return s
}

// A backlog holds the batches that a watcher has yielded and the state lacks. A
// watcher cannot say whether it has more, so one goroutine reads ahead while another
// applies. Whatever has piled up meanwhile is then applied in one step.
type backlog struct {
	filling sync.Once // starts the goroutine that reads ahead

	mu      sync.Mutex
	changed sync.Cond // at most one of the two goroutines waits at a time
	batches []store.Batch
	bytes   int64
	err     error // the watcher's, which comes after the batches
	closed  bool
}

func newBacklog() *backlog {
	b := &backlog{}
	b.changed.L = &b.mu
	return b
}

// fill reads w until it fails, and returns that error, or until b is closed.
func (b *backlog) fill(w store.Watcher) error {
	for {
		batch, err := w.Next()
		b.mu.Lock()
		b.err = err
		if err == nil && !b.closed {
			b.batches, b.bytes = append(b.batches, batch), b.bytes+sizeOf(batch).bytes
		}
		b.changed.Signal()
		for b.bytes >= readAhead && !b.closed && err == nil { // safeguard: backlog-is-bounded
			b.changed.Wait()
		}
		done := b.closed || err != nil
		b.mu.Unlock()
		if done {
			return err
		}
	}
}

// take waits for the oldest batch, and returns it with as many more as fit a limit.
// An unproven batch comes alone.
func (b *backlog) take(limit func() size) ([]store.Batch, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.batches) == 0 {
		switch {
		case b.err != nil:
			return nil, b.err
		case b.closed:
			return nil, store.ErrClosed
		}
		b.changed.Wait()
	}
	n, total := 1, sizeOf(b.batches[0])
	if len(b.batches) > 1 && !b.batches[0].Unproven {
		for most := limit(); n < len(b.batches) && !b.batches[n].Unproven; n++ {
			next := sizeOf(b.batches[n])
			if total.events+next.events > most.events || total.bytes+next.bytes > most.bytes {
				break
			}
			total = size{total.events + next.events, total.bytes + next.bytes}
		}
	}
	taken := append([]store.Batch(nil), b.batches[:n]...)
	clear(b.batches[:n])
	b.batches, b.bytes = b.batches[n:], b.bytes-total.bytes
	b.changed.Signal()
	return taken, nil
}

// reach waits until the watcher has yielded a revision, or all that there is room for, and
// takes nothing. It fails if the watcher has ended or reconnected.
func (b *backlog) reach(rev store.Revision) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for seen := 0; ; b.changed.Wait() {
		if b.err != nil || b.closed {
			return cmp.Or(b.err, store.ErrUnavailable)
		}
		for _, batch := range b.batches[seen:] {
			if batch.Unproven || batch.Resumed {
				return fmt.Errorf("%w: the watch reconnected during the reload", store.ErrUnavailable)
			}
			if batch.Revision >= rev {
				return nil
			}
		}
		if b.bytes >= readAhead {
			return nil
		}
		seen = len(b.batches)
	}
}

// close makes take return, and fill once the watcher does.
func (b *backlog) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.batches, b.bytes = true, nil, 0
	b.changed.Broadcast()
}
