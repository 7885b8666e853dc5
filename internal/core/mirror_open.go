package core

import (
	"runtime"
	"sync"

	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// An Opening builds a mirror while the cache goes on following the store. The
// mirror's events are set aside from the start, so that a linearizable read
// begun later, with the events newer than it, is the whole truth.
type Opening[T any] struct {
	m      *Mirror[T]
	epoch  Epoch
	view   *View[T]
	broken brokenSet

	// Guarded by the turn.
	backlog map[string]store.Event // the last event of each key
	void    bool                   // a reload has lost some events
}

// NewMirror starts opening a mirror of at most limit bytes, or of any size if
// limit is zero. The caller reads its prefix, gives the keys to Add, waits for
// the cache to reach the revision of the read, and calls Finish or Abort.
func NewMirror[T any](s *State, schema Schema[T], limit int64) (*Opening[T], error) {
	m := &Mirror[T]{
		Decoder: Decoder[T]{schema: schema, state: s},
		limit:   limit,
	}
	m.init(s)
	s.turn.Lock()
	defer s.turn.Unlock()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.mirrors++
	m.id = s.mirrors
	m.opening = &Opening[T]{m: m, epoch: s.Head().Epoch, view: newView[T](), backlog: map[string]store.Event{}}
	return m.opening, s.attachLocked(m)
}

// Add takes the next keys of the read.
func (o *Opening[T]) Add(kvs []store.KeyValue) error {
	for _, e := range o.decode(kvs) {
		if e != nil {
			o.view.tree.Load(e)
			o.view.bytes += e.weight()
			o.broken.note(&e.Header)
		}
	}
	return o.m.tooLarge(o.view.bytes)
}

// minShare is the fewest keys that are worth a goroutine.
const minShare = 256

// decode returns the entries of kvs, with nil for a key outside the mirror. That
// is most of the work of loading, so it takes up to four cores.
func (o *Opening[T]) decode(kvs []store.KeyValue) []*Entry[T] {
	entries := make([]*Entry[T], len(kvs))
	shares := max(min(runtime.GOMAXPROCS(0), 4, len(kvs)/minShare), 1)
	work := func(share int) {
		for i := share * len(kvs) / shares; i < (share+1)*len(kvs)/shares; i++ {
			if _, ok := o.m.Relative(kvs[i].Key); ok {
				entries[i] = o.m.Entry(o.epoch, kvs[i])
			}
		}
	}
	var others sync.WaitGroup
	for share := 1; share < shares; share++ {
		others.Go(func() { work(share) })
	}
	work(0)
	others.Wait()
	return entries
}

// Abort gives up.
func (o *Opening[T]) Abort() { o.m.Close() }

// Finish brings the mirror from the point that was read up to the head, and
// publishes it. It returns neither a mirror nor an error if the history broke
// meanwhile. Without a mirror, the caller must Abort.
func (o *Opening[T]) Finish(read Mark) (*Mirror[T], error) {
	m, s := o.m, o.m.state
	// This is slow, so it comes before the turn.
	index := m.index.Prepare(o.view.Len(), func(yield func(*table.Node) bool) {
		o.view.tree.Scan(func(e *Entry[T]) bool { return yield(&e.Node) })
	})
	s.turn.Lock()
	defer s.turn.Unlock()
	if err := m.Err(); err != nil {
		return nil, err
	}
	var missed []*store.Event
	for _, ev := range o.backlog {
		if ev.Modified > read.Revision {
			missed = append(missed, &ev)
		}
	}
	u := m.update(o.view, m.decodeEvents(o.epoch, missed))

	s.Mu.Lock()
	defer s.Mu.Unlock()
	next := *s.Head()
	if o.void || o.epoch != read.Epoch || next.Epoch != read.Epoch || !next.Reached(read.Revision) {
		return nil, nil
	}
	m.opening, m.broken = nil, o.broken
	m.index.Adopt(index)
	s.advanceLocked(next, []update{u})
	if err := m.Err(); err != nil {
		return nil, err
	}
	return m, nil
}
