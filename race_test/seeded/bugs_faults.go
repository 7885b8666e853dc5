package main

const faults = "./race_test/faults"

// faultBugs show only on a real etcd.
var faultBugs = []bug{
	{"fault: a stream on a frozen member is kept", "store/etcd/internal/watch/open.go",
		"st.helpers.Go(func() { w.detectStall(st) })", "", faults, "TestW3_.*Freezes"},
	{"fault: an unconfirmed cache stays fresh", "cache/confirm.go",
		"c.state.SetStale(stale)", "c.state.SetStale(false)", faults, "TestW3_.*Cut"},
	{"fault: a lagging member is asked for proof", "store/etcd/internal/watch/resume.go",
		"CountOnly: true}", "CountOnly: true, Serializable: true}", faults, "TestW4_"},
	{"fault: a replay overlooks a lost event", "store/etcd/internal/watch/resume.go",
		"err := w.replay.missing(); err != nil", "err := w.replay.missing(); false", "./store/etcd", "TestE7_"},
	{"fault: a write goes on a connection of unknown cluster", "store/etcd/internal/rpc/write.go",
		"KnownCluster: true, ", "", "./store/etcd", "TestE3_AnEndpoint"},
	{"fault: the proof overlooks a newer key", "store/etcd/internal/watch/proof.go",
		"err == nil && newest.Modified > last.modified", "false", "./store/etcd", "TestW5_Restore$"},
	{"fault: a bumped restore leaves a map's entries", "internal/core/apply.go",
		"c.resetLocked()", "_ = c", faults, "TestW5_/bump=1"},
	{"fault: a write gives up on an expired token", "store/etcd/internal/rpc/errors.go",
		"return tokenRefused(err) || refusedForNow(err)", "return refusedForNow(err)", faults, "TestW6_"},
	{"fault: a stale cache hides a revoked role", "cache/confirm.go",
		"if f.cause == nil {", "if true {", faults, "TestW6_"},
	{"fault: a full quota counts as not written", "store/etcd/internal/rpc/errors.go",
		"rpctypes.ErrLeaseNotFound, rpctypes.ErrPermissionDenied)", "rpctypes.ErrLeaseNotFound, rpctypes.ErrPermissionDenied, rpctypes.ErrNoSpace)", faults, "TestX1_"},
	{"fault: a failed handshake is not reported", "store/etcd/internal/rpc/errors.go",
		`strings.Contains(err.Error(), "balancer error")`, `strings.Contains("", "balancer error")`, faults, "TestTLS_AnUntrusted"},
	{"fault: a refused write's last try is abandoned", "store/etcd/internal/rpc/supervise.go",
		"!c.write || c.trying.IsZero()", "true", "./store/etcd", "TestTheLastAttemptMayFinish"},
}
