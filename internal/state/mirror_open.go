package state

import (
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// An Opening builds a mirror while the cache goes on following the store. The
// mirror's events are set aside from the start, so that a linearizable read
// begun later, with the events newer than it, is the whole truth.
type Opening[T any] struct {
	m       *Mirror[T]
	epoch   Epoch
	view    *View[T]
	read    *comparison[T] // whose changes view lacks; nil if there is none
	differs bool           // whether the mirror is not just what a checkpoint had

	// Guarded by State.mu.
	setAside  map[string]*store.Event // the last event of each key
	overtaken bool                    // there was a gap in the watch
}

// NewMirror starts opening a mirror of at most limit bytes, or of any size if limit
// is zero. The caller feeds the Comparison from Compare, waits for the cache to reach
// the revision of that read, and calls Finish or Abort.
func NewMirror[T any](s *State, schema Schema[T], limit int64) (*Opening[T], error) {
	m := &Mirror[T]{Decoder: Decoder[T]{schema: schema, state: s}, limit: limit}
	m.init()
	o := &Opening[T]{m: m, epoch: s.Head().Epoch, view: newView[T](), setAside: map[string]*store.Event{}}
	m.opening = o
	return o, s.attach(m)
}

// Compare returns a Comparison with the keys that the mirror has so far: at first,
// none, and then perhaps a checkpoint's. Those were the store's at the revision since,
// unless that is zero.
func (o *Opening[T]) Compare(since store.Revision) Comparison {
	o.absorb()
	o.read = o.m.compare(o.view, Point{o.epoch, since})
	return o.read
}

// absorb brings the view up to the last comparison.
func (o *Opening[T]) absorb() {
	if o.read != nil {
		for _, e := range o.read.changes {
			o.view.load(e)
		}
		namesDiffer := o.read.replaceRejected(o.view)
		o.differs, o.read = namesDiffer || len(o.read.changes) > 0, nil
	}
}

// Abort gives up. It may be called while another goroutine is at work on o.
func (o *Opening[T]) Abort() { o.m.Close() }

// Finish brings the mirror from the point that was read up to the head, and
// publishes it. It returns neither a mirror nor an error if there was a gap in the
// watch meanwhile. Without a mirror, the caller must Abort.
func (o *Opening[T]) Finish(read Point) (*Mirror[T], error) {
	m, s := o.m, o.m.state
	// These are slow, so they come before the cache is held up.
	o.absorb()
	index := m.index.Prepare(o.view.Len(), func(yield func(*table.Node) bool) {
		o.view.tree.Scan(func(e *Entry[T]) bool { return yield(&e.Node) })
	})
	superseded := s.closedMirrorsWithin(m.Range(), &o.view.rejected)

	s.stepping.Lock()
	defer s.stepping.Unlock()
	var newer []event
	s.mu.Lock()
	for _, ev := range o.setAside {
		if ev.Modified > read.Revision { // safeguard: opening-keeps-newer-events
			newer = append(newer, event{Event: ev})
		}
	}
	s.mu.Unlock()
	u := &mirrorUpdate[T]{m: m, base: o.view, events: newer}
	u.step = &step{epoch: o.epoch, from: read.Revision, batches: []store.Batch{{Revision: s.Head().Revision}}}
	u.decode()
	u.build()
	u.failure = m.checkSize(u.view.bytes) // a comparison counts only the values that it reads

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := m.Err(); err != nil {
		return nil, err
	}
	next := *s.Head()
	reached := next.Reached(read.Revision) || next.Offline && !next.Restored && next.Revision == read.Revision
	if o.overtaken || o.epoch != read.Epoch || next.Epoch != read.Epoch || !reached {
		return nil, nil
	}
	m.opening = nil
	m.index.Adopt(index)
	if o.differs && !next.Offline {
		s.changes++
	}
	s.advanceLocked(next, []update{u})
	if err := m.Err(); err != nil {
		return nil, err
	}
	for _, c := range superseded {
		s.closedMirrors.remove(c)
	}
	return m, nil
}

// A setAside is the update of a mirror that is opening, or closed.
type setAside struct {
	last   map[string]*store.Event
	events []event
}

func (setAside) readyLocked() bool { return true }

func (setAside) prepare() error { return nil }

func (u setAside) installLocked(*Head) {
	for _, ev := range u.events {
		u.last[ev.Key] = new(*ev.Event) // a copy, so as not to keep its whole batch
	}
}

func (setAside) settleLocked(notices []notice) []notice { return notices }
