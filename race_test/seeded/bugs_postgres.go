package main

const postgres = "./store/postgres"

// postgresBugs are the bugs in the Go half of the PostgreSQL store.
var postgresBugs = []bug{
	{"postgres", "pg-reads-are-remembered", drop, postgres, "TestALostAnswer/read,_then_nothing"},
	{"postgres", "pg-commits-are-remembered", drop, postgres, "TestALostAnswer/commit,_then_nothing"},
	{"postgres", "pg-lost-answer-ends-watches", never, postgres, "TestALostAnswer/read,_then_nothing"},
	{"postgres", "pg-proof-is-owed-to-the-next-server", drop, postgres, "TestALostAnswer/read,_then_a_restore"},
	{"postgres", "pg-late-answer-is-checked", never, postgres, "TestAnAnswerThatArrives"},
	{"postgres", "pg-watch-keeps-to-its-tables", never, postgres, "TestAPlainWatcher"},
	{"postgres", "pg-own-commits-must-be-next", never, postgres, "TestTheTagAlone"},
	{"postgres", "pg-delayed-write-is-not-sent", never, unit, "TestW11_ADelayedWrite/postgres"},
	{"postgres", "pg-write-stays-in-its-history", never, postgres, "TestACommitThatWaited"},
	{"postgres", "pg-grant-stays-in-its-history", never, postgres, "TestAGrantOrAPastRead"},
	{"postgres", "pg-past-read-stays-in-its-history", never, postgres, "TestAGrantOrAPastRead"},
	{"postgres", "pg-writes-wait-for-old-watchers", never, postgres, "TestLostHistory/pg_dump/direct"},
	{"postgres", "pg-write-is-sent-once", always, postgres, "TestALostReply"},
	{"postgres", "pg-abandoned-write-is-not-sent", never, postgres, "TestASaturatedPool"},
	{"postgres", "pg-group-is-independent", always, postgres, "TestCommitsThatShare"},
	{"postgres", "pg-tables-are-made-once", never, postgres, "TestHalfOfARestore"},
	{"postgres", "pg-standby-is-named", never, postgres, "TestAStandbyIsRefused/direct"},
	{"postgres", "pg-newer-format-is-refused", never, postgres, "TestANewerFormat"},
	{"postgres", "pg-demoted-server-is-left", never, postgres, "TestAServerThatTurnsReadOnly"},
	{"postgres", "pg-outage-spares-leases", never, postgres, "TestALongWait"},
	{"postgres", "pg-large-lease-ends", never, postgres, "TestALeaseEndsEven"},
	{"postgres", "pg-own-deletes-must-be-known", never, postgres, "TestAWatchTakesItsOwn"},
}
