package testbed

import (
	"testing"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// A Link is one client's way to a [Bed]'s store.
type Link struct {
	Store *storetest.Faulty

	t     testing.TB
	inner store.Store // what Store wraps
	wire  interface {
		Cut()
		Heal()
	}
	cut bool
}

// Cut severs the link: no change made after it returns gets through until Heal.
//
// On a server it drops the real connection. Calls then fail only after the store's
// timeout, and a write sent just then may have an unknown outcome. To make them
// fail at once, as they do on the memory store, cut l.Store too.
func (l *Link) Cut() {
	l.cut = true
	l.wire.Cut()
}

// Heal undoes Cut, and returns once calls get through.
func (l *Link) Heal() {
	l.t.Helper()
	l.cut = false
	l.wire.Heal()
	revision(l.t, l.inner)
}
