// Package table is a hash table with one writer, and readers that take no lock.
package table

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// A Node is the part of an entry that a table knows of. Entries embed it.
type Node struct{ Key string }

// A Table finds entries by key. One goroutine at a time writes it, and any number
// read it without a lock. A read returns what the key had at some moment during
// the call.
//
// It points straight at entries, which hold their own keys. A general concurrent
// map, such as xsync's, puts a node in between, which costs every hit a cache miss
// and every key 24 bytes.
//
// An entry stays in its slot until it is replaced or deleted, so no reader can
// miss one that is being moved. To resize is to fill a new array and swap it in;
// the old one then stays as it was, for the readers that are still in it.
type Table struct {
	buckets atomic.Pointer[[]bucket]
	seed    maphash.Seed
	secrets [2]uint64
	len     int
}

// A bucket is one cache line. An entry is in the first bucket that had room, from
// the one that its hash names on.
type bucket struct {
	// tags has a byte for each slot: zero if it is free, and otherwise seven bits
	// of the hash with the top bit set. Its last byte counts the entries that went
	// past this bucket because it was full; at 255 it sticks.
	tags  atomic.Uint64
	slots [bucketSlots]atomic.Pointer[Node]
}

const (
	bucketSlots = 7
	maxLoad     = 4 // entries for each bucket

	lowBits   = 0x00_01_01_01_01_01_01_01 // of each tag
	highBits  = lowBits << 7
	onePassed = 1 << (8 * bucketSlots)
	stuck     = 255 * onePassed
)

// Init makes a zero Table ready for use.
func (t *Table) Init() {
	t.seed, t.secrets = maphash.MakeSeed(), [2]uint64{rand.Uint64() | 1, rand.Uint64()}
	t.Clear()
}

func (t *Table) hash(key string) uint64 {
	if len(key) < minLong {
		return maphash.String(t.seed, key)
	}
	hash := t.secrets[0] + uint64(len(key))
	for i := len(key) - 16; i > 0; i -= 16 {
		hash = blockAt(key, i).mix(hash, t.secrets[1])
	}
	return fold(blockAt(key, 0).mix(hash, t.secrets[1]), t.secrets[0])
}

// locate returns the first of n buckets to look in for a hash, and its tag.
func locate(hash uint64, n int) (home int, tag uint64) {
	high, _ := bits.Mul64(hash, uint64(n))
	return int(high), hash&0x7f | 0x80
}

// matches sets the top bit of each byte of tags that equals tag, and rarely of
// one that does not.
func matches(tags, tag uint64) uint64 {
	x := tags ^ tag*lowBits
	return (x - lowBits) &^ x & highBits
}

func firstSlot(matches uint64) int { return bits.TrailingZeros64(matches) / 8 }

// Get returns key's entry, or nil.
//
// The first slot whose tag matches is nearly always the right one, so Get tries that
// before it searches. For a long key it hashes and compares without a call.
func (t *Table) Get(key string) *Node {
	buckets := *t.buckets.Load()
	if len(key) >= minLong {
		hash := t.secrets[0] + uint64(len(key)) // as in Table.hash, which is too large to inline
		for i := len(key) - 16; i > 0; i -= 16 {
			hash = blockAt(key, i).mix(hash, t.secrets[1])
		}
		home, tag := locate(fold(blockAt(key, 0).mix(hash, t.secrets[1]), t.secrets[0]), len(buckets))
		if m := matches(buckets[home].tags.Load(), tag); m != 0 {
			if e := buckets[home].slots[firstSlot(m)].Load(); e != nil && len(e.Key) == len(key) {
				differs := blockAt(key, 0).differs(blockAt(e.Key, 0))
				for i := len(key) - 16; i > 0; i -= 16 {
					differs |= blockAt(key, i).differs(blockAt(e.Key, i))
				}
				if differs == 0 {
					return e
				}
			}
		}
	}
	e, _, _, _ := t.find(buckets, key)
	return e
}

// find returns key's entry, or nil, and where it is.
func (t *Table) find(buckets []bucket, key string) (e *Node, home, at, slot int) {
	home, tag := locate(t.hash(key), len(buckets))
	at = home
	for range buckets {
		tags := buckets[at].tags.Load()
		for m := matches(tags, tag); m != 0; m &= m - 1 {
			slot = firstSlot(m)
			e = buckets[at].slots[slot].Load()
			if e != nil && e.Key == key {
				return e, home, at, slot
			}
		}
		if tags < onePassed {
			break
		}
		at++
		if at == len(buckets) {
			at = 0
		}
	}
	return nil, 0, 0, 0
}

