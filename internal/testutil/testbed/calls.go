package testbed

import (
	"context"
	"sync/atomic"

	"github.com/metacache/metacache/store/storetest"
)

// Go starts fn, and returns a function that waits for its results.
func Go[T any](fn func() (T, error)) func() (T, error) {
	var v T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		v, err = fn()
	}()
	return func() (T, error) {
		<-done
		return v, err
	}
}

// IsLoad matches the loads of maps and mirrors, as against a cache's confirmations and audits.
func IsLoad(call storetest.Call) bool {
	req := call.Read
	return len(req.Ranges) > 0 && !req.KeysOnly && req.FirstPage == 0 && (req.Revision == 0 || req.Ranges[0].Prefix)
}

// CountLoads returns a function that says how many loads st has begun since.
func CountLoads(st *storetest.Faulty) func() int {
	var n atomic.Int64
	st.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeRead && IsLoad(call) {
			n.Add(1)
		}
		return nil
	})
	return func() int { return int(n.Load()) }
}
