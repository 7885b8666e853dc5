package core

import "github.com/metacache/metacache/internal/counter"

// A front is all of a collection that a hit reads. It is not generic, since the
// compiler inlines no helper into code that another package instantiates, and the
// calls would cost a hit a fifth of its time.
type front struct {
	index hashIndex // written under State.Mu
	Hits  counter.Counter
	owner *State
}

func (f *front) init(s *State) {
	f.index.Init()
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
	h := headerOf(f.index.Get(key))
	if h == nil || h.Stamp >= gate {
		return nil
	}
	f.Hits[counter.Pin()&(len(f.Hits)-1)].N++ // Inc, which is too large to inline
	counter.Unpin()
	return h
}
