package table

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// Keys of at least minLong bytes are hashed in blocks, from the end,
// the first block overlapping the second. That makes a hit about a sixth faster than
// calling maphash.
const minLong = 16

// A block is 16 bytes of a string, at any alignment.
type block [2][8]byte

// blockAt needs i+16 <= len(s).
func blockAt(s string, i int) *block {
	return (*block)(unsafe.Add(unsafe.Pointer(unsafe.StringData(s)), i))
}

// mix folds b into hash by a 128-bit multiplication, as wyhash does. Both factors
// hold a secret, so that nobody can choose keys that collide.
func (b *block) mix(hash, secret uint64) uint64 {
	return fold(binary.LittleEndian.Uint64(b[0][:])^secret, binary.LittleEndian.Uint64(b[1][:])^hash)
}

// fold multiplies, and folds the product's two halves into one.
func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

// differs returns zero if the blocks are equal.
func (b *block) differs(other *block) uint64 {
	return binary.LittleEndian.Uint64(b[0][:]) ^ binary.LittleEndian.Uint64(other[0][:]) |
		(binary.LittleEndian.Uint64(b[1][:]) ^ binary.LittleEndian.Uint64(other[1][:]))
}
