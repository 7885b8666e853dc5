package write

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Collection is a map or a mirror, as its writes see it. An absent key has an entry too.
type Collection[T any] struct {
	Writer  *Writer
	Decoder *state.Decoder[T]
	Grouped bool // whether its writes may share commits
	// Broken makes the error of a key whose value cannot be used.
	Broken func(key string, modified store.Revision, cause error) error
	Source[T]
}

// A Source holds a collection's entries.
type Source[T any] interface {
	// Get returns key's published entry, whether or not the cache is stale. GetMany does so
	// for several. Both fail with store.ErrTooLarge on a mirror that has outgrown its limit.
	Get(ctx context.Context, key string) (*state.Entry[T], error)
	GetMany(ctx context.Context, keys []string) ([]*state.Entry[T], error)
	// Scan passes to yield the entries under prefix, as of the revision that it returns.
	Scan(ctx context.Context, prefix string, yield func(*state.Entry[T]) bool) (store.Revision, error)
	// Peek returns the newest entry that it has for a key that is expected, or nil.
	Peek(key string) *state.Entry[T]
	// Expect makes a change to key stay in memory if it comes before done is called.
	Expect(key string) (done func())
}

// A Key is one key of a collection, with the options of one call on it.
type Key[T any] struct {
	col *Collection[T]
	// Name is the key in the collection, and StoreName the key in the store.
	Name, StoreName string
	opts            Options
}

// Key copies name, since the caller's string may be part of a large buffer.
func (col *Collection[T]) Key(name string, opts Options) *Key[T] {
	prefix := col.Decoder.Prefix()
	whole := prefix + name
	if prefix == "" {
		whole = strings.Clone(name)
	}
	return &Key[T]{col: col, Name: whole[len(prefix):], StoreName: whole, opts: opts}
}

// Get returns the entry that a write of the key would start from.
func (k *Key[T]) Get(ctx context.Context) (e *state.Entry[T], err error) {
	e, err = k.latest(ctx)
	for errors.Is(err, errNewEpoch) {
		e, err = k.latest(ctx)
	}
	return e, err
}

// Create writes v if the key is absent.
func (k *Key[T]) Create(ctx context.Context, v T) (*state.Entry[T], error) {
	return k.write(ctx, func(epoch state.Epoch) (*state.Entry[T], error) {
		next, err := k.encode(v, basis{})
		if err != nil {
			return nil, err
		}
		e, err := k.put(ctx, epoch, next, store.Guard{Key: k.StoreName, Condition: store.Absent})
		if errors.Is(err, errChanged) {
			err = store.ErrExists
		}
		return e, err
	})
}

// Put writes v. If a guard pins the key, that is an edit of the current version.
func (k *Key[T]) Put(ctx context.Context, v T) (*state.Entry[T], error) {
	return k.write(ctx, func(epoch state.Epoch) (*state.Entry[T], error) {
		var from basis
		var reads []store.Guard
		if k.pinnedBy(k.opts.Guards) {
			base, err := k.editable(ctx)
			if err != nil {
				return nil, err
			}
			from, reads = basisOf(base), append(reads, unchanged(k.StoreName, base))
		}
		next, err := k.encode(v, from)
		if err != nil {
			return nil, err
		}
		return k.put(ctx, epoch, next, reads...)
	})
}

// Delete removes the key if it is present, and returns the revision.
func (k *Key[T]) Delete(ctx context.Context) (rev store.Revision, err error) {
	_, err = k.write(ctx, func(epoch state.Epoch) (*state.Entry[T], error) {
		out := k.submit(&request{
			ctx: ctx, epoch: epoch, reads: []store.Guard{{Key: k.StoreName, Condition: store.Present}},
			changes: []change{{KeyValue: store.KeyValue{Key: k.StoreName}, absent: true}},
		})
		if errors.Is(out.err, errChanged) {
			return nil, store.ErrNotFound
		}
		if out.err == nil {
			rev = out.at.Revision
		}
		return nil, out.err
	})
	return rev, err
}

// An Edit makes a key's next value from a private copy of its current one.
type Edit[T any] struct {
	Func      func(v T, found bool) (T, error)
	MustExist bool // whether an absent key is store.ErrNotFound
}

