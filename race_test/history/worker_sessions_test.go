package history_test

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/cache"
)

// sessionTTL is short enough for the longer faults to end a session.
const sessionTTL = time.Second

// useSession takes the node's session one step through its life.
func (w *worker) useSession(ctx context.Context) {
	n := w.node
	switch {
	case n.session == nil:
		w.openSession(ctx, sessionTTL)
	case !w.sessionLasts():
		w.excuse("sessions", "a session", n.session.Err(), cache.ErrSessionLost)
		n.session, w.sessionEnds = nil, append(w.sessionEnds, "lost") // its keys are left to expire
	case w.rand.IntN(6) == 0:
		w.closeSession()
	case w.rand.IntN(2) == 0:
		a, b := w.pair()
		w.bindAll(ctx, a, b)
	default:
		w.bind(ctx, w.key())
	}
}

// bind puts one key under the session.
func (w *worker) bind(ctx context.Context, key string) {
	n, value := w.node, w.value()
	_ = w.attempt("Put in session", []part{{key: key, value: value, session: n.session.ID()}}, func() (revision, error) {
		return modified(w.collection(key).Put(ctx, key, value, cache.WithSession(n.session)))
	}) // the outcome is in the record
}

func (w *worker) openSession(ctx context.Context, ttl time.Duration) (ok bool) {
	n, start := w.node, w.run.now()
	s, err := n.cache.NewSession(ctx, ttl)
	if err != nil {
		w.excuse("P7", "NewSession", err, append([]error{cache.ErrUnknownOutcome}, outages...)...)
		return false
	}
	n.session, n.tenure = s, tenure{id: s.ID(), client: w.id, start: start}
	w.tenures = append(w.tenures, n.tenure)
	return true
}

// sessionLasts records it if the session says that it has not ended.
func (w *worker) sessionLasts() bool {
	n, known := w.node, w.run.known.get()
	if n.session.Err() != nil {
		return false
	}
	n.tenure.alive = known
	w.tenures = append(w.tenures, n.tenure)
	return true
}

// bindAll puts keys in one transaction under the session.
func (w *worker) bindAll(ctx context.Context, keys ...string) {
	n, value := w.node, w.value()
	var parts []part
	for _, key := range keys {
		parts = append(parts, part{key: key, value: value, session: n.session.ID()})
	}
	_ = w.attempt("Txn in session", parts, func() (revision, error) {
		return n.cache.Txn(ctx, func(tx *cache.Tx) (err error) {
			for _, key := range keys {
				err = errors.Join(err, w.collection(key).In(tx).Put(key, value))
			}
			return err
		}, cache.WithSession(n.session))
	}) // the outcome is in the record
}

func (w *worker) closeSession() {
	n, how := w.node, "closed"
	if err := n.session.Close(); err != nil {
		how = "not closed"
		w.excuse("P7", "Session.Close", err, append([]error{cache.ErrUnknownOutcome}, outages...)...)
	} else {
		n.tenure.closed = n.cache.Revision()
		w.tenures = append(w.tenures, n.tenure)
	}
	n.session, w.sessionEnds = nil, append(w.sessionEnds, how)
}
