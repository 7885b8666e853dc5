package main

const (
	cmdlogPkg = "./recipes/cmdlog"
	cmdlogDir = "recipes/cmdlog/"
)

var cmdlogBugs = []bug{
	{"cmdlog: an append does not guard the head", cmdlogDir + "append.go",
		"get(keys, headCodec, headKey)", "get(l.keys.At(l.c.Snapshot()), headCodec, headKey)", cmdlogPkg, "TestAppendIsJudged"},
	{"cmdlog: an append drops its guards", cmdlogDir + "append.go",
		"}, opts...)", "})", cmdlogPkg, "TestAppendIsJudged"},
	{"cmdlog: an append ignores the namespace", cmdlogDir + "append.go",
		"ownEffect(encoded[i]); err != nil", "ownEffect(encoded[i]); false", cmdlogPkg, "TestF5e_Only"},
	{"cmdlog: a name may climb out of the namespace", cmdlogDir + "machine.go",
		` && !slices.Contains(segments, "..")`, "", cmdlogPkg, "TestF5e_Only"},
	{"cmdlog: an id is only a number", cmdlogDir + "id.go",
		"rand.Uint64()", "rand.Uint64() * 0", cmdlogPkg, "TestReplayFollowsARestore"},
	{"cmdlog: Apply gets the readers' state", cmdlogDir + "replay.go",
		"state, err := l.copyState(r)", "state, err := r.state, error(nil)", cmdlogPkg, "TestAStateNever"},
	{"cmdlog: replay skips a command that fails", cmdlogDir + "replay.go",
		"cmd.ID, cmd.Command); err != nil", "cmd.ID, cmd.Command); false", cmdlogPkg, "TestC5_"},
	{"cmdlog: replay skips a gap", cmdlogDir + "replay.go",
		"cmd.ID.seq != at.ID.seq+1 || ", "", cmdlogPkg, "TestDamage"},
	{"cmdlog: replay may end before the head", cmdlogDir + "replay.go",
		"err == nil && head.position != r.at", "false", cmdlogPkg, "TestDamage"},
	{"cmdlog: a replica outlives a restore", cmdlogDir + "replay.go",
		"r.at != snap.position", "r.at.ID.seq < snap.ID.seq", cmdlogPkg, "TestReplayFollowsARestore"},
	{"cmdlog: a finished effect stays pending", cmdlogDir + "pending.go",
		"return keys.Delete(effectsKey(b.ID))", "return nil", cmdlogPkg, "TestF5a_.*/memory"},
	{"cmdlog: an effect is performed unconfirmed", cmdlogDir + "execute.go",
		"err != nil || !due", "err != nil && !due", cmdlogPkg, "TestALagging|TestADeposedExecutorStops"},
	{"cmdlog: the executor's writes are not fenced", cmdlogDir + "execute.go",
		"In(tx)) }, x.guard)", "In(tx)) })", cmdlogPkg, "TestADeposedExecutorStops"},
	{"cmdlog: an idle executor is never deposed", cmdlogDir + "execute.go",
		"return nil }, x.guard)", "return nil })", cmdlogPkg, "TestADeposedExecutorStops"},
	{"cmdlog: the executor passes an unreadable command", cmdlogDir + "execute.go",
		"b.ID.seq > r.at.ID.seq", "b.ID.seq > r.at.ID.seq+9", cmdlogPkg, "TestC5_"},
	{"cmdlog: two calls execute at once", cmdlogDir + "log.go",
		"executing: make(turn, 1)", "executing: make(turn, 2)", cmdlogPkg, "TestOneLog"},
	{"cmdlog: a superseded snapshot is published", cmdlogDir + "snapshot.go",
		" || cmd.position != at", " && cmd.position != at", cmdlogPkg, "TestASnapshotIsNot"},
	{"cmdlog: a snapshot is published without its parts", cmdlogDir + "snapshot.go",
		"if snap.Parts > 0 {", "if false {", cmdlogPkg, "TestASnapshotIsNot"},
	{"cmdlog: compaction takes later commands", cmdlogDir + "snapshot.go",
		"at.Segment + 1", "at.Segment + 2", cmdlogPkg, "TestASlowSnapshot"},
	{"cmdlog: a snapshot's checksum is ignored", cmdlogDir + "snapshot.go",
		"checksum(data) != snap.SHA256", "false", cmdlogPkg, "TestDamage"},
}
