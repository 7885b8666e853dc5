package store

// A WatchRequest asks for every change under a prefix.
type WatchRequest struct {
	Prefix string // empty for every key

	// Verifies is the caller's offer to check what it holds against the store
	// when the watcher, after a reconnect, cannot prove that the store continues
	// the history yielded so far. The watcher may then go on, with a batch that
	// is [Batch.Unproven]. That spares the store a proof whose cost grows with
	// the prefix. A store may ignore the offer.
	//
	// If such a watch ends with ErrRestored, the store may fail commits, grants of
	// leases and reads at a given revision with that error, unsent, until the caller has
	// closed the watcher.
	Verifies bool
}

// A Watcher yields the history of a prefix, in order, with no gap and no
// repeat. It reconnects by itself for as long as the store is unavailable.
//
// One goroutine at a time calls Next. Any may call Want and Close.
type Watcher interface {
	// Next blocks until it can return the next batch. Revisions rise strictly,
	// except that a batch that is Unproven repeats the revision before it.
	//
	// The first batch is a progress mark, ready at once, that says where the
	// watch starts: at or after every commit that returned before Watch was
	// called, and at or before the store's revision when Watch returned.
	//
	// A watcher that nobody reads holds bounded memory and stalls no writer.
	//
	// The first error is final: later calls return it again. It is ErrClosed
	// after Close, ErrRestored if the watcher can prove that the store has lost
	// history that it yielded, and ErrCompacted if it cannot prove that the
	// store continues that history (but see WatchRequest.Verifies). A refusal,
	// such as a lost permission, is returned as it is.
	Next() (Batch, error)

	// Want asks, without blocking, that Next yield a batch at or after rev as
	// soon as the store has reached rev, even if nothing under the prefix has
	// changed. The store may be far from rev yet, so a high rev must not delay
	// the answer to a lower one, whichever was asked for first. A watcher may
	// forget the request after five seconds, so a caller that still waits
	// repeats it.
	Want(rev Revision)

	// Close ends the watch, unblocks Next, and returns once the watcher's
	// goroutines have ended. It may be called more than once.
	Close()
}

// A Batch says that every change up to Revision has now been yielded. Its
// events are all that the commit at Revision did under the prefix, at most one
// for each key. With no events it is a progress mark. If the store declares
// [Limits.MergesCommits], they are the net effect of all commits since the last batch.
type Batch struct {
	Revision Revision
	Events   []Event

	// Unproven says that the watcher has reconnected, and has found neither
	// proof that the store still has the history yielded so far, nor proof that
	// it was restored from a backup. The caller must compare what it holds with
	// a read at Revision, before it applies any later batch.
	//
	// Only a watcher whose request set Verifies yields such a batch, and never
	// first. It has no events and repeats the previous batch's Revision. The
	// store had that revision when the batch was made, and the watch continues
	// from it. If that revision is compacted the watch still ends with
	// ErrCompacted, and if history is provably lost, with ErrRestored.
	Unproven bool

	// Resumed says that the watcher has reconnected since the batch before, and has
	// proved only that the store still has the history that was yielded. A restore may
	// have lost later commits, which a read can have seen meanwhile.
	Resumed bool

	// Cluster, in the first batch only, identifies the cluster that holds the
	// store: for etcd, its cluster ID in hexadecimal. It is empty if the store
	// has no such identity. Revisions of different clusters are unrelated. Equal
	// identities prove nothing, since a restore from backup may keep them. A store
	// that has returned another cluster's answer to any request ends this watch.
	Cluster string
}

// ProvisionalCluster begins a [Batch.Cluster] that a store has made up because it found
// no data to name. Another process may know the same data by another name, so a
// checkpoint does not record it.
const ProvisionalCluster = "provisional-"

// An Event is a change to one key. For a deletion only Key and Modified, the
// revision of the deletion, are set.
type Event struct {
	KeyValue
	Deleted bool
}
