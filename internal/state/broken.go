package state

// maxListed is how many of a collection's broken keys its stats name.
const maxListed = 20

// A brokenSet has the keys of a collection whose entries are errors, and those errors.
type brokenSet = keySet[error]

// replaceBroken takes account of a key's entry changing from old to cur. Either may be nil.
func replaceBroken[T any](b *brokenSet, old, cur *Entry[T]) {
	if cur.broken() {
		_, _ = b.own().Set(cur.Key, cur.Err) // which returns the key's old error
	} else if old.broken() {
		_, _ = b.own().Delete(old.Key)
	}
}

// firstBroken returns the errors of the first maxListed keys, in their order.
func firstBroken(b *brokenSet) (errs []error) {
	for _, err := range b.all {
		if errs = append(errs, err); len(errs) == maxListed {
			break
		}
	}
	return errs
}
