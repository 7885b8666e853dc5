// Package counter counts events on a path too hot for an atomic instruction.
package counter

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// Pin keeps its goroutine on its processor, and returns that processor's number.
// The runtime keeps it and Unpin for packages outside the standard library; see
// go.dev/issue/67401.
//
//go:linkname Pin runtime.procPin
func Pin() int

// Unpin undoes Pin.
//
//go:linkname Unpin runtime.procUnpin
func Unpin()

// A Counter has a stripe for each processor. An increment pins its goroutine to
// the processor, so it needs no atomic instruction, which would cost a cache hit
// a third of its time. The count is exact unless GOMAXPROCS is raised above both
// the number of CPUs and its value when New was called.
type Counter []Stripe

// A Stripe is two cache lines, since they are fetched in pairs.
type Stripe struct {
	N uintptr // one word, so that a reader never sees half of a write
	_ [128 - bits.UintSize/8]byte
}

// New returns a counter at zero.
func New() Counter {
	procs := max(runtime.NumCPU(), runtime.GOMAXPROCS(0))
	return make(Counter, 1<<bits.Len(uint(procs-1)))
}

// Inc adds one.
//
//go:norace
func (c Counter) Inc() {
	c[Pin()&(len(c)-1)].N++
	Unpin()
}

// Value returns the count. It may lack increments that are under way.
func (c Counter) Value() uint64 {
	var sum uint64
	for i := range c {
		sum += uint64(atomic.LoadUintptr(&c[i].N))
	}
	return sum
}
