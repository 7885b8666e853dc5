package main

// storeBugs are the bugs in the stores.
var storeBugs = []bug{
	{"memory", "restore-ends-watchers", never, "./store/memory", "TestRestoreEndsOnly"},
	{"memory", "commit-checks-guards", never, "./store/memory", "TestConformance"},
	{"etcd", "write-is-sent-once", drop, "./store/etcd", "TestCommitIsNotResent"},
	{"etcd", "replay-has-every-event", never, "./store/etcd", "TestE7_"},
}
