package snapshot

import "iter"

// A Pair is one key in two sequences. A side that lacks it is nil.
type Pair[A any] struct {
	Key   string
	Left  *A
	Right *Entry
}

// Name returns e's key.
func (e Entry) Name() string { return e.Key }

// Join walks two sequences that are in key order, and yields each key that either has. A
// pair's pointers are valid until the next is yielded.
func Join[A interface{ Name() string }](left iter.Seq2[A, error], right Entries) iter.Seq2[Pair[A], error] {
	return func(yield func(Pair[A], error) bool) {
		nextLeft, stopLeft := iter.Pull2(left)
		defer stopLeft()
		nextRight, stopRight := iter.Pull2(right)
		defer stopRight()
		l, leftErr, hasLeft := nextLeft()
		r, rightErr, hasRight := nextRight()
		for hasLeft || hasRight {
			var p Pair[A]
			switch {
			case leftErr != nil:
				yield(p, leftErr)
				return
			case rightErr != nil:
				yield(p, rightErr)
				return
			}
			if hasLeft && (!hasRight || l.Name() <= r.Key) {
				p.Key, p.Left = l.Name(), &l
			}
			if hasRight && (!hasLeft || r.Key <= l.Name()) {
				p.Key, p.Right = r.Key, &r
			}
			if !yield(p, nil) {
				return
			}
			if p.Left != nil {
				l, leftErr, hasLeft = nextLeft()
			}
			if p.Right != nil {
				r, rightErr, hasRight = nextRight()
			}
		}
	}
}