// Edit writes what edit makes of the key, in the key's turn.
func (k *Key[T]) Edit(ctx context.Context, edit Edit[T]) (*state.Entry[T], error) {
	held := heldTurns{of: &k.col.Writer.turns}
	defer held.end()
	return k.write(ctx, func(epoch state.Epoch) (e *state.Entry[T], err error) {
		if held.turns == nil {
			_, err = held.take(ctx, k.StoreName)
			if err != nil {
				return nil, err
			}
		}
		base, err := k.editable(ctx)
		if err != nil {
			return nil, err
		}
		read := unchanged(k.StoreName, base)
		next, verdict := k.apply(edit, base)
		if next == nil { // there is nothing to write, if the cached entry is still the truth
			out := k.submit(&request{ctx: ctx, epoch: epoch, reads: []store.Guard{read}})
			return base, cmp.Or(out.err, verdict)
		}
		e, err = k.put(ctx, epoch, next, read) // safeguard: update-is-guarded
		if err == nil {
			held.wrote(k.StoreName)
		}
		return e, err
	})
}

// write runs attempt until nothing overtakes it.
func (k *Key[T]) write(ctx context.Context, attempt func(state.Epoch) (*state.Entry[T], error)) (e *state.Entry[T], err error) {
	defer k.col.Expect(k.Name)() // safeguard: write-holds-its-key
	err = k.col.Writer.retry(ctx, func(epoch state.Epoch) error {
		e, err = attempt(epoch)
		return err
	})
	return e, err
}

func (k *Key[T]) submit(r *request) outcome {
	r.opts = k.opts
	return k.col.Writer.submit(r, k.col.Grouped)
}

// put commits next and returns its entry. A guard in reads pins the key to the entry that
// next was derived from. Without one, the key's incarnation has to be found out. The commit
// can describe the key, but that would halve how many puts fit in a group. So those learn it from
// the watch, unless that may skip versions.
func (k *Key[T]) put(ctx context.Context, epoch state.Epoch, next *version[T], reads ...store.Guard) (*state.Entry[T], error) {
	describe := len(reads) == 0 && (!k.col.Grouped || k.col.Writer.config.Store.Limits().MergesCommits)
	out := k.submit(&request{ctx: ctx, epoch: epoch, reads: reads, changes: []change{{KeyValue: next.kv}}, describe: describe})
	if out.err == nil && len(reads) == 0 && !describe {
		out.created, out.err = k.incarnationAt(ctx, out.at)
	}
	if out.err != nil {
		return nil, out.err
	}
	return next.Committed(out.at, cmp.Or(out.created, next.kv.Created, out.at.Revision), next.kv.Lease), nil
}

// incarnationAt returns the key's Created as of a put that the cache has reached. Any later
// version shows it, unless the key was deleted in between. The store is asked only then, or
// if a reload has dropped the entry, since that makes a grouped put cost a fifth more.
func (k *Key[T]) incarnationAt(ctx context.Context, at state.Point) (store.Revision, error) {
	if e := k.col.Peek(k.Name); e != nil && e.Epoch == at.Epoch && e.Modified >= at.Revision && !e.Absent() && e.Created <= at.Revision { // safeguard: put-returns-its-own-incarnation
		return e.Created, nil
	}
	cause := store.ErrCompacted
	for _, rev := range []store.Revision{at.Revision, 0} { // the present, if the past is compacted
		for page, err := range k.col.Writer.config.Follower.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: k.StoreName}}, Revision: rev, KeysOnly: true}) {
			switch {
			case err != nil:
				cause = err
			case page.At.Epoch != at.Epoch:
				cause = store.ErrRestored
			case len(page.KVs) > 0 && page.KVs[0].Created <= at.Revision:
				return page.KVs[0].Created, nil
			}
		}
	}
	return 0, &CommittedError{Revision: at.Revision, Cause: fmt.Errorf("the key has been deleted since, and its incarnation cannot be read: %w", cause)}
}

