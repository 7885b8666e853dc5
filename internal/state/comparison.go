package state

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/store"
)

// A Comparison works out how the store, at one revision, differs from what a
// collection holds. It is how a mirror opens (it then holds nothing), how it
// reloads, and how any collection is verified. What is the same is not decoded again.
//
// The caller reads Ranges and gives the pages to Add. If ListFirst says so, it
// reads them without values and gives them to List instead; then it reads what
// Wanted returns, and gives that to Add. It ends with Finish.
//
// An error that matches store.ErrRestored is proof that the store's history is not
// the one that the collection followed. Any other matches ErrMirrorEnded.
type Comparison interface {
	Ranges() []store.Range
	ListFirst() bool
	List(page store.Page) error
	Wanted() []store.Range
	Add(page store.Page) error
	Finish() error
}

// ErrMirrorEnded is matched, along with the cause, by the error of a comparison whose
// mirror is closed or over its limit.
var ErrMirrorEnded = errors.New("the mirror has ended")

type mirrorEnded struct{ error }

func (e mirrorEnded) Is(target error) bool { return target == ErrMirrorEnded }

func (e mirrorEnded) Unwrap() error { return e.error }

// rechecked is how many of the newest entries are read again although their versions
// match. A restore can give another value the same revision, and the history that
// it rewrites is always the newest part.
const rechecked = 128

type comparison[T any] struct {
	decoder *Decoder[T]
	// since is the point as of which the held entries are the store's. Its revision
	// is zero if that is not known; then no difference proves anything.
	since  Point
	held   func() merge[T]
	count  int // of held entries
	ranges func() []store.Range
	// check, if set, ends the comparison with an error, given the bytes that the
	// collection would take at least.
	check func(bytes int64) error

	read     store.Revision
	merge    merge[T]
	begun    bool
	wanted   []string             // listed keys whose versions differ
	newest   []*Entry[T]          // at least the newest of the listed ones that match
	recheck  map[string]*Entry[T] // those that are read again; nil until Wanted
	changes  []*Entry[T]          // one for each key that differs; an absence if it is gone
	rejected []string             // keys that do not belong, if there are checkpoints
	bytes    int64
	err      error
}

func (c *comparison[T]) Ranges() []store.Range { return c.ranges() }

// ListFirst is false if reading everything would cost no more than the recheck.
func (c *comparison[T]) ListFirst() bool { return c.since.Revision != 0 && c.count > 2*rechecked }

// seek returns the entry that is held for kv's key, or nil.
func (c *comparison[T]) seek(kv *store.KeyValue) *Entry[T] {
	key := c.decoder.keyOf(kv.Key)
	if c.recheck != nil {
		return c.recheck[key]
	}
	return c.begin().seek(key, c.gone)
}

func (c *comparison[T]) begin() *merge[T] {
	if !c.begun {
		c.merge, c.begun = c.held(), true
	}
	return &c.merge
}

// gone takes an entry whose key the store lacks.
func (c *comparison[T]) gone(held *Entry[T]) {
	if held.Absent() {
		return
	}
	if c.read <= c.since.Revision { // safeguard: missing-key-proves-a-restore
		c.refute(held.Key, "is missing")
	}
	c.changes = append(c.changes, c.decoder.Absence(c.since.Epoch, held.Key))
}

// differs takes a version that the store has and the collection does not. The
// watch would have brought it if it is old enough.
func (c *comparison[T]) differs(kv *store.KeyValue) {
	if kv.Modified <= c.since.Revision {
		if key, ok := c.decoder.Relative(kv.Key); ok {
			c.refute(key, fmt.Sprintf("has a version, created at %d and modified at %d, that the cache never saw", kv.Created, kv.Modified))
		}
	}
}

func (c *comparison[T]) refute(key, problem string) {
	c.err = cmp.Or(c.err, fmt.Errorf("%w: the cache had reached revision %d, and at %d %q %s",
		store.ErrRestored, c.since.Revision, c.read, c.decoder.Prefix()+key, problem))
}

func (c *comparison[T]) List(page store.Page) error {
	c.read = page.Revision
	for i := 0; i < len(page.KVs) && c.err == nil; i++ {
		kv := &page.KVs[i]
		held := c.seek(kv)
		if held != nil && held.Created == kv.Created && held.Modified == kv.Modified {
			if c.newest = append(c.newest, held); len(c.newest) == 8*rechecked {
				c.keepNewest()
			}
			continue
		}
		c.differs(kv)
		if _, ok := c.decoder.Relative(kv.Key); ok {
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

func (c *comparison[T]) Wanted() []store.Range {
	if len(c.wanted) > c.count/4 { // one scan is then quicker than reads of single keys
		c.begun, c.changes, c.rejected = false, nil, nil
		return c.Ranges()
	}
	c.begin().finish(c.gone)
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

func (c *comparison[T]) Add(page store.Page) error {
	c.read = page.Revision
	var fresh []*store.KeyValue
	for i := 0; i < len(page.KVs) && c.err == nil; i++ {
		kv := &page.KVs[i]
		held := c.seek(kv)
		if held != nil && held.Epoch == c.since.Epoch && held.Is(*kv) {
			c.bytes += held.weight()
			continue
		}
		if held != nil || c.recheck == nil { // List has judged the others
			c.differs(kv)
		}
		fresh = append(fresh, kv)
	}
	if c.err != nil {
		return c.err
	}
	for i, e := range c.decoder.entries(c.since.Epoch, fresh) {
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
	if c.decoder.state.config.Checkpoints {
		c.rejected = append(c.rejected, c.decoder.keyOf(kv.Key))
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

func (c *comparison[T]) Finish() error {
	if c.err == nil {
		c.begin().finish(c.gone)
	}
	return c.err
}
