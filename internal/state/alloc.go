package state

import "unsafe"

// maxPinned is the largest value that is allocated together with its key. Whoever
// keeps such a key keeps its value alive too.
const maxPinned = 512

// newWithKey returns a new E, and key or a copy of it. A short key of a small value is
// copied in front of the E, so that comparing it costs no cache miss of its own.
func newWithKey[E any](key string, valueSize int) (*E, string) {
	if unsafe.Sizeof(*new(E)) > 2*maxPinned || valueSize > maxPinned {
		return new(E), key
	}
	switch n := len(key); {
	case n <= 16:
		both := new(keyed[[16]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 32:
		both := new(keyed[[32]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 48:
		both := new(keyed[[48]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 64:
		both := new(keyed[[64]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	}
	return new(E), key
}

type keyed[K, E any] struct {
	key   K
	entry E
}

// copyKey copies key to the end of room, which must never change again.
func copyKey(room []byte, key string) string {
	room = room[len(room)-len(key):]
	copy(room, key)
	return unsafe.String(unsafe.SliceData(room), len(key))
}
