package main

// followerBugs has one for each of the follower's transitions, named as in docs/design.md.
// The simulator's search must catch them all.
var followerBugs = []bug{
	{"connecting", "answer-is-no-outage", never, sim, everyInterleaving},
	{"connecting", "first-reload-is-retried", never, sim, everyInterleaving},
	{"offline", "outage-goes-offline", drop, sim, everyInterleaving},
	{"offline", "offline-knows-its-cluster", drop, sim, everyInterleaving},
	{"live", "reload-adopts-the-cluster", drop, sim, everyInterleaving},
	{"live", "reload-confirms", drop, sim, everyInterleaving},
	{"live", "restore-outlasts-a-reload", never, sim, everyInterleaving},
	{"live", "verified-watch-goes-on", drop, sim, everyInterleaving},
	{"live", "shared-key-ends-a-refusal", never, sim, everyInterleaving},
	{"live", "empty-cache-accepts-any-store", never, sim, everyInterleaving},
	{"verifying", "unproven-watch-is-verified", instead("m.phase = Live; m.follow()"), sim, everyInterleaving},
	{"reloading", "ended-watch-is-reloaded", instead("m.begin(Follow{m.epoch})"), sim, everyInterleaving},
	{"restored", "failure-can-prove-a-restore", never, sim, everyInterleaving},
	{"restored", "other-cluster-is-another-history", never, sim, everyInterleaving},
	{"restored", "one-epoch-for-each-restore", never, sim, everyInterleaving},
	{"restored", "restore-begins-an-epoch", drop, sim, everyInterleaving},
	{"restored", "restore-closes-the-watch", drop, sim, everyInterleaving},
	{"restored", "outdated-watch-is-dropped", never, sim, everyInterleaving},
	{"restored", "outdated-search-is-dropped", never, sim, everyInterleaving},
	{"restored", "search-before-a-restore", never, sim, everyInterleaving},
	{"refused", "stranger-is-refused", never, sim, everyInterleaving},
	{"refused", "empty-store-is-refused", never, sim, everyInterleaving},
	{"refused", "refusal-shuts-the-cache", drop, sim, everyInterleaving},
	{"refused", "refusal-needs-a-shared-key", never, sim, everyInterleaving},
	{"stale", "unconfirmed-cache-goes-stale", never, sim, everyInterleaving},
	{"stale", "lost-history-confirms-nothing", always, sim, everyInterleaving},
	{"stale", "refused-stays-stale", always, sim, everyInterleaving},
}
