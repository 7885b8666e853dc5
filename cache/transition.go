package cache

import (
	"time"

	"github.com/metacache/metacache/store"
)

// A TransitionKind names a change in a cache's state. More kinds may be added.
type TransitionKind string

const (
	// TransitionStale means that Get now fails with [ErrStale].
	TransitionStale TransitionKind = "stale"
	// TransitionReloading means that the watch cannot continue the history that
	// the cache has followed, so all state is about to be replaced.
	TransitionReloading TransitionKind = "reloading"
	// TransitionRestore means that the store has lost history that the cache had
	// seen. A reload follows.
	TransitionRestore TransitionKind = "restore"
	// TransitionOffline means that the cache has started without the store; see
	// [WithOfflineStart].
	TransitionOffline TransitionKind = "offline"
	// TransitionRecovered means that the cache is no longer stale, reloading or offline.
	TransitionRecovered TransitionKind = "recovered"
)

// A Transition is one change in a cache's state.
type Transition struct {
	Kind     TransitionKind
	Time     time.Time
	Revision store.Revision // the cache's, at that time
	Cause    error          // for TransitionRecovered, that of the first trouble
}
