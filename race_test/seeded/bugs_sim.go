package main

const (
	sim   = "./race_test/sim"
	every = "TestEveryInterleaving"
)

// simBugs break rules of the protocol that only a simulated schedule can reach,
// or show that the search finds what the forced scenarios do.
var simBugs = []bug{
	{"1 sim: events skip a registered key", "internal/core/map_update.go",
		"u.m.slots[ev.key] != nil || ", "", sim, every},
	{"2 sim: a load lands before it is due", "internal/core/slot.go",
		" || !h.Reached(l.Due.Revision)", "", sim, every},
	{"3 sim: a load overwrites an event", "internal/core/slot.go",
		"case slot.entry != nil:", "case false:", sim, every},
	{"5 sim: a revision is published before its keys", "internal/core/apply.go",
		"next.Stamp++", "next.Stamp++\ns.publishLocked(next)", sim, every},
	{"5 sim: a map's keys appear one by one", "internal/core/map_update.go",
		"ev.item.Stamp = next.Stamp", "", sim, every},
	{"6 sim: a mirror's entry does not lead to the last", "internal/core/mirror_update.go",
		"c.cur.prev.Store(c.old)", "", sim, every},
	{"6 sim: a reader loads the head before the link", "internal/core/entry.go",
		"prev := e.prev.Load()\n\ts.step()\n\th := s.Head()", "h := s.Head()\ns.step()\nprev := e.prev.Load()", sim, "TestAReaderOvertaken"},
	{"7 sim: eviction empties a waiter's slot", "internal/core/map.go",
		"m.index.delete(it.Key)", "m.index.delete(it.Key)\nif slot := m.slots[it.Key]; slot != nil {\nslot.entry = nil\n}", sim, every},
	{"8 sim: a load that has landed stays open to joiners", "internal/core/slot.go",
		"\tslot.flight = 0\n", "", sim, every},
	{"8 flights are named by key", "cache/load.go",
		"strconv.FormatUint(uint64(flight), 36)", "storeKey+strconv.Itoa(0)", race, "TestR1_ALoad.*/memory"},
	{"9 sim: a reload leaves loads in flight", "internal/core/map.go",
		"slot.entry, slot.flight = nil, 0", "slot.entry = nil", sim, every},
	{"9 sim: an opening mirror ignores a reload", "internal/core/mirror_open.go",
		"if o.void || ", "if ", sim, every},
	{"10 sim: a hit looks at the gate last", "internal/core/hit.go",
		"gate := f.owner.Head().Gate\n\tf.owner.step()",
		"early := f.index.get(key)\nf.owner.step()\ngate := f.owner.Head().Gate\nif early != nil && early.Stamp < gate {\nreturn early\n}", sim, "TestP5_"},
	{"11 sim: a reload after a restore keeps old entries", "internal/core/mirror_reload.go",
		"old.Epoch == r.epoch && ", "", sim, every},
	{"11 sim: a version that no event brought lands", "internal/core/slot.go",
		"case l.item.Modified > slot.since:", "case false:", sim, "TestALoadFromALost"},
}
