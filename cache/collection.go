package cache

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// A collection has the methods that do not depend on how entries are held.
type collection[T any] struct {
	c       *Cache
	decoder *state.Decoder[T]
	source  source[T]
	events  eventSource[T]
	writes  *write.Collection[T]
	bare    bool // whether prefixes need not end in a slash
}

// A source holds a collection's entries. An absent key has an entry too.
type source[T any] interface {
	// usable returns the error, if any, that fails every call.
	usable() error
	// current returns key's published entry, whether or not the cache is stale.
	current(ctx context.Context, key string) (*state.Entry[T], error)
	// currentMany is current for several keys, at one revision.
	currentMany(ctx context.Context, keys []string) ([]*state.Entry[T], error)
	// expect makes a change to key stay in memory if it comes before done is called.
	expect(key string) (done func())
	// newest returns the last entry of a key that is expected, or nil. It counts as no read.
	newest(key string) *state.Entry[T]
}

func newSchema[T any](c *Cache, prefix string, codec Codec[T], opts []CollectionOption) (schema state.Schema[T], cfg collectionConfig, err error) {
	switch {
	case c == nil:
		return schema, cfg, errors.New("the cache is nil")
	case isNil(codec):
		return schema, cfg, errors.New("the codec is nil")
	}
	for _, opt := range opts {
		if opt.apply != nil {
			if err := opt.apply(&cfg); err != nil {
				return schema, cfg, err
			}
		}
	}
	if err := checkPrefix(prefix); err != nil && !cfg.barePrefix {
		return schema, cfg, fmt.Errorf("%w; see WithBarePrefix and WithOnlyKey", err)
	}
	return state.Schema[T]{
		Prefix:  c.prefix + prefix,
		OnlyKey: cfg.onlyKey,
		Filter:  cfg.filter,
		Decode:  codec.Decode,
		Encode:  encoder(codec),
		Broken: func(key string, modified store.Revision, cause error) error {
			return &DecodeError{Key: key, Modified: modified, Err: cause}
		},
	}, cfg, nil
}

// checkScan returns the error, if any, of scanning a prefix of the collection's keys.
func (col *collection[T]) checkScan(prefix string) error {
	if col.bare {
		return nil
	}
	return checkPrefix(prefix)
}

// StorePrefix returns what comes before the collection's keys in the store: the
// cache's prefix and its own.
func (col *collection[T]) StorePrefix() string { return col.decoder.Prefix() }

// check returns the error, if any, of naming key.
func (col *collection[T]) check(key string) error {
	if err := col.source.usable(); err != nil {
		return err
	}
	return col.checkKey(key)
}

func (col *collection[T]) checkKey(key string) error {
	if key == "" {
		return errEmptyKey
	}
	// Reads are batched, and the store's refusal would fail the other keys too.
	if limit := col.c.st.Limits().MaxBytes; len(col.decoder.Prefix())+len(key) > limit {
		return fmt.Errorf("%w: the key has %d bytes, and the store's limit is %d", ErrTooLarge, len(key), limit)
	}
	ok, err := col.decoder.Contains(key)
	if err == nil && !ok {
		return ErrOutsideCollection
	}
	return err
}

// keyError copies key, or the start of a huge one, since the caller's string may
// be part of a large buffer.
func keyError(op, key string, err error) error {
	const maxKey = 4096
	return &KeyError{Op: op, Key: strings.Clone(key[:min(len(key), maxKey)]), Err: err}
}

// Refresh is [Cache.Sync] and then Get: its answer is as fresh as the call.
func (col *collection[T]) Refresh(ctx context.Context, key string) (*Entry[T], error) {
	err := col.check(key)
	if err == nil {
		err = col.c.sync(ctx)
	}
	if err != nil {
		return nil, keyError("refresh", key, err)
	}
	e, err := col.source.current(ctx, key)
	if err != nil {
		return nil, keyError("refresh", key, err)
	}
	return answer(e)
}

// GetMany returns the entries of keys, in their order and all as of one
// revision, with nil for an absent key. Those not in memory are loaded together.
//
// A key whose value is broken gets nil too: then the other entries are returned
// along with an error that joins a [*DecodeError] for each such key.
func (col *collection[T]) GetMany(ctx context.Context, keys ...string) ([]*Entry[T], error) {
	for _, key := range keys {
		if err := col.check(key); err != nil {
			return nil, keyError("get", key, err)
		}
	}
	if err := col.c.follower.AwaitServing(ctx); err != nil {
		return nil, fmt.Errorf("cache: get %d keys: %w", len(keys), err)
	}
	found, err := col.source.currentMany(ctx, keys)
	if err != nil {
		return nil, fmt.Errorf("cache: get %d keys: %w", len(keys), err)
	}
	entries := make([]*Entry[T], len(keys))
	var broken []error
	for i, e := range found {
		entries[i], err = answer(e)
		if err != nil && !e.Absent() {
			broken = append(broken, err)
		}
	}
	return entries, errors.Join(broken...)
}
