package persist

import (
	"cmp"
	"errors"
	"iter"
	"os"
	"slices"

	"github.com/metacache/metacache/internal/checkpoint"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// errGone means that a section was dropped while a collection was starting from it.
var errGone = errors.New("the checkpoint has been replaced")

func kindOf(r store.Range) checkpoint.Kind {
	if r.Prefix {
		return checkpoint.Mirror
	}
	return checkpoint.SingleKey
}

// find returns the sections of a kind and prefix, the newest first.
func (k *Keeper) find(kind checkpoint.Kind, prefix string) (found []*section) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	for _, s := range k.sections {
		if s.Kind == kind && string(s.Prefix) == prefix {
			found = append(found, s)
		}
	}
	slices.SortStableFunc(found, func(a, b *section) int { return cmp.Compare(b.Revision, a.Revision) })
	return found
}

// describe returns what the file's index says of s.
func (k *Keeper) describe(s *section) checkpoint.Section {
	k.mu.Lock()
	defer k.mu.Unlock()
	return s.Section
}

// pages yields the records of s. If the file fails, the whole checkpoint is dropped.
func (k *Keeper) pages(s *section) iter.Seq2[[]store.KeyValue, error] {
	return func(yield func([]store.KeyValue, error) bool) {
		f, described, err := k.open(s)
		if err == nil {
			defer f.Close()
			for page, pageErr := range described.Pages(f) {
				err = pageErr
				if err == nil && !yield(page, nil) {
					return
				}
			}
		}
		if err != nil {
			k.refute(s, err)
			yield(nil, err)
		}
	}
}

// open returns the file that has s. It stays the same when the next is published.
func (k *Keeper) open(s *section) (*os.File, checkpoint.Section, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.currentLocked()
	if s.gone {
		return nil, checkpoint.Section{}, errGone
	}
	f, err := k.dir.Open()
	return f, s.Section, err
}

// refute drops the checkpoint that has s, unless that has been done.
func (k *Keeper) refute(s *section, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case s.gone:
	case errors.Is(cause, store.ErrRestored):
		k.disownLocked(cause)
	default:
		k.distrustLocked(cause)
	}
}

// Seed returns what a mirror of a range can start from, or nil. belongs is its key
// filter, for keys in the store, or nil if it has none. The caller calls opened if the
// mirror opens.
//
// Filters cannot be compared, so a section serves a mirror if that rejects every key
// that it has only the name of.
func (k *Keeper) Seed(r store.Range, belongs func(string) bool) (seed *state.Seed, opened func(mirrorID uint64)) {
	replaced := k.replacedBy(r, belongs)
	var superseded []*section
	for _, s := range k.find(kindOf(r), r.Key) {
		serves, isSubset := k.inspect(s, belongs)
		if isSubset {
			superseded = append(superseded, s)
		}
		if serves && seed == nil {
			seed = &state.Seed{Revision: k.describe(s).Revision, Pages: k.pages(s), Refute: func(cause error) { k.refute(s, cause) }}
		}
	}
	return seed, func(mirrorID uint64) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.opens++
		k.unpinLocked()
		k.forgetLocked(replaced)
		for _, s := range superseded {
			s.mirrorID = mirrorID
		}
		if seed == nil || seed.Revision != k.index.Revision {
			k.edits++ // an offline start would not have this mirror
		}
	}
}

// inspect reports whether s has every value that a mirror needs, and whether the mirror
// will have every value that s has.
func (k *Keeper) inspect(s *section, belongs func(string) bool) (serves, isSubset bool) {
	if belongs == nil {
		d := k.describe(s)
		if d.Names == 0 {
			return true, true
		}
		belongs = func(key string) bool { return d.Kind != checkpoint.Mirror || key != string(d.Prefix) }
	}
	serves, isSubset = true, true
	for page, err := range k.pages(s) {
		if err != nil {
			return false, false
		}
		for _, kv := range page {
			isName := kv.Created == 0
			serves, isSubset = serves && (!isName || !belongs(kv.Key)), isSubset && (isName || belongs(kv.Key))
		}
		if !serves && !isSubset {
			break
		}
	}
	return serves, isSubset
}
