package core

import "slices"

// maxListed is how many of a collection's broken keys its stats name.
const maxListed = 20

// A brokenSet has the keys of a collection whose entries are errors, and those
// errors. It is guarded by State.Mu.
type brokenSet map[string]error

// note takes account of a key's new entry.
func (b *brokenSet) note(h *Header) {
	switch {
	case h.Err == nil || h.absent:
		delete(*b, h.Key)
	case *b == nil:
		*b = brokenSet{h.Key: h.Err}
	default:
		(*b)[h.Key] = h.Err
	}
}

// first returns the errors of the first maxListed keys, in their order.
func (b brokenSet) first() (errs []error) {
	var keys []string
	for key := range b {
		if i, _ := slices.BinarySearch(keys, key); i < maxListed {
			keys = slices.Insert(keys[:min(len(keys), maxListed-1)], i, key)
		}
	}
	for _, key := range keys {
		errs = append(errs, b[key])
	}
	return errs
}
