package core

import (
	"strings"
	"sync/atomic"

	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// A Schema says which keys belong to a collection and how to read their values.
// Its functions are user code: they may be slow, and may panic.
type Schema[T any] struct {
	Prefix string                // in the store, so with the cache's own
	Filter func(key string) bool // nil for all keys
	Decode func(key string, data []byte) (T, error)
	Encode func(key string, v T, prev []byte) ([]byte, error)
	// Reproduce, if set, guesses cheaply at the bytes that v came from, and lends
	// them to use. Where it is right, the entry does not keep them.
	Reproduce func(v *T, use func([]byte)) error
	// Broken makes the error of a key whose value cannot be used.
	Broken func(key string, modified store.Revision, cause error) error
}

// A Decoder turns the store's keys and values into one collection's entries.
// Its methods run user code, so they are never called under State.Mu.
type Decoder[T any] struct {
	schema  Schema[T]
	state   *State
	origins atomic.Pointer[origins]
	errors  atomic.Uint64
}

type origins struct{ present, absent Origin }

// Prefix returns the collection's prefix in the store.
func (d *Decoder[T]) Prefix() string { return d.schema.Prefix }

// Contains reports whether the collection's filter accepts key.
func (d *Decoder[T]) Contains(key string) (bool, error) {
	if d.schema.Filter == nil {
		return true, nil
	}
	return protect("key filter", func() (bool, error) { return d.schema.Filter(key), nil })
}

// Relative returns the collection's name for a key under its prefix, and
// whether the key belongs to it. One on which the filter panics does, so that
// the panic is reported as that key's error and the key does not just vanish.
func (d *Decoder[T]) Relative(storeKey string) (string, bool) {
	key := strings.TrimPrefix(storeKey, d.schema.Prefix)
	if key == "" {
		return "", false
	}
	ok, err := d.Contains(key)
	return key, ok || err != nil
}

// Encode runs the codec.
func (d *Decoder[T]) Encode(key string, v T, prev []byte) ([]byte, error) {
	return protect("codec", func() ([]byte, error) { return d.schema.Encode(key, v, prev) })
}

// Decode runs the codec.
func (d *Decoder[T]) Decode(key string, data []byte) (T, error) {
	return protect("codec", func() (T, error) { return d.schema.Decode(key, data) })
}

// Entry decodes kv, a key of the collection that was read in epoch. A kv with no
// Created revision is an absence. The entry has no stamp yet.
func (d *Decoder[T]) Entry(epoch Epoch, kv store.KeyValue) *Entry[T] {
	e := new(Entry[T])
	d.fill(e, epoch, kv)
	return e
}

func (d *Decoder[T]) fill(e *Entry[T], epoch Epoch, kv store.KeyValue) {
	e.Key = kv.Key[len(d.schema.Prefix):]
	if kv.Created == 0 {
		e.Origin = &d.originsOf(epoch).absent
		return
	}
	d.fillPresent(e, epoch, kv)
	d.remember(e, kv.Value)
}

// Present is Entry for a key that exists, though perhaps with no revisions yet.
// The entry keeps its bytes.
func (d *Decoder[T]) Present(epoch Epoch, kv store.KeyValue) *Entry[T] {
	e := &Entry[T]{Header: Header{Node: table.Node{Key: kv.Key[len(d.schema.Prefix):]}}}
	d.fillPresent(e, epoch, kv)
	e.Keep(kv.Value)
	return e
}

func (d *Decoder[T]) fillPresent(e *Entry[T], epoch Epoch, kv store.KeyValue) {
	e.Origin = d.Origin(epoch)
	e.Created, e.Modified, e.Lease = kv.Created, kv.Modified, kv.Lease
	_, err := d.Contains(e.Key)
	if err == nil {
		e.Value, err = d.Decode(e.Key, kv.Value)
	}
	if err != nil {
		d.spoil(e, err)
		e.Undecodable = true
	}
	e.sealValue()
}

// Absence returns an entry that says that key does not exist.
func (d *Decoder[T]) Absence(epoch Epoch, key string) *Entry[T] {
	return &Entry[T]{Header: Header{Node: table.Node{Key: key}, Origin: &d.originsOf(epoch).absent}}
}

// spoil turns e, which nobody else has yet, into its key's error.
func (d *Decoder[T]) spoil(e *Entry[T], cause error) {
	d.errors.Add(1)
	origin := *e.Origin
	origin.Err = d.schema.Broken(e.Key, e.Modified, cause)
	var zero T
	e.Origin, e.Value = &origin, zero
}

// Origin returns the origin of the collection's good values in epoch.
func (d *Decoder[T]) Origin(epoch Epoch) *Origin { return &d.originsOf(epoch).present }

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
