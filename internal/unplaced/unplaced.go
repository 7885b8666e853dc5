// Package unplaced lets a caller that must not fail get past a codec's refusal to drop unknown fields.
package unplaced

// An Error says that an edit leaves open where some unknown fields of a stored value belong.
type Error struct {
	Cause error
	// Without encodes the new value without those fields, and with the other unknown ones.
	Without []byte
}

func (e *Error) Error() string { return e.Cause.Error() }

func (e *Error) Unwrap() error { return e.Cause }
