package main

// writeBugs are the bugs in writes and sessions.
var writeBugs = []bug{
	{"rule 4", "write-waits-for-its-event", drop, unit, "TestP2_AWriteOrTheOne"},
	{"rule 4", "write-holds-its-key", drop, unit, "TestP2_WritesAreReadable"},
	{"rule 11", "restore-voids-guards", never, race, "TestW5_ARestoreThat/backup/memory"},
	{"writes", "update-is-guarded", instead("e, err = w.put(ctx, next)"), race, "TestX3_/memory"},
	{"writes", "unknown-outcome-is-not-retried", before("if errors.Is(err, ErrUnknownOutcome) { err = errOwnGuard }"), race, "TestX2_/memory"},
	{"Bulk", "bulk-is-not-resent", before("if errors.Is(t.err, ErrUnknownOutcome) { t.err = errOwnGuard }"), unit, "TestBulkNeverResends/memory"},
	{"Bulk", "bulk-guards-every-transaction", before("t.cfg.guards = nil"), unit, "TestBulkStops/guard"},
	{"fairness", "busy-writer-leaves-gaps", always, unit, "TestG5_ASteadyWriter"},
	{"IfHeld", "held-means-the-same-session", drop, unit, "TestIfHeldFollows/memory"},
	{"sessions", "lost-key-ends-its-session", never, unit, "TestC10_"},
	{"sessions", "revoke-until-it-is-gone", always, unit, "TestC8_"},
}
