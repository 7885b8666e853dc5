package main

// storeBugs are the bugs in the stores.
var storeBugs = []bug{
	{"memory", "restore-ends-watchers", never, "./store/memory", "TestRestoreEndsOnly"},
	{"memory", "commit-checks-guards", never, "./store/memory", "TestConformance"},
	{"etcd", "write-is-sent-once", drop, "./store/etcd", "TestCommitIsNotResent"},
	{"etcd", "replay-has-every-event", never, "./store/etcd", "TestE7_"},
	{"etcd", "connection-is-checked-first", never, "./store/etcd", "TestE3_AnEndpointBegins"},
	{"etcd", "check-waits-for-its-connection", never, "./store/etcd", "TestE3_ASlowEndpoint"},
	{"etcd", "new-connection-has-the-revision", never, "./store/etcd", "TestW11_"},
	{"etcd", "late-refusal-needs-no-login", before("loginsBefore = s.logins.Load()"), "./store/etcd", "TestE1_ARenewalThat"},
	{"etcd", "delayed-write-is-not-sent", never, unit, "TestW11_ADelayedWrite/etcd"},
	{"etcd", "write-stays-in-its-history", never, "./store/etcd", "TestW11_"},
	{"etcd", "past-read-waits-for-old-watchers", never, "./store/etcd", "TestW11_"},
	{"etcd", "writes-wait-for-old-watchers", never, "./store/etcd", "TestW11_"},
}
