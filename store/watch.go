package store

// A WatchRequest asks for every change under a prefix.
type WatchRequest struct {
	Prefix string // empty for every key
}

// A Watcher yields the history of a prefix, in order, with no gap and no
// repeat. It reconnects by itself for as long as the store is unavailable.
//
// One goroutine at a time calls Next. Any may call Want and Close.
type Watcher interface {
	// Next blocks until it can return the next batch. Revisions rise strictly.
	// The first batch is a progress mark, ready at once, that says where the
	// watch starts: at or after every commit that returned before Watch was
	// called, and at or before the store's revision when Watch returned.
	//
	// A watcher that nobody reads holds bounded memory and stalls no writer.
	//
	// The first error is final: later calls return it again. It is ErrClosed
	// after Close, ErrRestored if the watcher can prove that the store has lost
	// history that it yielded, and ErrCompacted if it cannot prove that the
	// store continues that history. A refusal, such as a lost permission, is
	// returned as it is.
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
// for each key. With no events it is a progress mark.
type Batch struct {
	Revision Revision
	Events   []Event
}

// An Event is a change to one key. For a deletion only Key and Modified, the
// revision of the deletion, are set.
type Event struct {
	KeyValue
	Deleted bool
}
