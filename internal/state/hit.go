package state

import (
	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/counter"
	"github.com/metacache/metacache/internal/table"
)

// A hitPath is all of a collection that a hit reads. It is not generic, since the
// compiler inlines no helper into code that another package instantiates, and the
// calls would cost a hit a fifth of its time.
type hitPath struct {
	index hashIndex // written under State.mu
	hits  counter.Counter
}

func (p *hitPath) init() {
	p.index.Init()
	p.hits = counter.New()
}

// CountHit counts a key that was answered from memory, other than through Hit.
func (p *hitPath) CountHit() { p.hits.Inc() }

// Hit returns key's entry, and counts it, if Get may answer with it at once.
// Otherwise it returns nil. s is the collection's state.
//
// The head is read first. In the other order, a reader could look a key up in a
// stale cache, stall while the cache catches up, and find the head fresh.
//
//go:norace
func (p *hitPath) Hit(s *State, key string) *Header {
	below := s.Head().hitBelow // safeguard: head-before-lookup
	s.interleave()
	h := p.index.header(key)
	if h == nil || h.stamp >= below {
		return nil
	}
	p.hits[counter.Pin()&(len(p.hits)-1)].N++ // Inc, which is too large to inline
	counter.Unpin()
	return h
}

// A hashIndex is a table whose nodes are the starts of entries.
type hashIndex struct{ table.Table }

func headerOf(n *table.Node) *Header { return cast.FromFirst[Header](n) }

func (x *hashIndex) header(key string) *Header { return headerOf(x.Get(key)) }

func (x *hashIndex) headers(yield func(*Header) bool) {
	x.All(func(n *table.Node) bool { return yield(headerOf(n)) })
}
