package store

import (
	"errors"
	"fmt"
)

// A ReadRequest asks for the keys in one or more ranges.
type ReadRequest struct {
	// Ranges may be of any number: Limits do not apply to reads. Results come
	// range by range, in key order within each, so a key that is in two ranges
	// comes twice.
	Ranges []Range
	// Revision is the past revision to read at, or zero for the current one.
	Revision Revision
	// KeysOnly leaves out Value, and may leave out Lease.
	KeysOnly bool
	// From and To narrow each range that is a prefix, to the keys from From on and, unless
	// To is empty, before To.
	From, To string
	// FirstPage, if positive, says that the caller may stop after so many keys, so that
	// more in the first page would be wasted. It does not change the answer.
	FirstPage int
}

// Validate returns the error with which a store must refuse r, or nil.
func (r ReadRequest) Validate() error {
	if len(r.Ranges) == 0 {
		return errors.New("store: read has no ranges")
	}
	if r.Revision < 0 {
		return fmt.Errorf("store: read at negative revision %d", r.Revision)
	}
	for _, rg := range r.Ranges {
		if rg.Key == "" && !rg.Prefix {
			return errors.New("store: read of an empty key")
		}
	}
	return nil
}

// A Page is part of the answer to a read, small enough to hold in memory.
type Page struct {
	// Revision is the revision that was read, the same for all pages.
	Revision Revision
	KVs      []KeyValue
}
