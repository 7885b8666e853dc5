package main

const (
	unit = "./cache"
	race = "./race_test"
	sim  = "./race_test/sim"

	everyInterleaving = "TestEveryInterleaving"
)

// bugs has one or two for each rule in docs/design.md, and for each other promise.
// Each names the quickest tests that catch it every time.
var bugs = []bug{
	{"rule 1", "events-fill-slots", instead("u.results[i].held = m.Lookup(key) != nil"), sim, everyInterleaving},
	{"rule 2", "absence-waits-for-its-read", always, unit, "TestP3_ALoadThatRanAhead"},
	{"rule 3", "event-beats-load", never, sim, everyInterleaving},
	{"rule 3", "load-waits-for-the-cache", never, sim, everyInterleaving},
	{"rule 4", "write-waits-for-its-event", drop, unit, "TestP2_AWriteOrTheOne"},
	{"rule 4", "write-holds-its-key", drop, unit, "TestP2_WritesAreReadable"},
	{"rule 5", "install-before-publishing", before("s.publishLocked(next)"), sim, everyInterleaving},
	{"rule 5", "entry-waits-for-its-step", drop, sim, everyInterleaving},
	{"rule 6", "link-to-the-published-entry", drop, sim, everyInterleaving},
	{"rule 6", "head-before-lookup", before(
		"early := p.index.header(key); s.interleave(); if early != nil && early.stamp < s.Head().hitBelow { return early }"), sim, "TestP5_"},
	{"rule 7", "eviction-spares-slots", before("if s := m.slots[it.Key]; s != nil { s.entry = nil }"), "./internal/core", "TestAHoldKeeps"},
	{"rule 8", "no-joining-a-begun-read", instead("defer b.stopAdmitting(own)"), unit, "TestP4_SyncShares"},
	{"rule 9", "reload-drops-loads", drop, sim, everyInterleaving},
	{"rule 9", "reload-empties-maps", drop, sim, everyInterleaving},
	{"rule 10", "fresh-as-of-the-request", before("began = time.Now()"), unit, "TestP5_AConfirmationCounts"},
	{"rule 10", "confirmation-waits-for-the-watch", drop, unit, "TestP5_"},
	{"rule 11", "old-answer-proves-a-restore", never, race, "TestW5_AnAnswer/sync/memory"},
	{"rule 11", "restore-voids-guards", never, race, "TestW5_ARestoreThat/backup/memory"},

	{"continuity", "missing-key-proves-a-restore", never, unit, "TestE7_/a_lost_creation/5"},
	{"continuity", "newest-are-read-again", drop, unit, "TestE7_/another_value"},
	{"opening", "opening-keeps-newer-events", never, sim, everyInterleaving},
	{"opening", "late-collection-gets-the-step", before("if routed > 0 { routed = s.routes.lastID }"), unit, "TestG7_/memory"},
	{"backlog", "backlog-is-bounded", never, unit, "TestP9_ReadingAhead"},
	{"backlog", "subscriber-finishes-its-step", never, unit, "TestP10_ASubscriberThatFallsBehind"},
	{"subscribers", "queue-is-bounded", never, unit, "TestP9_ABlocked"},
	{"subscribers", "re-creation-is-no-update", never, race, "TestS1_/memory"},
	{"waiters", "wake-only-the-satisfied", never, unit, "TestG2_"},
	{"waiters", "event-ends-a-load", instead("s.load.endLocked(false)"), unit, "TestG6_/memory"},
	{"budget", "growth-is-charged", always, race, "TestR6_/memory"},
	{"contract", "one-event-for-a-key", never, unit, "TestW10_AFaultyBatch"},
	{"contract", "pages-share-a-revision", never, unit, "TestW10_AFaultyPage"},

	{"writes", "update-is-guarded", instead("e, err = w.put(ctx, next)"), race, "TestX3_/memory"},
	{"writes", "unknown-outcome-is-not-retried", before("if errors.Is(err, ErrUnknownOutcome) { err = errOwnGuard }"), race, "TestX2_/memory"},
	{"Bulk", "bulk-is-not-resent", before("if errors.Is(t.err, ErrUnknownOutcome) { t.err = errOwnGuard }"), unit, "TestBulkNeverResends/memory"},
	{"Bulk", "bulk-guards-every-transaction", before("t.cfg.guards = nil"), unit, "TestBulkStops/guard"},
	{"fairness", "busy-writer-leaves-gaps", always, unit, "TestG5_ASteadyWriter"},
	{"IfHeld", "held-means-the-same-session", before("kv.Lease = g.held.session"), unit, "TestIfHeldFollows/memory"},
	{"sessions", "lost-key-ends-its-session", never, unit, "TestC10_"},
	{"sessions", "revoke-until-it-is-gone", always, unit, "TestC8_"},

	{"election", "term-ends-with-its-key", drop, "./recipes/election", "TestC1_/memory"},
	{"election", "unbound-key-is-deleted", never, "./recipes/election", "TestResignFrees"},
	{"ownership", "claim-fences-its-owner", before("c.guard = r.keys.IfPresent(key).WithCause(ErrLost)"), "./recipes/ownership", "TestAKeyHasOneOwner/memory"},
	{"writer", "old-instance-is-fenced", never, "./recipes/writer", "TestGaps/memory"},
	{"writer", "empty-batch-counts", before("if fn == nil { return nil }"), "./recipes/writer", "TestF3_AnEmpty/memory"},
	{"reconcile", "sync-before-removing", drop, "./recipes/reconcile", "TestF4_Nothing"},
	{"reconcile", "lost-token-stops-removals", always, "./recipes/reconcile", "TestC4_ADamaged"},
	{"cmdlog", "replay-stops-at-a-gap", never, "./recipes/cmdlog", "TestDamage"},
	{"cmdlog", "effect-is-still-due", before("due = true"), "./recipes/cmdlog", "TestALagging"},

	{"memory", "restore-ends-watchers", never, "./store/memory", "TestRestoreEndsOnly"},
	{"memory", "commit-checks-guards", never, "./store/memory", "TestConformance"},
	{"etcd", "write-is-sent-once", drop, "./store/etcd", "TestCommitIsNotResent"},
	{"etcd", "replay-has-every-event", never, "./store/etcd", "TestE7_"},
}
