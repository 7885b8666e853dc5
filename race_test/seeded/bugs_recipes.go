package main

const (
	elections = "./recipes/election"
	writers   = "./recipes/writer"
)

var recipeBugs = []bug{
	{"election: a candidate does not look for its own key", "recipes/election/term.go",
		"t.depose(errRemoved)", "", elections, "TestC1_"},
	{"election: the queue is in key order", "recipes/election/order.go",
		"if a.Created() != b.Created() {", "if false {", elections, "TestCandidatesWin|TestALock"},
	{"election: a term outlives its session", "recipes/election/campaign.go",
		"context.WithCancelCause(session.Context())", "context.WithCancelCause(context.Background())", elections, "TestACutOff"},
	{"writer: an empty batch is not recorded", "recipes/writer/writer.go",
		"s.Next, s.Active = s.Next+1, now()", "if fn != nil {\ns.Next++\n}", writers, "TestF3_"},
	{"writer: an old instance is not fenced", "recipes/writer/writer.go",
		"err = ErrFenced", "", writers, "TestGaps"},
	{"writer: a guard hides a duplicate", "recipes/writer/writer.go",
		"if errors.Is(err, cache.ErrConflict) {", "if false {", writers, "TestResending"},
	{"writer: expiry overwrites a new batch", "recipes/writer/expire.go",
		"s, cache.IfUnchanged(e))", "s)", writers, "TestC2_"},
}
