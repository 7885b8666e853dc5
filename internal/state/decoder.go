package state

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/store"
)

// A Schema says which keys belong to a collection and how to read their values.
// Its functions are user code: they may be slow, and may panic.
type Schema[T any] struct {
	Prefix  string                // in the store, so with the cache's own
	OnlyKey string                // if set, the one key that the collection has
	Filter  func(key string) bool // nil for all keys
	Decode  func(key string, data []byte) (T, error)
	Encode  func(key string, v T, prev []byte) ([]byte, error)
	// Reproduce, if set, guesses cheaply at the bytes that v came from, and lends
	// them to use. Where it is right, the entry does not keep them.
	Reproduce func(v *T, use func([]byte)) error
	// Broken makes the error of a key whose value cannot be used.
	Broken func(key string, modified store.Revision, cause error) error
}

// Range returns the store's keys that may belong to the collection.
func (s Schema[T]) Range() store.Range {
	return store.Range{Key: s.Prefix + s.OnlyKey, Prefix: s.OnlyKey == ""}
}

// Belongs returns the filter as Decoder.Relative applies it, or nil if there is none.
func (s Schema[T]) Belongs() func(storeKey string) bool {
	if s.Filter == nil {
		return nil
	}
	d := &Decoder[T]{schema: s}
	return func(storeKey string) bool {
		_, ok := d.Relative(storeKey)
		return ok
	}
}

// A Decoder turns the store's keys and values into one collection's entries.
// Its methods run user code, so they are never called under State.mu.
type Decoder[T any] struct {
	schema  Schema[T]
	state   *State
	origins atomic.Pointer[origins]
	errors  atomic.Uint64
	closed  atomic.Bool // whether the collection is
}

type origins struct{ present, absent Origin }

// Prefix returns what comes before the collection's keys in the store.
func (d *Decoder[T]) Prefix() string { return d.schema.Prefix }

// Range returns the store's keys that may belong to the collection.
func (d *Decoder[T]) Range() store.Range { return d.schema.Range() }

// Closed reports whether the collection, or its state, is closed.
func (d *Decoder[T]) Closed() bool { return d.closed.Load() || d.state.Head().Closed }

func (d *Decoder[T]) keyOf(storeKey string) string { return storeKey[len(d.schema.Prefix):] }

// Contains reports whether the collection's filter accepts key.
func (d *Decoder[T]) Contains(key string) (bool, error) {
	switch {
	case key == "" || d.schema.OnlyKey != "" && key != d.schema.OnlyKey:
		return false, nil
	case d.schema.Filter == nil:
		return true, nil
	}
	return protect("key filter", func() (bool, error) { return d.schema.Filter(key), nil })
}

// TakesAll reports whether every key but the empty one belongs to the collection.
func (d *Decoder[T]) TakesAll() bool { return d.schema.Filter == nil && d.schema.OnlyKey == "" }

// Relative returns the collection's name for a key in its range, and whether the
// key belongs to it. One on which the filter panics does, so that the panic is
// reported as that key's error and the key does not just vanish.
func (d *Decoder[T]) Relative(storeKey string) (string, bool) {
	key := d.keyOf(storeKey)
	ok, err := d.Contains(key)
	return key, ok || err != nil
}

// Decode runs the codec.
func (d *Decoder[T]) Decode(key string, data []byte) (T, error) {
	return protect("codec", func() (T, error) { return d.schema.Decode(key, data) })
}

// Entry decodes kv, a key in the collection's range that was read in epoch. A kv
// with no Created revision is an absence. It returns nil for a key that does not
// belong to the collection.
func (d *Decoder[T]) Entry(epoch Epoch, kv *store.KeyValue) *Entry[T] {
	key := d.keyOf(kv.Key)
	ok, err := d.Contains(key)
	if !ok && err == nil {
		return nil
	}
	e, key := newWithKey[Entry[T]](key, len(kv.Value))
	d.fill(e, epoch, key, kv, err)
	return e
}

// minShare is the fewest values that are worth a goroutine.
const minShare = 128

// entries is Entry for many keys. Decoding is most of the work of a load or a
// backlog, so it takes up to four cores. It stops if the collection is closed.
func (d *Decoder[T]) entries(epoch Epoch, kvs []*store.KeyValue) []*Entry[T] {
	entries := make([]*Entry[T], len(kvs))
	work := func(from, to int) {
		for i := from; i < to && !d.Closed(); i++ {
			entries[i] = d.Entry(epoch, kvs[i])
		}
	}
	if len(kvs) < 2*minShare {
		work(0, len(kvs))
		return entries
	}
	shares := min(runtime.GOMAXPROCS(0), 4, len(kvs)/minShare)
	var others sync.WaitGroup
	for share := 1; share < shares; share++ {
		others.Go(func() { work(share*len(kvs)/shares, (share+1)*len(kvs)/shares) })
	}
	work(0, len(kvs)/shares)
	others.Wait()
	return entries
}

// fill makes e the entry of kv. If the key filter has failed, so does the entry.
func (d *Decoder[T]) fill(e *Entry[T], epoch Epoch, key string, kv *store.KeyValue, filterErr error) {
	e.Key = key
	if kv.Created == 0 {
		e.Origin = &d.originsOf(epoch).absent
		return
	}
	d.fillValue(e, epoch, kv, filterErr)
	d.remember(e, kv.Value)
}

// Present returns the entry of a key of the collection that exists, though perhaps
// with no revisions yet. The entry keeps its bytes.
func (d *Decoder[T]) Present(epoch Epoch, kv store.KeyValue) *Entry[T] {
	e := newEntry[T](d.keyOf(kv.Key))
	d.fillValue(e, epoch, &kv, nil)
	e.keep(kv.Value)
	return e
}

func (d *Decoder[T]) fillValue(e *Entry[T], epoch Epoch, kv *store.KeyValue, err error) {
	e.Origin = &d.originsOf(epoch).present
	e.Created, e.Modified, e.Lease = kv.Created, kv.Modified, kv.Lease
	if err == nil {
		e.Value, err = d.Decode(e.Key, kv.Value)
	}
	if err != nil {
		d.markBroken(e, err)
		e.Undecodable = true
	}
	e.recordPrint()
}

// Absence returns an entry that says that key does not exist.
func (d *Decoder[T]) Absence(epoch Epoch, key string) *Entry[T] {
	e := newEntry[T](key)
	e.Origin = &d.originsOf(epoch).absent
	return e
}

// markBroken turns e, which nobody else has yet, into its key's error.
func (d *Decoder[T]) markBroken(e *Entry[T], cause error) {
	const overhead = 400 // the origin, the errors around the message, and a place among the broken keys
	d.errors.Add(1)
	origin := *e.Origin
	origin.Err = d.schema.Broken(e.Key, e.Modified, cause)
	message, _ := protect("error", func() (string, error) { return cause.Error(), nil })
	origin.errorBytes = int32(overhead + min(len(message), 1<<30))
	var zero T
	e.Origin, e.Value = &origin, zero
}

func (d *Decoder[T]) originsOf(epoch Epoch) *origins {
	o := d.origins.Load()
	if o == nil || o.present.Epoch != epoch {
		present := Origin{State: d.state, Epoch: epoch, Prefix: d.schema.Prefix}
		o = &origins{present, present}
		o.absent.Err, o.absent.absent = store.ErrNotFound, true
		d.origins.Store(o)
	}
	return o
}
