package state

import (
	"cmp"
	"errors"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// ErrOvertaken means that a mirror must begin to open again, since there was a gap in the
// watch meanwhile, or its seed could not be used.
var ErrOvertaken = errors.New("the opening was overtaken")

// A Seed is what a checkpoint has of a mirror.
type Seed struct {
	Revision store.Revision // at which it was true
	// Pages yields its keys. One with no revisions does not belong to the mirror.
	Pages iter.Seq2[[]store.KeyValue, error]
	// Refute says that it is not from the store's history.
	Refute func(cause error)

	useless bool
}

// An Opening builds a mirror while the cache goes on following the store. It reads the
// store as of the head's revision, and sets aside the events that come after that.
//
// To read the store's newest revision instead would be unsafe: a restore could lose the
// changes that the watch has yet to bring, and the watch would never know.
type Opening[T any] struct {
	m       *Mirror[T]
	at      *Head
	gaps    uint64 // State.gaps when it began
	view    *View[T]
	differs bool // whether the mirror is not just what a checkpoint had

	setAside map[string]*store.Event // the last event of each key; guarded by State.mu
}

// NewMirror starts opening a mirror of at most limit bytes, or of any size if limit is
// zero. The caller calls Load. Unless the opening is offline, it then has the store confirm
// the cache, which shows that the store that was read is the one being watched. It ends with
// Finish, or with Abort if any of these fails.
func NewMirror[T any](s *State, schema Schema[T], limit int64) (*Opening[T], error) {
	m := &Mirror[T]{Decoder: Decoder[T]{schema: schema, state: s}, limit: limit}
	m.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	m.opening = &Opening[T]{m: m, at: s.Head(), gaps: s.gaps, view: newView[T](), setAside: map[string]*store.Event{}}
	return m.opening, s.attachLocked(m)
}

// Offline reports whether the mirror is to come from its seed alone.
func (o *Opening[T]) Offline() bool { return o.at.Offline && !o.at.Restored }

// ErrNoSeed means that a mirror cannot open offline.
var ErrNoSeed = errors.New("no checkpoint has this mirror at the cache's revision")

// Load gives the mirror its keys: first those of seed, unless that is nil, and then
// the store's that differ.
func (o *Opening[T]) Load(read Reader, seed *Seed) error {
	seeded := seed != nil && !seed.useless
	switch {
	case o.at.Restored: // so the head's revision is not one of the store's
		return ErrOvertaken
	case o.Offline() && (!seeded || seed.Revision != o.at.Revision): // safeguard: offline-mirrors-share-a-revision
		return ErrNoSeed
	case !seeded:
		return o.compare(read, 0)
	}
	err := o.compare(seed.read, 0)
	if o.Offline() && (err == nil || errors.Is(err, errMirrorEnded)) {
		return err
	}
	if err == nil { // if the seed is over the limit, the store may have less by now
		err = o.compare(read, seed.Revision)
		if !errors.Is(err, store.ErrRestored) {
			return err
		}
		seed.Refute(err)
	}
	seed.useless = true
	return ErrOvertaken
}

// read is a Reader whose every answer is the seed.
func (seed *Seed) read(_ store.ReadRequest, take func(store.Page) error) error {
	return Pipeline(seed.Pages, func(kvs []store.KeyValue) error { return take(store.Page{KVs: kvs}) })
}

// Pipeline gives take each page, while the next is being read.
func Pipeline[P any](pages iter.Seq2[P, error], take func(P) error) error {
	var taking errgroup.Group
	for page, err := range pages {
		if err := cmp.Or(taking.Wait(), err); err != nil {
			return err
		}
		taking.Go(func() error { return take(page) })
	}
	return taking.Wait()
}

// compare brings the view, which was the store's at since, up to what read gives.
func (o *Opening[T]) compare(read Reader, since store.Revision) error {
	c := o.m.compare(o.view, Point{o.at.Epoch, since})
	if err := c.run(read, o.at.Revision); err != nil { // safeguard: opening-reads-at-the-head
		return err
	}
	if err := o.checkDeletions(read, c.changes, since); err != nil {
		return err
	}
	for _, e := range c.changes {
		o.view.load(e)
	}
	namesDiffer := c.replaceRejected(o.view)
	o.differs = namesDiffer || len(c.changes) > 0
	return nil
}

// checkDeletions makes sure that the keys which a seed has, and the store lacks, were deleted
// and not lost. A restore loses the newest, so it asks for that one as of the seed's revision.
func (o *Opening[T]) checkDeletions(read Reader, changes []*Entry[T], since store.Revision) error {
	if since == 0 { // nothing was held
		return nil
	}
	var newest *Entry[T]
	for _, e := range changes {
		if !e.Absent() {
			continue
		}
		if was := o.view.Get(e.Key); newest == nil || was.Created > newest.Created {
			newest = was
		}
	}
	if newest == nil {
		return nil
	}
	return checkHad(read, store.KeyValue{Key: newest.Prefix + newest.Key, Created: newest.Created}, since)
}

// Abort gives up. It may be called while another goroutine is at work on o.
func (o *Opening[T]) Abort() { o.m.Close() }

// Finish brings the mirror up to the head, and publishes it.
func (o *Opening[T]) Finish() (*Mirror[T], error) {
	m, s := o.m, o.m.state
	// This is slow, so it comes before the cache is held up.
	index := m.index.Prepare(o.view.Len(), func(yield func(*table.Node) bool) {
		o.view.tree.Scan(func(e *Entry[T]) bool { return yield(&e.Node) })
	})

	s.stepping.Lock()
	defer s.stepping.Unlock()
	var newer []event
	s.mu.Lock()
	for _, ev := range o.setAside { // safeguard: opening-keeps-newer-events
		newer = append(newer, event{Event: ev})
	}
	s.mu.Unlock()
	u := &mirrorUpdate[T]{m: m, base: o.view, events: newer}
	u.step = &step{epoch: o.at.Epoch, from: o.at.Revision, batches: []store.Batch{{Revision: s.Head().Revision}}}
	u.decode()
	u.build()
	u.failure = m.checkSize(u.view.bytes) // a comparison counts only the values that it reads

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := m.Err(); err != nil {
		return nil, err
	}
	next := *s.Head()
	if s.gaps != o.gaps || next.Epoch != o.at.Epoch { // safeguard: gap-overtakes-an-opening
		return nil, ErrOvertaken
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
	return m, nil
}

// A setAside is the update of a mirror that is opening.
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

func (setAside) settleLocked(notices []feed.Notice) []feed.Notice { return notices }
