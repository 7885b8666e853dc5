// Package counter counts events on a path too hot for an atomic instruction.
package counter

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// The runtime keeps these two for packages outside the standard library; see
// go.dev/issue/67401.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// A Counter has a cache line for each processor. An increment pins its
// goroutine to the processor, so it needs no atomic instruction, which would
// cost a cache hit a third of its time. The count is exact unless GOMAXPROCS is
// raised above both the number of CPUs and its value when New was called.
type Counter struct{ stripes []stripe }

type stripe struct {
	n uintptr // one word, so that a reader never sees half of a write
	_ [64 - bits.UintSize/8]byte
}

// New returns a counter at zero.
func New() Counter {
	procs := max(runtime.NumCPU(), runtime.GOMAXPROCS(0))
	return Counter{make([]stripe, 1<<bits.Len(uint(procs-1)))}
}

// Inc adds one.
//
//go:norace
func (c *Counter) Inc() {
	c.stripes[procPin()&(len(c.stripes)-1)].n++
	procUnpin()
}

// Value returns the count. It may lack increments that are under way.
func (c *Counter) Value() uint64 {
	var sum uint64
	for i := range c.stripes {
		sum += uint64(atomic.LoadUintptr(&c.stripes[i].n))
	}
	return sum
}
