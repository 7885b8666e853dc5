package main

const history = "./race_test/history"

// historyBugs show that recorded histories catch a broken promise by themselves.
var historyBugs = []bug{
	{"history: a write returns before it is readable", "cache/commit.go",
		"err := c.await(ctx, at, waitEvent); err != nil", "false", history, "TestHistories"},
	{"history: Sync returns before the cache has caught up", "cache/confirm.go",
		"err = c.await(ctx, b.at, waitProgress); err == nil", "err == nil", history, "TestHistories"},
	{"history: a key's first event in a revision counts", "store/etcd/internal/watch/events.go",
		"i != span.last", "i != span.first", history, "TestHistories"},
	{"history: an index keeps a key under its old terms", "internal/core/index.go",
		"postings.Delete(posting[T]{term, e})", "_ = term", history, "TestHistories"},
	{"history: Scan ignores its prefix", "cache/scan.go",
		"col.decoder.Prefix()+prefix, 0)", "col.decoder.Prefix(), 0)", history, "TestHistories"},
	{"history: DeletePrefix deletes nothing", "cache/txn.go",
		"tx.prefixes = append(tx.prefixes, prefix)", "_ = prefix", history, "TestHistories"},
	{"history: a session's Close returns before its keys are gone", "cache/session.go",
		"err := s.c.confirm(ctx); err != nil &&", "err := error(nil); err != nil &&", history, "TestHistories"},
}
