package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/metacache/metacache/store"
)

// An Image is a mirror's contents, for a checkpoint.
type Image struct {
	MirrorID uint64
	Range    store.Range
	Revision store.Revision
	// Records yields each key in the range, without the range's own Key in front, and
	// lends its value. A key that the mirror has no bytes for has only its name. It
	// may run the mirror's key filter.
	Records iter.Seq[store.KeyValue]
}

// Images returns the head, and an image of each mirror that is open, or has been closed
// and not forgotten. changes rises whenever an image differs in more than its revision.
func (s *State) Images() (h *Head, images []Image, changes uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h = s.Head()
	for _, c := range s.routes.all() {
		if c.published(h) != nil {
			images = append(images, c.(mirror).imageLocked(h))
		}
	}
	for _, c := range s.closedMirrors.all() {
		if image, ok := c.imageLocked(h); ok {
			images = append(images, image)
		}
	}
	return h, images, s.changes
}

// MirrorsClosed returns how many mirrors have been closed, and a function that forgets those.
func (s *State) MirrorsClosed() (n int, forget func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed := s.closedMirrors.all()
	return len(closed), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, c := range closed {
			s.closedMirrors.remove(c)
		}
	}
}

// ID returns the MirrorID of the mirror's images.
func (m *Mirror[T]) ID() uint64 { return m.id }

func (m *Mirror[T]) imageLocked(h *Head) Image { return m.image(m.viewIn(h.views), nil, h.Revision) }

// image returns the image of v with some later events, by their keys in the store.
func (m *Mirror[T]) image(v *View[T], later map[string]*store.Event, rev store.Revision) Image {
	r := m.Range()
	outdated := func(key string) bool { return len(later) > 0 && later[m.Prefix()+key] != nil }
	skip := len(r.Key) - len(m.Prefix())
	return Image{m.id, r, rev, func(yield func(store.KeyValue) bool) {
		for key := range v.rejected.all {
			if !outdated(key) && !yield(store.KeyValue{Key: key[skip:]}) {
				return
			}
		}
		for e := range v.tree.Scan {
			if outdated(e.Key) {
				continue
			}
			kv, more := store.KeyValue{Key: e.Key[skip:]}, true
			if !m.lendBytes(e, func(raw []byte) {
				more = yield(store.KeyValue{Key: kv.Key, Value: raw, Created: e.Created, Modified: e.Modified, Lease: e.Lease})
			}) {
				more = yield(kv)
			}
			if !more {
				return
			}
		}
		for _, ev := range later {
			kv := ev.KeyValue
			if _, ok := m.Relative(kv.Key); !ok {
				kv = store.KeyValue{Key: kv.Key}
			}
			if kv.Key = kv.Key[len(r.Key):]; !ev.Deleted && !yield(kv) {
				return
			}
		}
	}}
}

// maxClosedMirrors bounds the closed mirrors that wait for a checkpoint.
const maxClosedMirrors = 4096

// A closedMirror is a closedMirrorOf any type.
type closedMirror interface {
	routed
	// stopLocked says that events after the head will be missed.
	stopLocked(h *Head)
	imageLocked(h *Head) (Image, bool)
	// rejected reports whether the mirror had only the name of key when it was closed.
	rejected(key string) bool
}

// A closedMirrorOf stays in checkpoints until it is forgotten. Programs close their
// mirrors one by one before the cache, and a checkpoint can serve offline only those that
// it has at one revision. So the last view is kept current, by setting its events aside.
type closedMirrorOf[T any] struct {
	member
	m         *Mirror[T]
	view      *View[T]
	epoch     Epoch
	later     map[string]*store.Event
	stoppedAt store.Revision // zero while it is current
}

// keepForCheckpointLocked is called as m is closed. While the cache is offline, the
// checkpoint has all of m already.
func (m *Mirror[T]) keepForCheckpointLocked(h *Head) {
	s := m.state
	if v := m.viewIn(h.views); v != nil && s.config.Checkpoints && !h.Restored && !h.Offline && s.closedMirrors.count < maxClosedMirrors {
		s.closedMirrors.add(&closedMirrorOf[T]{m: m, view: v, epoch: h.Epoch, later: map[string]*store.Event{}})
	}
}

// closedMirrorsWithin returns the closed mirrors on a range that have nothing to add to
// a mirror that rejects just the given keys.
func (s *State) closedMirrorsWithin(r store.Range, rejected *keySet[struct{}]) []closedMirror {
	s.mu.Lock()
	closed := slices.Collect(maps.Values(s.closedMirrors.byRange[r]))
	s.mu.Unlock()
	return slices.DeleteFunc(closed, func(c closedMirror) bool {
		for key := range rejected.all {
			if !c.rejected(key) {
				return true
			}
		}
		return false
	})
}

// StopClosedMirrors leaves them at the head's revision, since the events that follow
// may be from another history.
func (s *State) StopClosedMirrors() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.closedMirrors.all() {
		c.stopLocked(s.Head())
	}
}

func (c *closedMirrorOf[T]) rejected(key string) bool { return c.view.rejected.has(key) }

func (c *closedMirrorOf[T]) Range() store.Range { return c.m.Range() }

func (c *closedMirrorOf[T]) updateLocked(_ *step, events []event) update {
	if c.stoppedAt != 0 {
		return nil
	}
	c.m.state.changes++
	return setAside{c.later, events}
}

func (c *closedMirrorOf[T]) stopLocked(h *Head) {
	if c.stoppedAt == 0 {
		c.stoppedAt = h.Revision
	}
}

func (c *closedMirrorOf[T]) imageLocked(h *Head) (Image, bool) {
	return c.m.image(c.view, maps.Clone(c.later), cmp.Or(c.stoppedAt, h.Revision)), c.epoch == h.Epoch
}
