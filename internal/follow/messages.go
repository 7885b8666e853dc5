package follow

import (
	"time"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// An Input is something that has happened.
type Input interface{ isInput() }

// These inputs are the results of tasks.
type (
	// Started is the first input.
	Started struct{}
	// Watching is the result of [Watch].
	Watching struct {
		Start   state.Point
		Cluster string
	}
	// Searched is the result of [Search].
	Searched struct{ Evidence state.Evidence }
	// Unproven is the result of [Follow] when the watcher has reconnected without
	// proof that the history continues, and of [Await] when it has reconnected at all.
	Unproven struct{}
	// Done is the result of [Reload], [Verify] and [Pause].
	Done struct{}
	// Failed is the result of any task that fails, and of [Follow] and [Await] when the watch ends.
	Failed struct{ Err error }
)

// These inputs may come at any time.
type (
	// Lost is proof that the store does not have the history of an epoch.
	Lost struct {
		Epoch state.Epoch
		Cause error
	}
	// Mismatched says that an audit has found wrong entries, and no proof of a restore.
	Mismatched struct{ Cause error }
	// Confirmed says that the cache has every write of an epoch from before a time.
	Confirmed struct {
		Epoch state.Epoch
		AsOf  time.Time
	}
	// Unconfirmed says why a confirmation has failed.
	Unconfirmed struct{ Err error }
	// TimerFired follows [SetTimer].
	TimerFired struct{}
)

// An Action is something to do. One that is not a [Task] is done at once, before the
// machine gets another input.
type Action interface{ isAction() }

// These actions are done at once.
type (
	// BeginEpoch stops the cache from serving its entries, and ends its sessions.
	BeginEpoch struct{ Epoch state.Epoch }
	// CloseWatch closes the watch, if there is one, and so cuts short a task that uses it.
	CloseWatch struct{}
	// GoOffline makes the cache stale, at the revision of its checkpoint.
	GoOffline struct{ Saved Saved }
	// Refuse makes the cache stale, and has calls that need the store fail with Err. The
	// next reload ends that.
	Refuse struct{ Err error }
	// SetStale shuts or opens Get.
	SetStale struct{ Stale bool }
	// SetTimer asks for [TimerFired] at a time, in place of any earlier request.
	SetTimer struct{ At time.Time }
	// Report tells the program of a change.
	Report struct {
		Change Change
		Cause  error
	}
)

// A Change is what a [Report] is about. The values are those of cache.TransitionKind.
type Change string

// The changes.
const (
	BecameStale   Change = "stale"
	WatchEnded    Change = "reloading"
	StoreRestored Change = "restore"
	WentOffline   Change = "offline"
	RefusedStore  Change = "refused"
	Recovered     Change = "recovered"
)

// A Task is an action that takes time, and whose result is an input.
type Task interface {
	Action
	isTask()
}

// The tasks.
type (
	// Watch opens a watch.
	Watch struct{}
	// Search looks in the store, at a revision, for a key that the cache holds.
	Search struct{ Revision store.Revision }
	// Reload replaces the cache's entries by the store's, as of the start of the watch.
	Reload struct{ Target state.Target }
	// Follow applies the watch's batches, which do not pass through the machine.
	Follow struct{ Epoch state.Epoch }
	// Await reads the watch of a refused store until that reconnects or ends, as it must if a
	// backup is restored. Meanwhile it discounts the keys that others write.
	Await struct{ Epoch state.Epoch }
	// Verify compares the cache's entries with the store, at the cache's revision.
	Verify struct{ Epoch state.Epoch }
	// Pause waits before the next try, for longer each time unless it is Fresh.
	Pause struct {
		Fresh bool
		// Staggered adds a random time that grows with the cache's size. An outage makes a
		// whole fleet read the store again at once, which could knock it over again.
		Staggered bool
	}
	// GiveUp fails the opening of the cache. It has no result.
	GiveUp struct{ Err error }
)

func (Started) isInput()     {}
func (Watching) isInput()    {}
func (Searched) isInput()    {}
func (Unproven) isInput()    {}
func (Done) isInput()        {}
func (Failed) isInput()      {}
func (Lost) isInput()        {}
func (Mismatched) isInput()  {}
func (Confirmed) isInput()   {}
func (Unconfirmed) isInput() {}
func (TimerFired) isInput()  {}

func (BeginEpoch) isAction() {}
func (CloseWatch) isAction() {}
func (GoOffline) isAction()  {}
func (Refuse) isAction()     {}
func (SetStale) isAction()   {}
func (SetTimer) isAction()   {}
func (Report) isAction()     {}
func (Watch) isAction()      {}
func (Search) isAction()     {}
func (Reload) isAction()     {}
func (Follow) isAction()     {}
func (Await) isAction()      {}
func (Verify) isAction()     {}
func (Pause) isAction()      {}
func (GiveUp) isAction()     {}

func (Watch) isTask()  {}
func (Search) isTask() {}
func (Reload) isTask() {}
func (Follow) isTask() {}
func (Await) isTask()  {}
func (Verify) isTask() {}
func (Pause) isTask()  {}
func (GiveUp) isTask() {}
