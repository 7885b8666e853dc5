// Package cache serves metadata from memory while a store, such as etcd, holds
// the truth.
//
// A [Cache] follows one key prefix through one watch. Its collections give
// typed access to parts of that prefix: a [Map] loads keys on demand and evicts
// them under a budget, and a [Mirror] holds all of its keys in order, for scans,
// snapshots and indexes. Both can be watched, and written in a [Cache.Txn].
//
// All readers of a Cache see one prefix of the store's history. A slow load
// never overwrites a newer value, a deleted key never comes back, a transaction
// appears whole, and a write is readable once it returns. When the store has
// not confirmed the cache for a while, Get fails with [ErrStale]. The file
// docs/guarantees.md states these promises, P1 to P10, and their limits.
//
// # Keys
//
// A prefix is empty or ends in a slash, so "t1/" never reaches "t10/"; for other
// layouts see [WithBarePrefix] and [WithOnlyKey]. A
// collection's keys are relative to its prefix, and opaque: they are never
// cleaned or folded. Use [Escape] to make a user's name into one segment.
//
// # Values
//
// Readers share one decoded value. Whatever it points to, such as a slice's
// elements or a map's, must not be changed. Update hands out a private copy.
// Under the race detector the cache checks this, and panics with the key.
//
// Codecs, key filters and index functions may run on the cache's own goroutine,
// where they delay every change. They must not call the cache.
//
// # Monitoring
//
// [Cache.Stats], [WithLogger] and [Cache.Audit] show what a cache is doing.
// Packages cacheprom and cachehttp serve it to Prometheus and to people.
//
// Everything in this package is safe for concurrent use, unless it says not.
package cache