// pinnedBy reports whether one of guards holds the key to a version or an incarnation.
func (k *Key[T]) pinnedBy(guards []Guard) bool {
	return slices.ContainsFunc(guards, func(g Guard) bool { return g.Key == k.StoreName && g.Revision != 0 })
}

// unchanged returns the guard that holds while e is its key's current entry.
func unchanged[T any](storeName string, e *state.Entry[T]) store.Guard {
	if e.Absent() {
		return store.Guard{Key: storeName, Condition: store.Absent}
	}
	return store.Guard{Key: storeName, Condition: store.ModifiedAt, Revision: e.Modified}
}

// A basis is what a new version of a key inherits. It is zero for one that replaces
// all that the key held.
type basis struct {
	bytes   []byte // for the codec to take unknown data from
	created store.Revision
	lease   store.LeaseID
}

// basisOf needs an entry that has its bytes.
func basisOf[T any](e *state.Entry[T]) basis {
	b := basis{created: e.Created, lease: e.Lease}
	if !e.Undecodable {
		b.bytes = e.Raw()
	}
	return b
}

// A version is a key's next version, ready to be written.
type version[T any] struct {
	state.Draft[T]
	kv store.KeyValue // as in a change
}

// encode returns the version that writing v would make.
func (k *Key[T]) encode(v T, from basis) (*version[T], error) {
	if k.opts.Replace {
		from.bytes = nil
	}
	if k.opts.Session != nil {
		from.lease = k.opts.Session.ID()
	}
	draft, err := k.col.Decoder.Draft(k.Name, v, from.bytes)
	if err != nil {
		return nil, err
	}
	return &version[T]{draft, store.KeyValue{Key: k.StoreName, Value: draft.Bytes, Created: from.created, Lease: from.lease}}, nil
}

// apply returns the version that edit makes of base, or nil if that is the same as base.
// Every Update and Upsert goes through it, in a transaction too.
func (k *Key[T]) apply(edit Edit[T], base *state.Entry[T]) (*version[T], error) {
	var v T
	var err error
	found := !base.Absent()
	if base.Err != nil && (found || edit.MustExist) {
		return nil, base.Err
	}
	if found {
		if v, err = k.col.Decoder.Decode(k.Name, bytes.Clone(base.Raw())); err != nil {
			return nil, k.col.Broken(k.Name, base.Modified, err)
		}
	}
	if v, err = edit.Func(v, found); err != nil {
		return nil, FuncError{err}
	}
	next, err := k.encode(v, basisOf(base))
	if err == nil && found && next.kv.Lease == base.Lease && bytes.Equal(next.Bytes, base.Raw()) {
		return nil, nil
	}
	return next, err
}

// latest returns the key's published entry. A mirror that has outgrown its limit holds
// nothing, so the store is asked instead.
func (k *Key[T]) latest(ctx context.Context) (*state.Entry[T], error) {
	e, err := k.col.Get(ctx, k.Name)
	if errors.Is(err, store.ErrTooLarge) {
		return k.fromStore(ctx)
	}
	return e, err
}

// editable is latest, with the bytes that the entry came from.
func (k *Key[T]) editable(ctx context.Context) (*state.Entry[T], error) {
	e, err := k.latest(ctx)
	if err != nil {
		return nil, err
	}
	return k.withBytes(ctx, e)
}

// withBytes returns e with the bytes that it came from. If a mirror did not keep them,
// and the value no longer gives them, it returns the entry that the store has now.
func (k *Key[T]) withBytes(ctx context.Context, e *state.Entry[T]) (*state.Entry[T], error) {
	if whole := k.col.Decoder.Whole(e); whole != nil {
		return whole, nil
	}
	return k.fromStore(ctx)
}

func (k *Key[T]) fromStore(ctx context.Context) (*state.Entry[T], error) {
	switch at, kv, err := k.col.Writer.config.Follower.ReadKey(ctx, k.StoreName); {
	case driver.EpochEnded(err):
		return nil, errNewEpoch
	case err != nil:
		return nil, err
	case kv.Created == 0:
		return k.col.Decoder.Absence(at.Epoch, k.Name), nil
	default:
		return k.col.Decoder.Present(at.Epoch, kv), nil
	}
}
