package testbed

import (
	"testing"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// Memory returns a Bed on the memory store. It works inside testing/synctest.
func Memory(t testing.TB) *Bed {
	st := memory.New()
	return newBed(t, memoryServer{st}, st)
}

type memoryServer struct{ store *memory.Store }

func (s memoryServer) connect() *Link {
	f := storetest.Wrap(s.store)
	return &Link{Store: f, inner: s.store, wire: f}
}

func (s memoryServer) compact(rev store.Revision) error { return s.store.Compact(rev) }

func (memoryServer) restart(links []*Link) {
	for _, l := range links {
		if !l.cut {
			l.Cut()
			l.Heal()
		}
	}
}

func (s memoryServer) backup() func() {
	b := s.store.Backup()
	return func() { s.store.Restore(b) }
}
