package state

import (
	"iter"

	"github.com/metacache/metacache/store"
)

// An Image is a mirror's contents at one revision, for a checkpoint. It never changes.
type Image struct {
	MirrorID uint64
	Range    store.Range
	Revision store.Revision
	// Records yields each key in the range, without the range's own Key in front, and
	// lends its value. A key that the mirror has no bytes for has only its name.
	Records iter.Seq[store.KeyValue]
}

// Images are those of all mirrors that one head publishes.
type Images struct {
	*Head
	Mirrors []Image
	// Changes rises whenever an image differs in more than its revision.
	Changes uint64
}

// Images returns those of the open mirrors.
func (s *State) Images() Images {
	s.mu.Lock()
	defer s.mu.Unlock()
	images := Images{Head: s.Head(), Changes: s.changes}
	for _, c := range s.routes.all() {
		if c.published(images.Head) != nil {
			images.Mirrors = append(images.Mirrors, c.(mirror).image(images.Head))
		}
	}
	return images
}

func (m *Mirror[T]) image(h *Head) Image {
	v, r := m.viewIn(h.views), m.Range()
	skip := len(r.Key) - len(m.Prefix())
	return Image{m.ID(), r, h.Revision, func(yield func(store.KeyValue) bool) {
		for key := range v.rejected.all {
			if !yield(store.KeyValue{Key: key[skip:]}) {
				return
			}
		}
		for e := range v.tree.Scan {
			name, more := e.Key[skip:], true
			lent := m.lendBytes(e, func(raw []byte) {
				more = yield(store.KeyValue{Key: name, Value: raw, Created: e.Created, Modified: e.Modified, Lease: e.Lease})
			})
			if !lent {
				more = yield(store.KeyValue{Key: name})
			}
			if !more {
				return
			}
		}
	}}
}
