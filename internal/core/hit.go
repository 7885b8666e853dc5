package core

import "github.com/metacache/metacache/internal/counter"

// A front is all of a collection that a hit reads. It is not generic, since the
// compiler inlines no helper into code that another package instantiates, and the
// calls would cost a hit a fifth of its time.
type front struct {
	index table // written under State.Mu
	Hits  counter.Counter
	owner *State
}

func (f *front) init(s *State) {
	f.index.init()
	f.Hits, f.owner = counter.New(), s
}

// Hit returns key's entry, and counts it, if Get may answer with it at once.
// Otherwise it returns nil.
//
// The gate comes first. In the other order, a reader could look a key up in a
// stale cache, stall while the cache catches up, and find the gate open.
//
//go:norace
func (f *front) Hit(key string) *Header {
	gate := f.owner.Head().Gate
	f.owner.step()
	hash, buckets := f.index.hash(key), *f.index.buckets.Load()
	home, tag := locate(hash, len(buckets))
	var h *Header // the first candidate is nearly always the one
	if m := matches(buckets[home].tags.Load(), tag); m != 0 {
		h = buckets[home].slots[firstSlot(m)].Load()
	}
	differs := uint64(1)
	switch {
	case h == nil || len(h.Key) != len(key):
	case len(key) < minLong:
		if h.Key == key {
			differs = 0
		}
	default: // h.Key == key, without the call
		differs = blockAt(key, 0).differs(blockAt(h.Key, 0))
		for i := len(key) - 16; i > 0; i -= 16 {
			differs |= blockAt(key, i).differs(blockAt(h.Key, i))
		}
	}
	if differs != 0 {
		h = f.index.get(key)
	}
	if h == nil || h.Stamp >= gate {
		return nil
	}
	f.Hits[counter.Pin()&(len(f.Hits)-1)].N++ // Inc, which is too large to inline
	counter.Unpin()
	return h
}
