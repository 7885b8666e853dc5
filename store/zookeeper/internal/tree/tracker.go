package tree

import (
	"iter"
	"maps"
	"slices"
)

// A Tracker finds cuts in the stream of one connection. A cut is the exact state
// of the watched tree at some zxid.
//
// It rests on one property of ZooKeeper: a reply with zxid z comes after the events
// of all transactions up to z, and before those of any later one. So:
//
//   - From one event of a path to its next, the path has one state. Any reply in
//     that time that shows the path, to a read or to our own write, makes it known.
//   - Each reply is a mark. The tree at its zxid is the last cut plus the states that
//     the events before it began. Once those are all known, the mark is a cut.
//   - If a path has another event while its state is unknown, that state is lost for
//     good, and no mark in between can become a cut.
//
// The zero Tracker is ready to use.
type Tracker struct {
	marks   []*segment // those that may yet become cuts, oldest first
	tail    *segment   // what came after the last mark; nil if nothing did
	unknown map[string]*change
}

// A segment holds the states that began between one mark and the next.
type segment struct {
	zxid    int64 // of the mark that ends it
	changes map[string]*change
	unknown int
	deletes bool
}

type change struct {
	in      *segment
	node    *Node // while the state is unknown, the one before it, if any
	created bool  // the path had a creation in the segment
}

// A Cut is the difference between one exact state and the next.
type Cut struct {
	Zxid    int64
	changes map[string]*change
	deletes bool // even of a node that came and went, or came back
}

// begin starts a new state of path.
func (t *Tracker) begin(path string) *change {
	if t.tail == nil {
		t.tail = &segment{changes: map[string]*change{}}
	}
	if lost := t.unknown[path]; lost != nil {
		t.dropMarksFrom(lost.in)
		t.tail.unknown--
		delete(t.unknown, path)
	}
	c := t.tail.changes[path]
	if c == nil {
		c = &change{in: t.tail}
		c.node, _, _ = t.Pending(path)
		t.tail.changes[path] = c
	}
	return c
}

// dropMarksFrom joins first and all later segments into the tail.
func (t *Tracker) dropMarksFrom(first *segment) {
	i := slices.Index(t.marks, first)
	if i < 0 {
		return
	}
	for _, later := range append(t.marks[i+1:], t.tail) {
		for path, c := range later.changes {
			if earlier := first.changes[path]; earlier != nil && earlier.created {
				c.created = true
			}
			c.in, first.changes[path] = first, c
		}
		first.unknown += later.unknown
		first.deletes = first.deletes || later.deletes
	}
	t.marks, t.tail = slices.Delete(t.marks, i, len(t.marks)), first
}

// Changed takes an event that leaves path in an unknown state.
func (t *Tracker) Changed(path string, created bool) {
	c := t.begin(path)
	c.created = c.created || created
	if t.unknown == nil {
		t.unknown = map[string]*change{}
	}
	t.unknown[path] = c
	t.tail.unknown++
}

// Became takes an event that leaves path in a known state, as a deletion does.
func (t *Tracker) Became(path string, n *Node) {
	t.begin(path).node = n
	t.tail.deletes = t.tail.deletes || n == nil
}

// Learn takes the state that a reply shows for path, and reports whether it was unknown.
func (t *Tracker) Learn(path string, n *Node) bool {
	c := t.unknown[path]
	if c == nil {
		return false
	}
	c.node = n
	c.in.unknown--
	delete(t.unknown, path)
	return true
}

// Mark takes a reply's zxid, after Learn has taken what it shows. It returns the
// marks that are now cuts, oldest first.
func (t *Tracker) Mark(zxid int64) (cuts []Cut) {
	if t.tail == nil {
		t.tail = &segment{}
	}
	t.tail.zxid = zxid
	t.marks, t.tail = append(t.marks, t.tail), nil
	for _, s := range t.marks {
		if s.unknown > 0 {
			break
		}
		cuts = append(cuts, Cut{s.zxid, s.changes, s.deletes})
	}
	t.marks = slices.Delete(t.marks, 0, len(cuts))
	return cuts
}

// Blocked reports whether a mark waits for a state to be read.
func (t *Tracker) Blocked() bool { return len(t.marks) > 0 }

// Unmarked reports whether an event has come since the last mark.
func (t *Tracker) Unmarked() bool { return t.tail != nil }

// Unknown yields the paths that have to be read.
func (t *Tracker) Unknown() iter.Seq[string] { return maps.Keys(t.unknown) }

// segments yields all that came after the last cut, newest first.
func (t *Tracker) segments(yield func(*segment) bool) {
	if t.tail != nil && !yield(t.tail) {
		return
	}
	for _, s := range slices.Backward(t.marks) {
		if !yield(s) {
			return
		}
	}
}

// Pending reports whether path has changed since the last cut, and if so returns
// its last known state and whether that is still current.
func (t *Tracker) Pending(path string) (n *Node, current, changed bool) {
	for s := range t.segments {
		if c := s.changes[path]; c != nil {
			return c.node, t.unknown[path] == nil, true
		}
	}
	return nil, false, false
}

// Created yields the paths that were created since the last cut and may still exist.
func (t *Tracker) Created(yield func(string) bool) {
	for s := range t.segments {
		for path, c := range s.changes {
			if !c.created {
				continue
			}
			if n, current, _ := t.Pending(path); (n != nil || !current) && !yield(path) {
				return
			}
		}
	}
}
