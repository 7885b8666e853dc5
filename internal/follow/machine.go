// Package follow decides how a cache follows its store: when to watch, verify and
// reload, when the cache is stale, and whether a store is still the cache's own.
//
// It is a state machine with no I/O, clock or goroutine. [Machine.Step] takes one
// [Input] and returns the [Action]s that it calls for. Package driver carries those out
// against a real store, the simulator in race_test/sim against a model of one, and the
// scripts in testdata show each path.
package follow

import (
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Phase is what the follower is doing. In any of them the cache may also be stale.
// docs/design.md draws the transitions.
type Phase string

const (
	// Connecting lasts until the first reload has ended.
	Connecting Phase = "connecting"
	// Offline serves a checkpoint, as stale, because the store did not answer in time.
	Offline Phase = "offline"
	// Live applies the watch's events.
	Live Phase = "live"
	// Verifying compares the cache with the store, since the watch has reconnected
	// without proof that the history continues.
	Verifying Phase = "verifying"
	// Reloading follows the end of a watch. What the cache holds is served until it is stale.
	Reloading Phase = "reloading"
	// Restored follows proof that the store has another history. What the cache holds is
	// not served, and is replaced if the store turns out to be the cache's own.
	Restored Phase = "restored"
	// Refused keeps what the cache holds, as stale, since the store is not its own.
	Refused Phase = "refused"
)

// A Config does not change while the machine runs.
type Config struct {
	MaxStaleness time.Duration
	// OfflineAt is when to stop waiting for the first answer and serve Saved. If it is
	// zero, the first failure is final.
	OfflineAt time.Time
	Saved     Saved
}

// Saved describes the checkpoint that an offline start serves. It is zero if there is none.
type Saved struct {
	Cluster   string
	Revision  store.Revision
	Confirmed time.Time
	Written   time.Time
}

// A Machine is the follower's whole state. It is not safe for concurrent use.
//
// From [Started] on it has exactly one [Task] under way, and each result of a task
// is answered with the next. [Lost], [Mismatched], [Confirmed], [Unconfirmed] and
// [TimerFired] may come at any time, and start none.
type Machine struct {
	config Config
	phase  Phase
	task   Task
	epoch  state.Epoch
	// cluster is the identity of the store that the cache's entries came from.
	cluster string
	watch   watch
	// breached says that the last watch broke the store's contract, or failed an audit, so
	// that the cache's entries may be wrong and a difference from them proves nothing.
	breached bool
	freshness

	now     time.Time // of the step under way
	actions []Action  // that it has called for
}

// A watch is what is known of the newest one.
type watch struct {
	began       time.Time   // when it was asked for
	start       state.Point // where it starts; it is useless once that epoch has ended
	cluster     string
	failedAudit bool
}

// steadyWatch is how long a watch must last for its end to count as a first failure.
// One that breaks sooner is one more failed try, so that the pauses go on growing.
const steadyWatch = time.Second

// New returns a machine that waits for [Started].
func New(config Config) *Machine { return &Machine{config: config, phase: Connecting} }

// Phase returns what the follower is doing.
func (m *Machine) Phase() Phase { return m.phase }

// Step takes what has happened at a time, and returns what to do about it, in order.
// If there is a Task among the actions, it is the last.
func (m *Machine) Step(now time.Time, input Input) []Action {
	m.now, m.actions = now, nil
	switch in := input.(type) {
	case Started:
		m.openWatch()
	case Watching:
		m.watching(in)
	case Searched:
		m.searched(in.Evidence)
	case Unproven:
		m.unproven()
	case Done:
		m.done()
	case Failed:
		m.failed(in.Err)
	case Lost:
		m.lose(in.Epoch, in.Cause)
	case Mismatched:
		m.mismatched(in.Cause)
	case Confirmed:
		if in.Epoch == m.epoch { // safeguard: lost-history-confirms-nothing
			m.confirm(in.AsOf)
		}
	case Unconfirmed:
		m.unconfirmed(in.Err)
	case TimerFired:
		if !m.stale { // safeguard: refused-stays-stale
			m.updateStale()
		}
	}
	return m.actions
}

func (m *Machine) do(action Action) { m.actions = append(m.actions, action) }

func (m *Machine) begin(task Task) {
	m.task = task
	m.do(task)
}

// lost reports whether the cache's entries are from a history that the store does not have.
func (m *Machine) lost() bool { return m.phase == Restored || m.phase == Refused }

// Following reports whether the cache's watch is open, and is not known to have failed it.
func (p Phase) Following() bool { return p == Live || p == Verifying }

// outdated reports whether a restore has been proved since the watch was opened.
func (m *Machine) outdated() bool { return m.watch.start.Epoch != m.epoch }

func (m *Machine) openWatch() {
	m.watch.began = m.now
	m.begin(Watch{})
}

// retry gives up the watch, and opens another after a pause.
func (m *Machine) retry(pause Pause) {
	m.do(CloseWatch{})
	m.begin(pause)
}

// watching decides what to do with a new watch.
func (m *Machine) watching(in Watching) {
	m.watch = watch{began: m.watch.began, start: in.Start, cluster: in.Cluster}
	if m.phase == Refused {
		m.lastFailure = nil
	}
	if m.outdated() { // safeguard: outdated-watch-is-dropped
		m.retry(Pause{})
		return
	}
	if m.otherCluster() && !m.lost() { // safeguard: other-cluster-is-another-history
		m.beginEpoch(fmt.Errorf("%w: it was cluster %s, and is now cluster %s", store.ErrRestored, m.cluster, in.Cluster))
		m.watch.start.Epoch = m.epoch
	}
	if m.lost() { // safeguard: search-before-a-restore
		m.begin(Search{m.watch.start.Revision})
		return
	}
	m.reload(state.NotSearched)
}

func (m *Machine) otherCluster() bool {
	return m.cluster != m.watch.cluster && m.cluster != "" && m.watch.cluster != ""
}

func (m *Machine) reload(found state.Evidence) {
	m.begin(Reload{state.Target{Point: m.watch.start, Cluster: m.watch.cluster, Evidence: found, Untrusted: m.breached}})
}

// searched decides whether a store with another history is an earlier state of the
// cache's data, which the cache follows, or an accident, which it must not pass on.
func (m *Machine) searched(found state.Evidence) {
	switch {
	case m.outdated(): // safeguard: outdated-search-is-dropped
		m.retry(Pause{})
	case found == state.SharedKey: // safeguard: shared-key-ends-a-refusal
		m.reload(found)
	case m.phase == Refused: // safeguard: refusal-needs-a-shared-key
		m.begin(Await{m.epoch})
	case found == state.NothingHeld: // safeguard: empty-cache-accepts-any-store
		m.reload(found)
	case m.otherCluster(): // safeguard: stranger-is-refused
		m.refuse(fmt.Sprintf("it is cluster %s, and has none of the keys that the cache holds from cluster %s", m.watch.cluster, m.cluster))
	case found == state.EmptyStore: // safeguard: empty-store-is-refused
		m.refuse("it has lost its history, and had no durable key under the cache's prefix")
	default:
		m.reload(found) // safeguard: older-backup-is-followed
	}
}

func (m *Machine) refuse(why string) {
	m.phase, m.stale, m.lastFailure = Refused, true, nil
	m.refusal = fmt.Errorf("the store is refused: %s. Bring the old cluster back, or restore a backup that has one of the cache's keys; to accept this store as it is, open a new cache", why)
	m.do(Refuse{m.StaleError(m.now)}) // safeguard: refusal-shuts-the-cache
	m.report(RefusedStore, m.refusal)
	m.begin(Await{m.epoch})
}

func (m *Machine) unproven() {
	if m.phase != Live { // safeguard: outdated-watch-is-not-verified
		m.retry(Pause{Fresh: true, Staggered: true})
		return
	}
	m.phase = Verifying
	m.begin(Verify{m.epoch}) // safeguard: unproven-watch-is-verified
}

// done goes on from a task that has no result but its success.
func (m *Machine) done() {
	switch m.task.(type) {
	case Pause:
		m.openWatch()
	case Reload:
		m.reloaded()
	case Verify:
		if m.phase == Verifying { // or else the watch was given up meanwhile
			m.phase = Live // safeguard: verified-watch-goes-on
		}
		m.reportRecovery()
		m.follow()
	}
}

func (m *Machine) reloaded() {
	m.cluster = m.watch.cluster // safeguard: reload-adopts-the-cluster
	m.phase, m.breached, m.refusal, m.unanswered = Live, false, nil, nil
	if m.outdated() { // safeguard: restore-outlasts-a-reload
		m.phase = Restored // which was proved while the cache read the store
	}
	m.confirm(m.watch.began) // safeguard: reload-confirms
	m.follow()
}

func (m *Machine) follow() {
	if m.phase != Live {
		m.retry(Pause{})
		return
	}
	m.begin(Follow{m.epoch})
}

// failed acts on a task's failure, or on the end of the watch.
func (m *Machine) failed(err error) {
	_, hadNoWatch := m.task.(Watch)
	if errors.Is(err, store.ErrRestored) && !hadNoWatch { // safeguard: failure-can-prove-a-restore
		m.lose(m.watch.start.Epoch, err)
	}
	if m.phase == Connecting {
		m.failedToConnect(err)
		return
	}
	_, awaited := m.task.(Await)
	cutShort := m.watch.failedAudit || m.outdated() || awaited // so that err says only that
	if !cutShort || hadNoWatch {
		m.lastFailure = err
	}
	switch m.task.(type) {
	case Follow, Verify, Await:
		if m.phase.Following() {
			m.phase = Reloading                             // safeguard: ended-watch-is-not-live
			m.breached = errors.Is(err, contract.ErrBreach) // safeguard: breach-proves-no-restore
			m.report(WatchEnded, err)
		}
		m.retry(Pause{Fresh: m.now.Sub(m.watch.began) > steadyWatch, Staggered: true}) // safeguard: ended-watch-is-reloaded
	default:
		m.retry(Pause{})
	}
}

// failedToConnect gives up, tries again or goes offline. Any error but an outage is
// the store's answer, which an offline start must not hide.
func (m *Machine) failedToConnect(err error) {
	_, wasReading := m.task.(Reload)
	if wasReading && (errors.Is(err, store.ErrCompacted) || errors.Is(err, store.ErrFutureRevision)) { // safeguard: first-reload-is-retried
		m.retry(Pause{}) // the store has lost the watch's revision, and will have the next one's
		return
	}
	if m.config.OfflineAt.IsZero() || !errors.Is(err, store.ErrUnavailable) { // safeguard: answer-is-no-outage
		m.do(CloseWatch{})
		m.begin(GiveUp{err})
		return
	}
	if m.now.Before(m.config.OfflineAt) {
		m.lastFailure = err
		m.retry(Pause{})
		return
	}
	if m.lastFailure == nil { // an earlier failure says more than that the time ran out
		m.lastFailure = err
	}
	m.phase, m.stale = Offline, true
	m.cluster = m.config.Saved.Cluster // safeguard: offline-knows-its-cluster
	m.do(GoOffline{m.config.Saved})    // safeguard: outage-goes-offline
	m.report(WentOffline, m.StaleError(m.now))
	m.retry(Pause{Fresh: true})
}

// mismatched gives up a watch that has left the cache with wrong entries. In any other
// phase a reload is under way, and the audit must be repeated after it.
func (m *Machine) mismatched(cause error) {
	if !m.phase.Following() {
		return
	}
	m.phase, m.lastFailure, m.watch.failedAudit = Reloading, cause, true
	m.breached = true // safeguard: lost-event-is-no-restore
	m.report(WatchEnded, cause)
	m.do(CloseWatch{}) // safeguard: mismatch-is-repaired
}

// lose acts on proof that the store does not have the history of an epoch.
func (m *Machine) lose(epoch state.Epoch, cause error) {
	if epoch != m.epoch { // safeguard: one-epoch-for-each-restore
		return
	}
	m.beginEpoch(cause)
	m.do(CloseWatch{}) // safeguard: restore-closes-the-watch
}

func (m *Machine) beginEpoch(cause error) {
	m.epoch++
	m.do(BeginEpoch{m.epoch}) // safeguard: restore-begins-an-epoch
	if m.phase == Refused {   // safeguard: refusal-outlasts-an-epoch
		return // one more stranger is no news
	}
	m.lastFailure = cause
	m.report(StoreRestored, cause)
	if m.phase.Following() {
		m.report(WatchEnded, store.ErrRestored)
	}
	if m.phase != Connecting { // which holds nothing yet
		m.phase = Restored // safeguard: new-epoch-is-restored
	}
}
