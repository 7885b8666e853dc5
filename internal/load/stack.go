package load

// A new goroutine's stack doubles several times on the way into gRPC or a codec,
// and each copy costs more the deeper it happens. These grow it once, while it is
// shallow. Callers pass zero; the index only keeps the array from being optimized away.

//go:noinline
func growStackForStore(i int) byte {
	var frame [12 << 10]byte
	frame[i] = 1
	return frame[i/2]
}

// GrowStackForCodec is for a goroutine that will decode.
//
//go:noinline
func GrowStackForCodec(i int) byte {
	var frame [5 << 10]byte
	frame[i] = 1
	return frame[i/2]
}
