package main

// recipeBugs are the bugs in the recipes.
var recipeBugs = []bug{
	{"election", "term-ends-with-its-key", drop, "./recipes/election", "TestC1_/memory"},
	{"election", "unbound-key-is-deleted", never, "./recipes/election", "TestResignFrees"},
	{"ownership", "claim-fences-its-owner", before("c.guard = r.keys.IfPresent(key).WithCause(ErrLost)"), "./recipes/ownership", "TestAKeyHasOneOwner/memory"},
	{"writer", "old-instance-is-fenced", never, "./recipes/writer", "TestGaps/memory"},
	{"writer", "empty-batch-counts", before("if fn == nil { return nil }"), "./recipes/writer", "TestF3_AnEmpty/memory"},
	{"reconcile", "sync-before-removing", drop, "./recipes/reconcile", "TestF4_Nothing"},
	{"reconcile", "lost-token-stops-removals", always, "./recipes/reconcile", "TestC4_ADamaged"},
	{"reconcile", "copy-stops-removals", never, "./recipes/reconcile", "TestAnUnfinishedCopy"},
	{"reconcile", "dropped-resource-is-not-adopted", before("dropped = false"), "./recipes/reconcile", "TestAServerThatWasDown"},
	{"cmdlog", "replay-stops-at-a-gap", never, "./recipes/cmdlog", "TestDamage"},
	{"cmdlog", "effect-is-still-due", before("due = true"), "./recipes/cmdlog", "TestALagging"},
}
