package history_test

import (
	"context"
	"errors"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/cache"
)

// A collection is a map or a mirror.
type collection interface {
	Get(context.Context, string) (*cache.Entry[string], error)
	Refresh(context.Context, string) (*cache.Entry[string], error)
	Put(context.Context, string, string, ...cache.WriteOption) (*cache.Entry[string], error)
	Create(context.Context, string, string, ...cache.WriteOption) (*cache.Entry[string], error)
	Upsert(context.Context, string, func(string, bool) (string, error), ...cache.WriteOption) (*cache.Entry[string], error)
	Delete(context.Context, string, ...cache.WriteOption) (revision, error)
	In(*cache.Tx) cache.TxCollection[string]
}

func (w *worker) collection(key string) collection {
	switch choice := w.rand.IntN(5); {
	case w.grouped || choice == 0:
		return w.node.grouped
	case choice <= 2:
		return w.node.mirrorOf(key)
	}
	return w.node.all
}

// attempt records a write. fn may revise the parts as it learns what it depends on.
func (w *worker) attempt(kind string, parts []part, fn func() (revision, error)) error {
	wr := write{kind: kind, client: w.id, parts: parts, span: span{start: w.run.now()}, known: w.run.known.get()}
	rev, err := fn()
	if w.node != nil {
		wr.after = w.node.cache.Revision()
	}
	wr.end = w.run.now()
	committed, isCommitted := errors.AsType[*cache.CommittedError](err)
	switch {
	case err == nil:
		wr.rev = rev
		if w.node != nil {
			w.node.written.raise(rev)
		}
	case isCommitted:
		wr.outcome, wr.rev = unknown, committed.Revision
	case w.node == nil && refused(err):
		wr.outcome = failed
	case w.node == nil || errors.Is(err, cache.ErrUnknownOutcome):
		wr.outcome = unknown
	case w.guardVoided(err):
		wr.outcome = failed
	case len(parts) == 1 && (errors.Is(err, cache.ErrExists) || errors.Is(err, cache.ErrConflict)) && ownCondition(kind):
		wr.outcome = lost
	case errors.Is(err, cache.ErrNotFound) && kind == "Delete":
		wr.outcome = missing
	case errors.Is(err, cache.ErrSessionLost) && parts[0].session != 0, errors.Is(err, cache.ErrConflict) && kind == guardedByOther:
		wr.outcome = failed
	default:
		wr.outcome = failed
		w.excuse("P7", kind, err, outages...)
	}
	w.run.known.raise(wr.rev)
	w.writes = append(w.writes, wr)
	return err
}

// guardVoided reports whether a write failed for a guard from before the cache met another
// history. The store is not asked then, so the failure says nothing of the key.
func (w *worker) guardVoided(err error) bool {
	return w.run.swapped.Load() && errors.Is(err, cache.ErrConflict) && errors.Is(err, cache.ErrRestored)
}

// ownCondition reports whether a kind of write gives up when it loses a race.
func ownCondition(kind string) bool { return kind == "Create" || kind == "Put if unchanged" }

func modified(e *cache.Entry[string], err error) (revision, error) { return versionOf(e).modified, err }

