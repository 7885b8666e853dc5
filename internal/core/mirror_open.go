package core

import (
	"github.com/puzpuzpuz/xsync/v4"

	"github.com/metacache/metacache/internal/counter"
	"github.com/metacache/metacache/store"
)

// An Opening builds a mirror while the cache goes on following the store. The
// mirror's events are set aside from the start, so that a linearizable read
// begun later, with the events newer than it, is the whole truth.
type Opening[T any] struct {
	m     *Mirror[T]
	epoch Epoch
	view  *View[T]

	// Guarded by the turn.
	backlog map[string]store.Event // the last event of each key
	void    bool                   // a reload has lost some events
}

// NewMirror starts opening a mirror of at most limit bytes, or of any size if
// limit is zero. The caller reads its prefix, gives the keys to Add, waits for
// the cache to reach the revision of the read, and calls Finish or Abort.
func NewMirror[T any](s *State, schema Schema[T], limit int64) (*Opening[T], error) {
	m := &Mirror[T]{
		index:   xsync.NewMap[string, *Entry[T]](),
		Hits:    counter.New(),
		Decoder: Decoder[T]{schema: schema, state: s},
		limit:   limit,
	}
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
	for _, kv := range kvs {
		if _, ok := o.m.Relative(kv.Key); ok {
			e := o.m.Entry(o.epoch, kv)
			o.view.tree.Load(e)
			o.view.bytes += e.weight()
			o.m.index.Store(e.Key, e)
		}
	}
	return o.m.tooLarge(o.view.bytes)
}

// Abort gives up.
func (o *Opening[T]) Abort() { o.m.Close() }

// Finish brings the mirror from the point that was read up to the head, and
// publishes it. It returns neither a mirror nor an error if the history broke
// meanwhile. Without a mirror, the caller must Abort.
func (o *Opening[T]) Finish(read Mark) (*Mirror[T], error) {
	m, s := o.m, o.m.state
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
	m.opening = nil
	s.advanceLocked(next, []update{u})
	if err := m.Err(); err != nil {
		return nil, err
	}
	return m, nil
}
