package write

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Tx is one run of a transaction's function. It records what the function reads and
// writes, and makes a request of that.
type Tx struct {
	ctx   context.Context
	epoch state.Epoch
	opts  Options

	keys     map[string]*record // by their names in the store
	prefixes []string           // to delete
	scans    []scan
	releases []func() // for the keys that it keeps in memory
	err      error

	item *item // nil unless it is part of a Bulk
}

// A record is what a transaction has learned of a key, and done to it.
type record struct {
	change             // the key as the transaction sees it, unless cached is set
	dirty  bool        // whether change is to be committed
	guard  store.Guard // holds while the key is as it was read; zero if it was not
	// wasAbsent says that this transaction itself has read the key as absent. An item of a
	// Bulk does not inherit it, or its outcome would depend on how the items were packed.
	wasAbsent bool
	// cached is the entry that was read, until the key is written.
	cached interface {
		stored(context.Context) (store.KeyValue, error)
	}
	// seen says that the function has seen the key, and seenLease is the session that it
	// had then. A Put keeps that one, and not that of an earlier Put.
	seen      bool
	seenLease store.LeaseID
}

// A scan is a range that a transaction has read.
type scan struct {
	by    any // the *Collection; another may accept other keys
	guard store.Guard
}

var errTxOver = errors.New("cache: the transaction's function has returned")

// Transact runs fn and commits what it wrote, until nothing overtakes it. It returns the
// revision, or zero if there was nothing to send, and fn's error in a [FuncError].
func (w *Writer) Transact(ctx context.Context, opts Options, fn func(*Tx) error) (rev store.Revision, err error) {
	t := transaction{w: w, fn: fn, held: heldTurns{of: &w.turns}}
	defer t.held.end()
	err = w.retry(ctx, func(epoch state.Epoch) error {
		rev, err = t.run(newTx(ctx, epoch, opts))
		if errors.Is(err, errWaited) {
			rev, err = t.run(newTx(ctx, epoch, opts))
		}
		return err
	})
	return rev, err
}

func newTx(ctx context.Context, epoch state.Epoch, opts Options) *Tx {
	return &Tx{ctx: ctx, epoch: epoch, opts: opts, keys: map[string]*record{}}
}

// errWaited means that a transaction has waited for its turn, so what it read is
// likely to be outdated, and its function is to run again.
var errWaited = errors.New("the transaction had to wait")

// A transaction is one call of Transact, over all runs of its function.
//
// Before its first commit it takes the turns of the keys that it both reads and writes. A
// key that is only read may be read by many transactions at once. But after a conflict it
// takes the turns of all that it has read, since the key that changed may be one of those.
type transaction struct {
	w                    *Writer
	fn                   func(*Tx) error
	held                 heldTurns
	tookEdited, tookRead bool
}

func (t *transaction) run(tx *Tx) (store.Revision, error) {
	defer tx.release()
	r, verdict, err := tx.run(t.fn)
	if err != nil {
		return 0, err
	}
	var edited, read []string
	for _, g := range r.reads {
		read = append(read, g.Key)
		if k := tx.keys[g.Key]; k != nil && k.dirty && verdict == nil {
			edited = append(edited, g.Key)
		}
	}
	if !t.tookEdited && len(edited) <= t.w.config.Store.Limits().MaxOps { // or else the commit fails
		t.tookEdited = true
		waited, err := t.held.take(tx.ctx, edited...)
		if waited || err != nil {
			return 0, cmp.Or(err, errWaited)
		}
	}
	out := t.w.submit(r, false)
	if errors.Is(out.err, errChanged) && !t.tookRead && len(read) != len(t.held.turns) {
		t.tookRead = true
		t.held.end()
		_, err = t.held.take(tx.ctx, read...)
	}
	if out.err == nil {
		t.held.wrote(edited...)
	}
	return out.at.Revision, cmp.Or(err, out.err, verdict)
}

// run calls fn, and returns the request to commit. If fn returns an error, that is the
// verdict, and the request only confirms the reads that led to it. If one of fn's calls
// has failed the transaction, there is no request.
func (tx *Tx) run(fn func(*Tx) error) (r *request, verdict, err error) {
	defer func() { tx.err = errTxOver }()
	if err := fn(tx); err != nil {
		verdict = FuncError{err}
	}
	if tx.err != nil {
		return nil, nil, tx.err
	}
	r = &request{ctx: tx.ctx, epoch: tx.epoch, opts: tx.opts}
	for _, s := range tx.scans {
		r.reads = append(r.reads, s.guard) // safeguard: scan-guards-its-range
	}
	if verdict == nil {
		r.prefixes = tx.prefixes
	}
	for _, k := range tx.keys {
		if k.guard.Key != "" {
			r.reads = append(r.reads, k.guard)
		}
		if k.dirty && verdict == nil {
			r.changes = append(r.changes, k.change)
		}
	}
	slices.SortFunc(r.reads, func(a, b store.Guard) int { return strings.Compare(a.Key, b.Key) })
	slices.SortFunc(r.changes, func(a, b change) int { return strings.Compare(a.Key, b.Key) })
	return r, verdict, nil
}

func (tx *Tx) release() {
	for _, release := range tx.releases {
		release()
	}
}

// Err returns the error that has failed the transaction, or nil.
func (tx *Tx) Err() error { return tx.err }

// Fail fails the transaction, unless it has failed already, and returns err.
func (tx *Tx) Fail(err error) error {
	tx.err = cmp.Or(tx.err, err)
	return err
}

// DeletePrefix deletes the keys whose names in the store begin with prefix.
func (tx *Tx) DeletePrefix(prefix string) {
	tx.item.note(access{Range: store.Range{Key: prefix, Prefix: true}, writes: true})
	if !covers(tx.prefixes, prefix) {
		tx.prefixes = append(tx.prefixes, prefix)
	}
	for key, k := range tx.keys {
		if strings.HasPrefix(key, prefix) {
			*k = record{change: change{absent: true}, guard: k.guard}
		}
	}
}

func covers(prefixes []string, key string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// find returns a key's record, or nil if the collection has to be asked for the key.
func (tx *Tx) find(key string) *record {
	k := tx.keys[key]
	switch earlier := tx.item.earlier(key); {
	case k != nil:
		return k
	case covers(tx.prefixes, key):
		k = &record{change: change{absent: true}}
	case earlier != nil:
		k, tx.item.inherited = &record{change: *earlier, seen: true, seenLease: earlier.Lease}, true
	default:
		return nil
	}
	tx.keys[key] = k
	return k
}
