package storetest

import (
	"fmt"
	"slices"

	"github.com/metacache/metacache/store"
)

// limitFullLease fills a lease exactly. A store that has no bound must take a key more.
func limitFullLease(s *suite) {
	const keyBytes = 2000 // that each key counts
	bounded, total := s.limits.MaxLeaseBytes > 0, s.limits.MaxLeaseBytes
	if !bounded {
		total = 16 * keyBytes
	}
	name := func(i, bytes int) string { return fmt.Sprintf("%0*d", bytes-4-len(s.root), i) }
	names := []string{name(0, keyBytes+total%keyBytes)}
	for i := 1; i < total/keyBytes; i++ {
		names = append(names, name(i, keyBytes))
	}
	lease := s.grant(s.longTTL()).ID
	onLease := func(names ...string) store.Txn {
		puts := s.puts("", names...)
		for i := range puts {
			puts[i].Lease = lease
		}
		return store.Txn{Puts: puts}
	}
	for chunk := range slices.Chunk(names, min(s.limits.MaxOps, s.limits.MaxBytes/(2*keyBytes))) {
		s.commit(onLease(chunk...))
	}
	if bounded {
		s.fails("Commit", s.refuses(onLease("x"), ""), store.ErrTooLarge)
	} else {
		s.commit(onLease("x"))
	}

	// A full lease's keys can be written, and replaced in one commit or in two.
	s.commit(onLease(names[0]))
	swap := onLease(name(-1, keyBytes))
	swap.Deletes = []store.Range{s.key(names[1])}
	s.commit(swap)
	s.delete(s.key(names[2]))
	s.commit(onLease(name(-2, keyBytes)))
	s.lease(store.LeaseRequest{Op: store.Revoke, ID: lease})
	s.holds()
}
