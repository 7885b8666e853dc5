package core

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

// some returns up to maxListed of the errors.
func (b brokenSet) some() (errs []error) {
	for _, err := range b {
		if errs = append(errs, err); len(errs) == maxListed {
			break
		}
	}
	return errs
}
