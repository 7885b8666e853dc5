package watch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// maxSpread is the longest time over which watchers spread their return after an outage.
const maxSpread = 2 * time.Second

// resume replaces the stream, which failed with cause. It returns once it has a
// new one, or with the watch's final error.
func (w *watcher) resume(cause error) error {
	s, broken := w.source, time.Now()
	w.disconnect()
	refusedSize := rpc.RefusedSize(cause)
	shortened := w.shortenReplay(cause)
	switch {
	case w.ctx.Err() != nil, s.Closed():
		return s.Unanswered(w.ctx, nil)
	case refusedSize > 0, errors.Is(cause, errCaughtUp), shortened: // the store has not failed
	case !w.recoverable(cause):
		return rpc.Refusal(cause)
	case !w.interrupted:
		w.interrupted = true
		s.Log.Warn("etcd watch is interrupted", "prefix", w.prefix.Key, "revision", w.rev, "cause", cause)
	}
	for {
		w.awaitTurn(broken)
		if w.ctx.Err() != nil || s.Closed() {
			return s.Unanswered(w.ctx, nil)
		}
		err := w.reconnect(refusedSize)
		if err == nil {
			w.startHelpers()
			return nil
		}
		w.disconnect()
		shortened = w.shortenReplay(err)
		if !shortened && !w.recoverable(err) {
			return rpc.Refusal(err)
		}
	}
}

// awaitTurn waits until it is time to try again. If the connection was down, it
// waits for that and then for a random time, up to half as long as the outage
// has lasted. A cluster that comes back then does not get a whole fleet at once.
func (w *watcher) awaitTurn(broken time.Time) {
	_ = w.pause.Wait(w.ctx) // the caller sees the error
	wasDown := w.source.AwaitConnection(w.ctx)
	if !wasDown {
		return
	}
	select {
	case <-time.After(spread(time.Since(broken))):
	case <-w.ctx.Done():
	}
}

func spread(outage time.Duration) time.Duration { return rand.N(min(outage/2, maxSpread) + 1) }

// shortenReplay reports whether err says that only what the watcher meant to
// replay is compacted, and not its own revision. If so, it forgets that part.
func (w *watcher) shortenReplay(err error) bool {
	compacted, ok := errors.AsType[compactedError](err)
	if !ok || compacted.rev > w.rev || compacted.rev <= w.tail.base {
		return false
	}
	w.tail.forget(compacted.rev)
	return true
}

// reconnect makes one attempt to resume the watch. refusedSize is the size of
// the response that ended the last stream, if one did.
//
// The stream starts at or before w.rev, not after it: before 3.5.18, etcd could
// lose a deletion at the revision of a compaction, if a watch started there.
//
// The checks come second. In the other order a restore could fall between the
// two; in this one it either precedes the checks or breaks the stream.
func (w *watcher) reconnect(refusedSize int) (err error) {
	w.replay = w.tail.replay(w.rev)
	from, how := w.replay.base, plainDelivery
	if refusedSize > 0 {
		// A store that has lost the revision from would never answer chooseDelivery.
		if err := w.checkRevision(); err != nil {
			return err
		}
		how, err = w.chooseDelivery(from, refusedSize)
		if err != nil {
			return err
		}
	}
	w.stream, err = w.connect(w.ctx, from, how)
	if err != nil {
		return err
	}
	if err := w.source.CheckVersions(w.ctx, w.stream.conn, false); err != nil {
		return err
	}
	if err := w.checkRevision(); err != nil {
		return err
	}
	if from == w.rev {
		return w.finishReplay()
	}
	w.wants.require(w.rev) // only a progress mark can show that a replay has no more events
	return nil
}

// checkRevision fails unless the store has w.rev. The read is linearizable, so a
// member that lags cannot raise a false alarm.
func (w *watcher) checkRevision() error {
	key, _ := rpc.Bounds(w.prefix)
	_, err := w.source.Get(w.ctx, &pb.RangeRequest{Key: key, Revision: int64(w.rev), CountOnly: true})
	if errors.Is(err, store.ErrFutureRevision) {
		return fmt.Errorf("%w: it no longer has revision %d", store.ErrRestored, w.rev)
	}
	return err
}

// finishReplay is called once the stream has sent everything up to w.rev.
func (w *watcher) finishReplay() error {
	if err := w.replay.missing(); err != nil { // safeguard: replay-has-every-event
		return err
	}
	if !w.replay.proves {
		if !w.verifies {
			return fmt.Errorf("%w, in effect: the watch has reconnected, and has no event to replay that would reveal a restore", store.ErrCompacted)
		}
		w.ready = append(w.ready, store.Batch{Revision: w.rev, Unproven: true, Resumed: true})
	}
	w.replay, w.resumed = nil, w.replay.proves
	w.wants.require(0)
	if w.interrupted {
		w.interrupted = false
		w.source.Log.Info("etcd watch has resumed", "prefix", w.prefix.Key, "revision", w.rev)
	}
	return nil
}
