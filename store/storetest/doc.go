// Package storetest helps to test stores, and the code that uses them.
//
// [Run] checks that an implementation keeps the contract of package store.
// [Wrap] puts a store behind a link that a test can delay, hold, drop and cut,
// to force the interleavings and faults that are rare in production.
package storetest
