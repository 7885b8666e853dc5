package load

// growStack grows a new goroutine's stack in one step, while it is shallow. It would
// otherwise double several times on the way into gRPC, and each copy costs more the
// deeper it happens. Callers pass zero; the index keeps the array from being
// optimized away.
//
//go:noinline
func growStack(i int) byte {
	var frame [12 << 10]byte
	frame[i] = 1
	return frame[i/2]
}