// writeCache makes one write through the cache.
func (w *worker) writeCache(ctx context.Context) {
	key, value := w.key(), w.value()
	col, parts := w.collection(key), []part{{key: key, value: value}}
	var kind string
	var guard revision
	var fn func() (revision, error)
	switch w.rand.IntN(8) {
	case 0:
		kind, fn = "Put", func() (revision, error) { return modified(col.Put(ctx, key, value)) }
	case 1:
		parts[0].require = absent
		kind, fn = "Create", func() (revision, error) { return modified(col.Create(ctx, key, value)) }
	case 2:
		parts[0] = part{key: key, require: present}
		kind, fn = "Delete", func() (revision, error) { return col.Delete(ctx, key) }
	case 3:
		e, err := w.node.mirrorOf(key).Peek(key)
		if err != nil {
			return
		}
		parts[0].require, parts[0].keepsSession, guard = condition{equals, e.Value()}, true, e.Modified()
		kind, fn = "Put if unchanged", func() (revision, error) { return modified(col.Put(ctx, key, value, cache.IfUnchanged(e))) }
	case 4:
		parts[0].keepsSession = true
		kind, fn = "Upsert", func() (revision, error) {
			return modified(col.Upsert(ctx, key, func(old string, _ bool) (string, error) {
				parts[0].require = condition{equals, old}
				return value, nil
			}))
		}
	case 5:
		if dir := directories[w.rand.IntN(len(directories))]; !strings.HasPrefix(key, dir) {
			w.drop(ctx, dir, key)
		}
		return
	default:
		a, b := w.pair()
		parts = []part{{key: a, value: value, keepsSession: true}, {key: b, value: value, keepsSession: true}}
		kind, fn = "Txn", func() (revision, error) { return w.transact(ctx, parts) }
	}
	_ = w.attempt(kind, parts, fn) // the outcome is in the record
	w.writes[len(w.writes)-1].guard = guard
}

// drop deletes a directory. It also puts a key outside it, which names the write in
// case its outcome is unknown.
func (w *worker) drop(ctx context.Context, dir, key string) {
	col, value := w.collection(key), w.value()
	parts := []part{{key: key, value: value}}
	for _, dropped := range under(dir, keys) {
		parts = append(parts, part{key: dropped})
	}
	_ = w.attempt("DeletePrefix", parts, func() (revision, error) {
		return w.node.cache.Txn(ctx, func(tx *cache.Tx) error { return errors.Join(tx.DeletePrefix(dir), col.In(tx).Put(key, value)) })
	}) // the outcome is in the record
}

// transact reads two keys, writes the first, and writes or deletes the second.
func (w *worker) transact(ctx context.Context, parts []part) (revision, error) {
	cols := []collection{w.collection(parts[0].key), w.collection(parts[1].key)}
	value, remove := parts[0].value, w.rand.IntN(2) == 0
	return w.node.cache.Txn(ctx, func(tx *cache.Tx) error {
		for i, col := range cols {
			in, p := col.In(tx), &parts[i]
			e, err := in.Get(p.key)
			if err != nil && !errors.Is(err, cache.ErrNotFound) {
				return err
			}
			p.require = condition{equals, versionOf(e).value}
			if i == 1 && remove && e != nil {
				p.value, err = "", in.Delete(p.key)
			} else {
				p.value, err = value, in.Put(p.key, value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// writeOutside makes one write that no cache is told of. Some are beyond the
// prefix, and move the store's revision without an event for the caches.
func (w *worker) writeOutside(ctx context.Context) { w.run.backend.write(ctx, w) }

func (w *worker) writeToEtcd(ctx context.Context) {
	conn := w.run.outside.conns[w.rand.IntN(members)]
	switch w.rand.IntN(4) {
	case 0:
		resp, _ := pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("elsewhere")}) // any outcome will do
		w.run.known.raise(revision(resp.GetHeader().GetRevision()))
	case 1:
		_ = w.writePair(ctx, conn) // the outcome is in the record
	case 2:
		odd := oddities[w.rand.IntN(len(oddities))]
		_ = w.writeOdd(ctx, conn, odd.name, odd.ops(w.lastKeys())) // likewise
	default:
		_ = w.writeOdd(ctx, conn, "random transaction", w.randomOps(2)) // likewise
	}
}

func (w *worker) writePair(ctx context.Context, conn *grpc.ClientConn) error {
	a, b := w.pair()
	value := w.value()
	parts := []part{{key: a, value: value}, {key: b, value: value}}
	return w.attempt("outside", parts, func() (revision, error) { return commit(ctx, conn, parts) })
}

// touch changes a key in every collection, and returns the revision.
func (w *worker) touch() revision {
	w.run.backend.touch(w)
	return w.writes[len(w.writes)-1].rev
}
