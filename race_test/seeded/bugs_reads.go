package main

// readBugs are the bugs in reading and in following the store.
var readBugs = []bug{
	{"rule 1", "events-fill-slots", instead("u.results[i].held = m.Lookup(key) != nil"), sim, everyInterleaving},
	{"rule 2", "absence-waits-for-its-read", always, unit, "TestP3_ALoadThatRanAhead"},
	{"rule 3", "event-beats-load", never, sim, everyInterleaving},
	{"rule 3", "load-waits-for-the-cache", never, sim, everyInterleaving},
	{"rule 5", "install-before-publishing", before("s.publishLocked(next)"), sim, everyInterleaving},
	{"rule 5", "entry-waits-for-its-step", drop, sim, everyInterleaving},
	{"rule 6", "link-to-the-published-entry", drop, sim, everyInterleaving},
	{"rule 6", "head-before-lookup", before(
		"early := p.index.header(key); s.interleave(); if early != nil && early.stamp < s.Head().hitBelow { return early }"), sim, "TestP5_"},
	{"rule 7", "eviction-spares-slots", before("if s := m.slots[it.Key]; s != nil { s.entry = nil }"), "./internal/state", "TestAHoldKeeps"},
	{"rule 8", "no-joining-a-begun-read", instead("defer b.stopAdmitting(own)"), unit, "TestP4_SyncShares"},
	{"rule 9", "reload-drops-loads", drop, sim, everyInterleaving},
	{"rule 9", "reload-empties-maps", drop, sim, everyInterleaving},
	{"rule 10", "fresh-as-of-the-request", before("began = time.Now()"), unit, "TestP5_AConfirmationCounts"},
	{"rule 10", "confirmation-waits-for-the-watch", drop, unit, "TestP5_"},
	{"rule 11", "old-answer-proves-a-restore", never, race, "TestW5_AnAnswer/sync/memory"},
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
}