// Put makes e the entry of its key.
func (t *Table) Put(e *Node) {
	buckets := *t.buckets.Load()
	if old, _, at, slot := t.find(buckets, e.Key); old != nil {
		buckets[at].slots[slot].Store(e)
		return
	}
	t.len++
	if t.len > maxLoad*len(buckets) {
		buckets = t.resize(2 * t.len)
	}
	t.insert(buckets, e)
}

// insert adds a key that is not there. The way to it is marked before it appears.
func (t *Table) insert(buckets []bucket, e *Node) {
	for at, tag := locate(t.hash(e.Key), len(buckets)); ; at = (at + 1) % len(buckets) {
		b := &buckets[at]
		tags := b.tags.Load()
		if free := ^tags & highBits; free != 0 {
			b.slots[firstSlot(free)].Store(e)
			b.tags.Store(tags | tag<<(8*firstSlot(free)))
			return
		}
		if tags < stuck {
			b.tags.Store(tags + onePassed)
		}
	}
}

// Delete removes key, if it is there.
func (t *Table) Delete(key string) {
	buckets := *t.buckets.Load()
	e, home, at, slot := t.find(buckets, key)
	if e == nil {
		return
	}
	buckets[at].tags.And(^(0xff << (8 * slot)))
	buckets[at].slots[slot].Store(nil)
	for i := home; i != at; i = (i + 1) % len(buckets) {
		if tags := buckets[i].tags.Load(); tags < stuck {
			buckets[i].tags.Store(tags - onePassed)
		}
	}
	t.len--
	if t.len < len(buckets)/2 {
		t.resize(2 * t.len)
	}
}

// resize makes room for n entries, and no more.
func (t *Table) resize(n int) []bucket {
	buckets := make([]bucket, n/maxLoad+1)
	for e := range t.All {
		t.insert(buckets, e)
	}
	t.buckets.Store(&buckets)
	return buckets
}

// Prepare returns a new table, for t to adopt, of n entries with different keys. It may
// be called by any goroutine.
func (t *Table) Prepare(n int, entries iter.Seq[*Node]) *Table {
	buckets := make([]bucket, (n+n/2)/maxLoad+1)
	for e := range entries {
		t.insert(buckets, e)
	}
	filled := &Table{len: n}
	filled.buckets.Store(&buckets)
	return filled
}

// Clone returns a copy of t that later writes do not reach. It is for the writer to call.
func (t *Table) Clone() *Table {
	from := *t.buckets.Load()
	to := make([]bucket, len(from))
	for i := range from {
		to[i].tags.Store(from[i].tags.Load())
		for slot := range bucketSlots {
			to[i].slots[slot].Store(from[i].slots[slot].Load())
		}
	}
	c := &Table{seed: t.seed, secrets: t.secrets, len: t.len}
	c.buckets.Store(&to)
	return c
}

// Adopt replaces t's entries by those of a table from Prepare.
func (t *Table) Adopt(filled *Table) {
	t.buckets.Store(filled.buckets.Load())
	t.len = filled.len
}

// Len returns the number of entries, to the writer.
func (t *Table) Len() int { return t.len }

// Clear removes all entries.
func (t *Table) Clear() {
	t.buckets.Store(new(make([]bucket, 1)))
	t.len = 0
}

// A Cursor is a place in a table. The zero value is the start.
type Cursor struct{ slot, buckets int }

// Resume yields the entries from c on, and moves c past each for which yield returns true.
// Entries are nearly in the order of their hashes, whatever the table's size. So if that has
// changed since the last call, only the few around c are missed or repeated.
func (t *Table) Resume(c *Cursor) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		buckets := *t.buckets.Load()
		if c.buckets != len(buckets) {
			bucket := int64(c.slot/bucketSlots) * int64(len(buckets)) / int64(max(c.buckets, 1))
			*c = Cursor{int(bucket) * bucketSlots, len(buckets)}
		}
		for ; c.slot < len(buckets)*bucketSlots; c.slot++ {
			if e := buckets[c.slot/bucketSlots].slots[c.slot%bucketSlots].Load(); e != nil && !yield(e) {
				return
			}
		}
	}
}

// All yields the entries, in no order. It may miss, or repeat, those that change meanwhile.
func (t *Table) All(yield func(*Node) bool) {
	buckets := *t.buckets.Load()
	for i := range buckets {
		for slot := range bucketSlots {
			if e := buckets[i].slots[slot].Load(); e != nil && !yield(e) {
				return
			}
		}
	}
}
