package cache

import (
	"bytes"
	"context"
	"errors"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/state"
)

// An editFunc makes a key's next value from a private copy of its current one.
type editFunc[T any] func(v T, found bool) (T, error)

// A callerError carries the error of the caller's own function back unchanged.
type callerError struct{ error }

// asReturned returns the error in a callerError, and any other as it is.
func asReturned(err error) error {
	if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
		return own.error
	}
	return err
}

// mayBeAbsent returns nil if fn is.
func mayBeAbsent[T any](fn func(T, bool) (T, error)) editFunc[T] {
	if fn == nil {
		return nil
	}
	return func(v T, found bool) (T, error) {
		v, err := fn(v, found)
		if err != nil {
			return v, callerError{err}
		}
		return v, nil
	}
}

// mustExist returns nil if fn is.
func mustExist[T any](fn func(T) (T, error)) editFunc[T] {
	if fn == nil {
		return nil
	}
	return func(v T, found bool) (T, error) {
		if !found {
			return v, ErrNotFound
		}
		return mayBeAbsent(func(v T, _ bool) (T, error) { return fn(v) })(v, found)
	}
}

// A basis is what a new version of a key inherits. It is zero for one that replaces
// all that the key held.
type basis struct {
	bytes   []byte // for the codec to take unknown data from
	created Revision
	session SessionID
}

// basisOf needs an entry that has its bytes.
func basisOf[T any](e *state.Entry[T]) basis {
	b := basis{created: e.Created, session: e.Lease}
	if !e.Undecodable {
		b.bytes = e.Raw()
	}
	return b
}

// A version is a key's next version, ready to be written.
type version[T any] struct {
	state.Draft[T]
	created Revision // zero if that is not known
	session SessionID
}

// An encodeError says that a value cannot be written. Unlike the other errors of an
// edit, it is a fault of the caller's and not an answer about the key.
type encodeError struct{ error }

func (e encodeError) Unwrap() error { return e.error }

// Replace makes an edit store exactly what the codec makes of the new value, taking
// nothing over from the stored bytes. So it drops the fields that T does not know, and
// it rewrites a value that decoding has upgraded, even if the caller changed nothing.
// The key keeps its session, and the write is guarded as it would be otherwise. What
// the value itself holds is stored, as are the unknown fields inside a protobuf message.
//
// Given to a transaction or to [Bulk], it applies to every edit in it.
func Replace() WriteOption { return replaceOption{} }

type replaceOption struct{}

func (replaceOption) applyWrite(cfg *writeConfig) error {
	cfg.replace = true
	return nil
}

// encode returns the version that writing v would make.
func (w *write[T]) encode(v T, from basis) (*version[T], error) {
	if w.cfg.replace {
		from.bytes = nil
	}
	draft, err := w.col.decoder.Draft(w.key, v, from.bytes)
	if err != nil {
		return nil, encodeError{err}
	}
	if w.cfg.session != nil {
		from.session = w.cfg.session.id
	}
	return &version[T]{draft, from.created, from.session}, nil
}

// edit returns the version that fn makes of base, or nil if that is the same as base.
// Every Update and Upsert goes through it, in a transaction too.
func (w *write[T]) edit(base *state.Entry[T], fn editFunc[T]) (*version[T], error) {
	var v T
	var err error
	if !base.Absent() {
		if base.Err != nil {
			return nil, base.Err
		}
		if v, err = w.col.decoder.Decode(w.key, bytes.Clone(base.Raw())); err != nil {
			return nil, &DecodeError{Key: w.key, Modified: base.Modified, Err: err}
		}
	}
	if v, err = fn(v, !base.Absent()); err != nil {
		return nil, err
	}
	next, err := w.encode(v, basisOf(base))
	if err == nil && !base.Absent() && next.session == base.Lease && bytes.Equal(next.Bytes, base.Raw()) {
		return nil, nil
	}
	return next, err
}

// latest returns the entry that a write of key starts from. A mirror that has outgrown
// its limit holds nothing, so the store is asked instead.
func (col *collection[T]) latest(ctx context.Context, key string) (*state.Entry[T], error) {
	e, err := col.source.current(ctx, key)
	if errors.Is(err, ErrTooLarge) {
		return col.fromStore(ctx, key)
	}
	return e, err
}

// editable returns key's published entry, with the bytes that it came from.
func (col *collection[T]) editable(ctx context.Context, key string) (*state.Entry[T], error) {
	e, err := col.latest(ctx, key)
	if err != nil {
		return nil, err
	}
	return col.withBytes(ctx, e)
}

// withBytes returns e with the bytes that it came from. If a mirror did not keep them,
// and the value no longer gives them, it returns the entry that the store has now.
func (col *collection[T]) withBytes(ctx context.Context, e *state.Entry[T]) (*state.Entry[T], error) {
	if whole := col.decoder.Whole(e); whole != nil {
		return whole, nil
	}
	return col.fromStore(ctx, e.Key)
}

func (col *collection[T]) fromStore(ctx context.Context, key string) (*state.Entry[T], error) {
	switch at, kv, err := col.c.follower.ReadKey(ctx, col.decoder.Prefix()+key); {
	case driver.EpochEnded(err):
		return nil, errNewEpoch
	case err != nil:
		return nil, err
	case kv.Created == 0:
		return col.decoder.Absence(at.Epoch, key), nil
	default:
		return col.decoder.Present(at.Epoch, kv), nil
	}
}
