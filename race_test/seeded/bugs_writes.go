package main

const (
	writeUnit = "./internal/write"
	histories = "./race_test/history"
)

// writeBugs are the bugs in writes and sessions.
var writeBugs = []bug{
	{"rule 4", "write-waits-for-its-event", drop, unit, "TestP2_AWriteOrTheOne"},
	{"rule 4", "write-holds-its-key", drop, unit, "TestP2_WritesAreReadable"},
	{"rule 11", "restore-voids-guards", never, race, "TestW5_ARestoreThat/backup/memory"},
	{"writes", "update-is-guarded", instead("e, err = k.put(ctx, epoch, next)"), race, "TestX3_/memory"},
	{"writes", "unknown-outcome-is-not-retried", instead("return errChanged"), race, "TestX2_/memory"},
	{"writes", "put-returns-its-own-incarnation", when("e != nil"), unit, "TestPutReturnsItsOwnIncarnation/memory"},
	{"pipeline", "commits-in-flight-are-bounded", drop, unit, "TestTenThousandWriters/alone"},
	{"pipeline", "waiting-write-rechecks-the-store", never, writeUnit, "TestAWaitingWriteIsNotSent"},
	{"groups", "group-guards-no-written-key", never, histories, "TestHistories"},
	{"groups", "conflict-fails-only-its-owner", never, unit, "TestOneGroupedWritesFailure"},
	{"Prefix", "scan-guards-its-range", instead("_ = s"), unit, "TestAChangeInAPrefix/memory"},
	{"Prefix", "scan-guards-each-key", instead("t.record(e).guard = store.Guard{}"), histories, "TestHistories"},
	{"Bulk", "bulk-is-not-resent", before("if errors.Is(err, store.ErrUnknownOutcome) { err = errChanged }"), unit, "TestBulkNeverResends/memory"},
	{"Bulk", "bulk-guards-every-transaction", before("it.tx.opts.Guards = nil"), unit, "TestBulkStops/guard"},
	{"fairness", "busy-writer-leaves-gaps", always, unit, "TestG5_ASteadyWriter"},
	{"IfHeld", "held-means-the-same-session", drop, unit, "TestIfHeldFollows/memory"},
	{"sessions", "lost-key-ends-its-session", never, unit, "TestC10_"},
	{"sessions", "newest-news-of-a-key-wins", always, "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "keys-are-judged-once-reached", before("ss.reached = 1 << 62"), "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "settled-keys-are-forgotten", never, "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "verdict-waits-for-the-write", never, "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "unknown-outcome-explains-a-key", before("return false"), "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "later-write-ends-a-doubt", never, "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "confirmation-ends-a-doubt", never, "./internal/session", "TestASessionEndsOnly"},
	{"sessions", "merged-key-is-no-loss", never, "./internal/session", "TestAKeyThatTheWatchPasses"},
	{"sessions", "reload-ends-a-doubt", drop, unit, "TestC10_AnOwnWrite"},
	{"sessions", "overtaken-write-is-remembered", never, unit, "TestASessionOutlivesAnOwnWrite"},
	{"sessions", "revoke-until-it-is-gone", always, "./internal/session", "TestARevocationIsRepeated"},
}
