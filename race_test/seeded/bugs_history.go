package main

const history = "./race_test/history"

// historyBugs show that recorded histories catch a broken promise by themselves.
var historyBugs = []bug{
	{"history: a write returns before it is readable", "cache/commit.go",
		"err := c.await(ctx, at, waitEvent); err != nil", "false", history, "TestHistories"},
	{"history: Sync returns before the cache has caught up", "cache/confirm.go",
		"err = c.await(ctx, b.at, waitProgress); err == nil", "err == nil", history, "TestHistories"},
}
