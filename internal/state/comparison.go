package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/store"
)

// A comparer is a comparison of any type.
type comparer interface {
	// run reads the store at a revision. An error that matches store.ErrRestored is proof that
	// the store's history is not the one that the collection has followed.
	run(read Reader, rev store.Revision) error
}

// errMirrorEnded is matched, along with the cause, by the error of a comparison whose
// mirror is closed or over its limit.
var errMirrorEnded = errors.New("the mirror has ended")

type mirrorEnded struct{ error }

func (e mirrorEnded) Is(target error) bool { return target == errMirrorEnded }

func (e mirrorEnded) Unwrap() error { return e.error }

// rechecked is how many of the newest entries are read again although their versions
// match. A restore can give another value the same revision, and the history that
// it rewrites is always the newest part.
const rechecked = 128

// A comparison works out how the store, at one revision, differs from what a collection
// holds. It is how a mirror opens (it then holds nothing), how it reloads, and how any
// collection is verified. What is the same is not decoded again.
type comparison[T any] struct {
	holdings[T]
	// since is the point as of which the held entries are the store's. Its revision
	// is zero if that is not known; then no difference proves anything.
	since Point
	// check, if set, ends the comparison with an error, given the bytes that the
	// collection would take at least.
	check func(bytes int64) error

	rev      store.Revision // that is read
	held     merge[T]
	wanted   []string             // listed keys whose versions differ
	newest   []*Entry[T]          // at least the newest of the listed ones that match
	recheck  map[string]*Entry[T] // those that are read again; nil unless single keys are read
	changes  []*Entry[T]          // one for each key that differs; an absence if it is gone
	rejected []string             // keys that do not belong, if there are checkpoints
	bytes    int64
	err      error
}

// run first lists the keys and their versions, unless the collection is so small that
// to read all its values costs no more than the recheck.
func (c *comparison[T]) run(read Reader, rev store.Revision) error {
	c.rev, c.held = rev, c.merge()
	req := store.ReadRequest{Ranges: c.ranges(), Revision: rev}
	if c.since.Revision != 0 && c.count > 2*rechecked {
		if err := read(store.ReadRequest{Ranges: req.Ranges, Revision: rev, KeysOnly: true}, c.list); err != nil {
			return err
		}
		if len(c.wanted) <= c.count/4 {
			req.Ranges = c.singleKeys()
		} else { // one scan is quicker
			c.held, c.changes, c.rejected = c.merge(), nil, nil
		}
	}
	if len(req.Ranges) > 0 {
		if err := read(req, c.add); err != nil {
			return err
		}
	}
	c.held.finish(c.gone)
	return c.err
}

// seek returns the entry that is held for kv's key, or nil.
func (c *comparison[T]) seek(kv *store.KeyValue) *Entry[T] {
	key := c.keyOf(kv.Key)
	if c.recheck != nil {
		return c.recheck[key]
	}
	return c.held.seek(key, c.gone)
}

// gone takes an entry whose key the store lacks.
func (c *comparison[T]) gone(held *Entry[T]) {
	if held.Absent() {
		return
	}
	if c.rev <= c.since.Revision { // safeguard: missing-key-proves-a-restore
		c.refute(held.Key, "is missing")
	}
	c.changes = append(c.changes, c.Absence(c.since.Epoch, held.Key))
}

// differs takes a version that the store has and the collection does not. If that version
// was written before the revision that the cache had reached, the watch should have
// brought it. It did not, so the store's history must be another.
func (c *comparison[T]) differs(kv *store.KeyValue) {
	if kv.Modified <= c.since.Revision {
		if key, ok := c.Relative(kv.Key); ok {
			c.refute(key, fmt.Sprintf("has a version, created at %d and modified at %d, that the cache never saw", kv.Created, kv.Modified))
		}
	}
}

func (c *comparison[T]) refute(key, problem string) {
	c.err = cmp.Or(c.err, fmt.Errorf("%w: the cache had reached revision %d, and at %d %q %s",
		store.ErrRestored, c.since.Revision, c.rev, c.Prefix()+key, problem))
}

// list takes a page of keys and versions, without values.
func (c *comparison[T]) list(page store.Page) error {
	for i := 0; i < len(page.KVs) && c.err == nil; i++ {
		kv := &page.KVs[i]
		held := c.seek(kv)
		if held != nil && held.Created == kv.Created && held.Modified == kv.Modified {
			c.newest = append(c.newest, held)
			if len(c.newest) == 8*rechecked {
				c.keepNewest()
			}
			continue
		}
		c.differs(kv)
		if _, ok := c.Relative(kv.Key); ok {
			c.wanted = append(c.wanted, kv.Key)
		} else {
			c.reject(kv)
		}
	}
	return c.err
}

func (c *comparison[T]) keepNewest() {
	slices.SortFunc(c.newest, func(a, b *Entry[T]) int { return cmp.Compare(b.Modified, a.Modified) })
	c.newest = c.newest[:min(len(c.newest), rechecked)]
}

// singleKeys ends the listing, and returns the keys whose values are to be read.
func (c *comparison[T]) singleKeys() []store.Range {
	c.held.finish(c.gone)
	c.keepNewest()
	c.recheck = make(map[string]*Entry[T], len(c.newest))
	for _, e := range c.newest { // safeguard: newest-are-read-again
		c.recheck[e.Key], c.wanted = e, append(c.wanted, e.Prefix+e.Key)
	}
	ranges := make([]store.Range, len(c.wanted))
	for i, key := range c.wanted {
		ranges[i].Key = key
	}
	return ranges
}

// add takes a page of keys with their values.
func (c *comparison[T]) add(page store.Page) error {
	var fresh []*store.KeyValue
	for i := 0; i < len(page.KVs) && c.err == nil; i++ {
		kv := &page.KVs[i]
		held := c.seek(kv)
		if held != nil && held.Epoch == c.since.Epoch && held.Is(*kv) && !held.isFlawed() {
			c.bytes += held.weight()
			continue
		}
		if held != nil || c.recheck == nil { // list has judged the others
			c.differs(kv)
		}
		fresh = append(fresh, kv)
	}
	if c.err != nil {
		return c.err
	}
	for i, e := range c.entries(c.since.Epoch, fresh) {
		if e != nil {
			c.changes, c.bytes = append(c.changes, e), c.bytes+e.weight()
		} else {
			c.reject(fresh[i])
		}
	}
	if c.check != nil {
		if err := c.check(c.bytes); err != nil {
			c.err = mirrorEnded{err}
		}
	}
	return c.err
}

func (c *comparison[T]) reject(kv *store.KeyValue) {
	if c.state.config.Checkpoints {
		c.rejected = append(c.rejected, c.keyOf(kv.Key))
	}
}

// replaceRejected gives v the rejected keys that the comparison has met, and reports
// whether it had others.
func (c *comparison[T]) replaceRejected(v *View[T]) (differ bool) {
	if len(c.rejected) == v.rejected.len() && !slices.ContainsFunc(c.rejected, func(key string) bool { return !v.rejected.has(key) }) {
		return false
	}
	v.rejected = keySet[struct{}]{}
	for _, key := range c.rejected {
		v.rejected.own().Load(key, struct{}{})
	}
	return true
}
