//go:build !race

package core

// Only under the race detector does an entry have a seal, which shows whether a
// reader has changed its value.
type seal struct{}

func (*Entry[T]) sealValue() {}

// CheckRead does nothing without the race detector.
func (*Entry[T]) CheckRead() {}

func (*Entry[T]) checkSeal() {}

const sealed = false
